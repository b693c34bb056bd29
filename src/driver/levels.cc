// Each level is compiled on its own, as its native build would be. Its constants are then compared
// with those of the levels before. One is left out only if repacking an earlier one has given its
// very bytes, so a layout that is described wrongly costs room, and never a result.

#include "driver/levels.h"

#include <algorithm>

#include "format/shapes.h"
#include "ir/traverse.h"
#include "ops/definition.h"
#include "ops/indexing.h"
#include "vm/loading/derived_constants.h"
#include "vm/loading/levels.h"
#include "vm/loading/verify.h"

namespace supple::driver {
namespace {

using Layout = vm::PackedMatrix::Layout;
using Extra = ops::Packing::Extra;

int64_t size(const Dim& dim) { return dim.constant().value_or(0); }

std::string_view bytes_of(const vm::Constant& constant) {
  return {reinterpret_cast<const char*>(constant.data.get()),
          static_cast<size_t>(vm::byte_size(constant.type, constant.shape))};
}

/// Of `panels`, [..., panels, steps, elements], which hold matrices of `rows` by `columns`.
Layout layout_of(const ir::TensorType& panels, const ops::WeightFormat& format, int64_t rows,
                 int64_t columns) {
  const Shape& shape = panels.shape;
  const int64_t element = 8 * size_of(panels.dtype);
  const int64_t bits = element / (format.positions * format.columns);
  const int64_t step = size(shape.back()) * element;
  const int64_t panel = size(shape.end()[-2]) * step;
  const int64_t batch = size(product(ops::leading(shape, 3)));
  // Neighbouring positions take whole bytes, and later ones the upper halves of those.
  const int64_t apart = std::max<int64_t>(bits, 8);
  const int64_t neighbours = std::min<int64_t>(format.positions, element / apart);
  return {
      .bits = static_cast<int32_t>(bits),
      .batch = {batch, {{batch, size(shape.end()[-3]) * panel}}},
      .rows = {rows, {{neighbours, apart}, {format.positions / neighbours, bits}, {rows, step}}},
      .columns = {columns,
                  {{size(shape.back()), element}, {format.columns, bits}, {columns, panel}}}};
}

/// Of the weights of a convolution with narrow groups, which wider vectors leave unpacked.
Layout layout_of(const ir::TensorType& weights, int64_t groups) {
  const int64_t bits = 8 * size_of(weights.dtype);
  const int64_t rows = size(product(ops::leading(weights.shape)));
  const int64_t columns = size(weights.shape.back()) / groups;
  return {.bits = static_cast<int32_t>(bits),
          .batch = {groups, {{groups, columns * bits}}},
          .rows = {rows, {{rows, groups * columns * bits}}},
          .columns = {columns, {{columns, bits}}}};
}

void add_layouts(const ir::Var& var, Layouts& layouts) {
  const auto add = [&](size_t position, const auto&... description) {
    const ir::Var& operand = ops::operand(var, position);
    const auto* constant = operand->as<ir::Constant>();
    if (constant && product(operand->tensor().shape) != Dim(0))
      layouts.emplace(constant->data.get(), layout_of(operand->tensor(), description...));
  };
  if (const auto conv = ops::kConv.match(var)) add(1, conv->groups);
  if (const auto packed = ops::kPackedConv.match(var)) {
    add(1, packed->packing.format(), size(product(ops::leading(packed->weights))),
        size(packed->weights.back()) / packed->conv.groups);
  }
  const auto matmul = ops::kPackedMatmul.match(var);
  if (!matmul) return;
  const ops::WeightFormat& format = matmul->packing.format();
  // The left operand's depth may be a symbol, which a check has compared with that of the panels.
  const Dim stored = ops::operand(var, 1)->tensor().shape.end()[-2] * format.positions;
  const int64_t depth =
      ops::operand(var, 0)->tensor().shape.back().constant().value_or(size(stored));
  add(1, format, depth, size(matmul->columns));
  for (const Extra extra : {Extra::Scales, Extra::Zeros}) {
    if (const auto position = matmul->packing.position(extra)) {
      add(*position, ops::Packing{}.format(), size(ops::operand(var, *position)->tensor().shape[1]),
          size(matmul->columns));
    }
  }
}

/// Whether repacking each of the two gives the other.
bool hold_the_same(const vm::Holder& a, const vm::Holder& b) try {
  const auto gives = [](const vm::Holder& source, const vm::Holder& result) {
    vm::Constant made = *result.constant;
    made.data = result.made_from(source);
    return bytes_of(made) == bytes_of(*result.constant);
  };
  return gives(a, b) && gives(b, a);
} catch (const Error&) {
  return false;
}

/// The first few numbers of the first column, as far as they are cheap to compare.
std::vector<std::byte> sample_of(const vm::Constant& constant, Layout layout) {
  constexpr int64_t kMostRows = 64;
  layout.batch.size = layout.columns.size = 1;
  layout.rows.size = std::min(layout.rows.size, kMostRows);
  Layout plain = layout;
  plain.bias = 0;
  plain.batch.digits = plain.columns.digits = {};
  plain.rows.digits = {{kMostRows, layout.bits}};
  std::vector<std::byte> sample(kMostRows * sizeof(uint64_t));
  repack(std::as_bytes(std::span(bytes_of(constant))), layout, sample, plain);
  return sample;
}

}  // namespace

Layouts find_layouts(const ir::Module& module) {
  Layouts layouts;
  for (const auto& [name, function] : module.functions)
    for_each_binding(function.body, [&](const ir::Var& var) { add_layouts(var, layouts); });
  return layouts;
}

std::optional<int32_t> Levels::find(const vm::Constant& constant, Layout& layout) const {
  const auto first_byte = [](const vm::Constant& each) { return std::to_integer<int>(*each.data); };
  for (const Matrix& known : matrices_) {
    if (!are_alike(known.layout, layout)) continue;
    // One micro-kernel takes signed bytes, and another unsigned ones.
    layout.bias = layout.bits == 8 ? first_byte(constant) - first_byte(known.constant) : 0;
    if (sample_of(constant, layout) == sample_of(known.constant, known.layout) &&
        hold_the_same({&constant, &layout}, {&known.constant, &known.layout})) {
      return &known - matrices_.data();
    }
  }
  layout.bias = 0;
  return std::nullopt;
}

void Levels::add(vm::Program program, const Layouts& layouts) {
  vm::verify(program);
  for (int32_t number = 0; number < std::ssize(program.constants); ++number) {
    vm::Constant& constant = program.constants[number];
    const auto described = layouts.find(constant.data.get());
    if (is_derived(program, number)) {
      constant.data = nullptr;
    } else if (described == layouts.end() || !fits(described->second, bytes_of(constant).size())) {
      constant.data = others_.emplace(bytes_of(constant), constant.data).first->second;
    } else {
      Layout layout = described->second;
      const std::optional<int32_t> known = find(constant, layout);
      program.matrices.push_back(
          {number, known.value_or(static_cast<int32_t>(matrices_.size())), layout});
      if (known) {
        constant.data = nullptr;
      } else {
        matrices_.push_back({constant, std::move(layout)});
      }
    }
  }
  programs_.push_back(std::move(program));
}

}  // namespace supple::driver
