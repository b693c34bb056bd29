#include "schedule/cuda/grid.h"

#include <dmlc/logging.h>

#include <algorithm>

namespace supple::schedule::cuda {
namespace {

/// What a block may have on every GPU from sm_80 on.
constexpr int64_t kMostSharedBytes = 99 << 10;

}  // namespace

kernel::Buffer ThreadBlock::shared(std::string name, DType type, int64_t elements) {
  launch_.shared.push_back(
      {kernel::make_buffer(std::move(name), type, kernel::Space::Scratch), used_bytes_});
  used_bytes_ += *round_up(Dim(elements * size_of(type)), gpu::kVectorBytes).constant();
  launch_.shared_bytes = std::max(launch_.shared_bytes, used_bytes_);
  CHECK_LE(used_bytes_, kMostSharedBytes) << launch_.entry.name;
  return launch_.shared.back().buffer;
}

void ThreadBlock::await_copies(int pending) const {
  builder.add(gpu::stmt(gpu::AwaitCopies{pending}));
  barrier();
}

void ThreadBlock::reuse_shared() {
  await_copies();
  used_bytes_ = 0;
}

void Grid::launch(std::string_view role, const Dim& blocks, int threads,
                  const std::function<void(ThreadBlock&)>& body) {
  // The VM refuses a grid that has more blocks than this range allows.
  const int64_t most = std::clamp<int64_t>(blocks.range().max, 1, INT32_MAX);
  gpu::Launch launch{.entry = {.name = str(kernel.function.name, "_", role, launches_++)},
                     .block = Dim::symbol("block", {0, most - 1}),
                     .blocks = blocks,
                     .thread = Dim::symbol("thread", {0, threads - 1}),
                     .threads = threads};
  ThreadBlock block(builder, launch);
  launch.entry.body = builder.collect([&] { body(block); });
  find_arguments(launch);
  builder.add(gpu::stmt(std::move(launch)));
}

void Grid::for_each(std::string_view role, const Shape& shape,
                    const std::function<void(const Shape&)>& body) {
  const Dim count = product(shape);
  launch(role, ceil_div(count, kBlockThreads), kBlockThreads, [&](ThreadBlock& block) {
    const Dim position = let_size(builder, "position", block.number * block.threads + block.thread);
    builder.when(lt(position, count), [&] { body(ops::unflatten(position, shape)); });
  });
}

kernel::Buffer Grid::temporary(std::string name, DType type, const Dim& elements) {
  kernel::Buffer buffer = kernel::make_buffer(std::move(name), type);
  builder.add(gpu::stmt(gpu::Temporary{buffer, elements}));
  return buffer;
}

void for_each_strided(Builder& builder, const Dim& first, const Dim& stride, const Dim& end,
                      const Builder::IndexScope& body) {
  const Dim steps = exact_quotient(end, stride)
                        ? end / stride
                        : let_size(builder, "span", end + stride - 1 - first) / stride;
  builder.loop("step", steps, [&](const Dim& step) {
    const int64_t last = std::clamp<int64_t>(end.range().max, 1, shape::kMaxExtent) - 1;
    body(builder.let("i", kernel::index(step * stride + first), {0, last}));
  });
}

Shape let_index(Builder& builder, const Dim& offset, const Shape& shape) {
  Shape index = ops::unflatten(offset, shape);
  for (Dim& position : index) position = let_size(builder, "at", position);
  return index;
}

}  // namespace supple::schedule::cuda
