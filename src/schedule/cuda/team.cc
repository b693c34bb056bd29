#include "schedule/cuda/team.h"

#include <algorithm>
#include <utility>

namespace supple::schedule::cuda {

using kernel::BinaryOp;

Team::Team(ThreadBlock& block, Dim size)
    : block_(block),
      builder_(block.builder),
      size_(std::move(size)),
      member_(let_size(builder_, "member", block.thread % size_)) {}

void Team::sweep(const Dim& count, int lanes, const Builder::IndexScope& body) const {
  for_each_strided(builder_, member_, size_, count / lanes, [&](const Dim& vector) {
    builder_.lanes(lanes, [&](const Dim& lane) { body(vector * lanes + lane); });
  });
}

Expr Team::reduce(BinaryOp by, DType type, const Dim& count, int lanes,
                  const std::function<Expr(const Dim&)>& term) const {
  const kernel::Variable partial = builder_.declare("partial", identity(by, type), lanes);
  sweep(count, lanes,
        [&](const Dim& i) { builder_.assign(partial, binary(by, read(partial), term(i))); });
  return combine(by, across_lanes(by, partial));
}

Expr Team::combine(BinaryOp by, const Expr& own) const {
  const kernel::Variable total = builder_.declare("total", own);
  const auto in_warp = static_cast<int>(size_.constant().value_or(gpu::kWarp));
  builder_.add(gpu::stmt(gpu::AcrossThreads{by, total, std::min(in_warp, gpu::kWarp)}));
  builder_.when(gt(size_, gpu::kWarp), [&] {
    const kernel::Buffer of_warps =
        block_.shared("of_warps", own.type(), block_.threads / gpu::kWarp);
    builder_.when(eq(block_.thread % gpu::kWarp, 0),
                  [&] { builder_.store(of_warps, block_.thread / gpu::kWarp, read(total)); });
    block_.barrier();
    const Dim first = let_size(builder_, "first", block_.thread - member_) / gpu::kWarp;
    builder_.assign(total, kernel::reduce(by, size_ / gpu::kWarp, [&](const Dim& warp) {
                      return load(of_warps, first + warp);
                    }));
  });
  return read(total);
}

}  // namespace supple::schedule::cuda
