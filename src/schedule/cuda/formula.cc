// The general schedule: neighbouring threads compute neighbouring elements.
//
// A thread's index is its position, divided by the extents. Where the formula only puts it together
// again the divisions cancel, so element-wise work has none. A thread takes a few elements if they
// lie side by side in its operands, and moves them as one vector.
//
// Where the operands run along another axis than the result does, a square of elements is computed
// along the one and stored along the other, so that both coalesce.

#include <algorithm>
#include <optional>
#include <ranges>

#include "schedule/cuda/cuda.h"

namespace supple::schedule::cuda {
namespace {

/// An axis shorter than this would leave most of a square empty, and coalesces well enough.
constexpr int64_t kShortAxis = 8;

int lanes_of(const Kernel& kernel, const Elements& elements) {
  const Shape& shape = kernel.shape();
  if (!kernel.options.optimize || product(shape).range().max < kLanes) return 1;
  const Dim position = Dim::index("position", product(shape));
  const Shape index = ops::unflatten(position, shape);
  const auto is_plain = [&](const Dim& dim) {
    const auto step = coefficient(dim, position);
    return step == Dim(0) || step == Dim(1);
  };
  bool is_flat = is_plain(kernel.sink.address(index));
  bool has_long_loop = false;
  kernel::visit(elements.at(kernel.value, index), [&](const Expr& expr) {
    if (const auto* load = expr.as<kernel::Load>()) is_flat = is_flat && is_plain(load->index);
    if (const auto* used = expr.as<kernel::Index>()) is_flat = is_flat && is_plain(used->value);
    const auto* loop = expr.as<kernel::Reduce>();
    has_long_loop = has_long_loop || (loop && !prove(le(loop->extent, gpu::kWarp)));
  });
  // A long loop comes with few results, and so needs all the threads that it can get.
  if (has_long_loop) return 1;
  const Dim& last = *std::ranges::find_if(shape | std::views::reverse,
                                          [](const Dim& extent) { return extent != Dim(1); });
  const int most = size_of(kernel.sink.buffer->type) <= 2 ? 2 * kLanes : kLanes;
  return is_flat || exact_quotient(last, most) ? most : lanes_for(last);
}

/// The axis along which more loads run than along the last, if there is one.
std::optional<size_t> axis_of_operands(const Kernel& kernel, const Elements& elements) {
  const Shape& shape = kernel.shape();
  if (!kernel.options.optimize || shape.empty() || prove(lt(shape.back(), kShortAxis))) return {};
  Shape index;
  for (const Dim& extent : shape) index.push_back(Dim::index("i", extent));
  const Expr element = elements.at(kernel.value, index);
  // A broadcast operand, such as a bias, is small wherever it runs.
  const auto crossing_loads = [&](const Dim& along, const Dim& across) {
    int count = 0;
    kernel::visit(element, [&](const Expr& expr) {
      const auto* load = expr.as<kernel::Load>();
      count += load && coefficient(load->index, along) == Dim(1) && depends_on(load->index, across);
    });
    return count;
  };
  for (size_t axis = shape.size() - 1; axis-- > 0;) {
    if (!prove(lt(shape[axis], kShortAxis)) &&
        crossing_loads(index[axis], index.back()) > crossing_loads(index.back(), index[axis])) {
      return axis;
    }
  }
  return {};
}

void write_squares(Grid& grid, const Elements& elements, size_t axis) {
  constexpr int kSide = gpu::kWarp;
  const Kernel& kernel = grid.kernel;
  Builder& builder = grid.builder;
  const Shape& shape = kernel.shape();
  Shape squares = shape;
  for (Dim* count : {&squares[axis], &squares.back()}) {
    *count = let_size(builder, "squares", ceil_div(*count, kSide), 1);
  }
  grid.launch("turn", product(squares), kBlockThreads, [&](ThreadBlock& block) {
    const Shape corner = let_index(builder, block.number, squares);
    const kernel::Buffer square =
        block.shared("square", kernel.sink.buffer->type, kSide * (kSide + 1));
    const auto sweep = [&](bool along_last, const auto& body) {
      builder.loop("line", kSide * kSide / block.threads, [&](const Dim& step) {
        const Dim line = step * (block.threads / kSide) + block.thread / kSide;
        const Dim i = along_last ? line : block.thread % kSide;
        const Dim j = along_last ? block.thread % kSide : line;
        Shape index = corner;
        index[axis] = let_size(builder, "i", corner[axis] * kSide + i);
        index.back() = let_size(builder, "j", corner.back() * kSide + j);
        builder.when(both(lt(index[axis], shape[axis]), lt(index.back(), shape.back())),
                     [&] { body(index, i * (kSide + 1) + j); });
      });
    };
    sweep(false, [&](const Shape& index, const Dim& place) {
      ops::store_element(builder, square, place, elements.at(kernel.value, index));
    });
    block.barrier();
    sweep(true, [&](const Shape& index, const Dim& place) {
      builder.store(kernel.sink.buffer, kernel.sink.address(index), load(square, place));
    });
  });
}

}  // namespace

void write_formula(Grid& grid, const Elements& elements) {
  const Kernel& kernel = grid.kernel;
  Builder& builder = grid.builder;
  if (const auto axis = axis_of_operands(kernel, elements)) {
    return write_squares(grid, elements, *axis);
  }
  const auto compute = [&](const Shape& index) {
    kernel.store(index, elements.at(kernel.value, index));
  };
  const int lanes = lanes_of(kernel, elements);
  if (lanes == 1) return grid.for_each("map", kernel.shape(), compute);

  const Dim count = product(kernel.shape());
  grid.for_each("map", {ceil_div(count, lanes)}, [&](const Shape& vector) {
    const Dim first = vector[0] * lanes;
    const auto at = [&](const Dim& i) { compute(ops::unflatten(first + i, kernel.shape())); };
    const Dim is_whole = exact_quotient(count, lanes) ? Dim(1) : le(first + lanes, count);
    builder.when(
        is_whole, [&] { builder.lanes(lanes, at); },
        [&] { builder.loop("rest", count % lanes, at); });
  });
}

}  // namespace supple::schedule::cuda
