#include "schedule/cuda/split.h"

#include <dmlc/logging.h>

#include <utility>

#include "format/abi.h"

namespace supple::schedule::cuda {

Split::Split(Grid& grid, const Dim& tiles, const Dim& most) {
  constexpr int64_t kBlocksPerProcessor = 2;
  const int64_t blocks = grid.gpu().processors * kBlocksPerProcessor;
  CHECK_LE(blocks, vm::kDeviceCounters);
  const Dim count = let_size(grid.builder, "tiles", tiles, 1);
  parts_ = grid.builder.let("parts", max(min(blocks / count, most), 1));
  if (parts_ == Dim(1)) return;
  slots_ = select(eq(parts_, 1), 0, count * parts_);
  counters_ = kernel::make_buffer("counters", DType::U32);
  grid.builder.add(gpu::stmt(gpu::Counters{counters_}));
}

kernel::Buffer Split::memory(Grid& grid, std::string name, DType type, int64_t elements) const {
  return counters_ ? grid.temporary(std::move(name), type, slots_ * elements) : nullptr;
}

// The barriers extend what the first thread's arrival orders to the whole block.
void Split::join(ThreadBlock& block, const Dim& tile, const Builder::Scope& leave,
                 const Builder::Scope& gather, const Builder::Scope& finish) const {
  if (!counters_) return finish();
  Builder& builder = block.builder;
  const kernel::Variable is_last = builder.declare("is_last", kernel::condition(1));
  builder.when(gt(parts_, 1), [&] {
    leave();
    // The other blocks end here, and must leave no copy to their shared memory under way.
    block.await_copies();
    const kernel::Buffer place = block.shared("place", DType::U32, 1);
    builder.when(eq(block.thread, 0), [&] {
      const kernel::Variable earlier = builder.declare("earlier", kernel::constant(DType::U32, 0));
      builder.add(gpu::stmt(gpu::Arrive{{counters_, tile}, parts_, earlier}));
      builder.store(place, 0, read(earlier));
    });
    block.barrier();
    builder.assign(is_last, binary(kernel::BinaryOp::Eq, cast(load(place, 0), DType::I64),
                                   kernel::index(parts_ - 1)));
    builder.when(read(is_last), gather);
  });
  builder.when(read(is_last), finish);
}

}  // namespace supple::schedule::cuda
