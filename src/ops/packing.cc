#include "ops/packing.h"

#include <algorithm>

#include "ops/family.h"
#include "ops/packed_weight.h"

namespace supple::ops {
namespace {

using Extra = Packing::Extra;
using ir::message;

/// The left operand and the panels.
constexpr size_t kFirstExtra = 2;

/// In the order of `Extra`.
std::array<bool, 5> extras_of(const Packing& p) {
  return {p.block.has_value(), p.has_zeros, p.has_fill, p.has_winograd_panels,
          p.has_winograd && !p.is_integer()};
}

}  // namespace

void Packing::fields(Fields& f) {
  std::optional<std::string> name;
  if (kernel) name = kernel->name;
  f("kernel", name), f("width", width), f("block", block);
  f.flag("zeros", has_zeros), f.flag("fill", has_fill), f.flag("winograd", has_winograd);
  f.flag("transformed", has_winograd_panels);
  if (!name) return;
  const auto found = std::ranges::find(micro_kernels(), *name, &MicroKernel::name);
  if (found == micro_kernels().end()) throw Error(str("there is no micro-kernel '", *name, "'"));
  kernel = &*found;
}

std::optional<size_t> Packing::position(Extra extra) const {
  const auto all = extras_of(*this);
  const auto* own = all.begin() + static_cast<int>(extra);
  return *own ? std::optional(kFirstExtra + std::count(all.begin(), own, true)) : std::nullopt;
}

size_t Packing::operand_count() const {
  return kFirstExtra + std::ranges::count(extras_of(*this), true);
}

Expr Packing::weight(const std::function<Expr(const Dim&, const Dim&)>& element, const Dim& k,
                     const Dim& column) const {
  const WeightFormat& own = format();
  const int64_t elements = width / own.columns;
  const Dim field = own.columns > 1 ? column / elements : k % own.positions;
  return own.unpack(own, element(k / own.positions, own.columns > 1 ? column % elements : column),
                    field);
}

std::optional<Packing> packing_of(const ir::Var& var) {
  if (const auto matmul = kPackedMatmul.match(var)) return matmul->packing;
  if (const auto conv = kPackedConv.match(var)) return conv->packing;
  return std::nullopt;
}

void check_packed(const Packing& packing, Types operands, const Dim& depth,
                  InferredShape& inferred) {
  expect_operands(operands, packing.operand_count());
  const WeightFormat& format = packing.format();
  const DType left = operands[0].dtype;
  const Shape& panels = operands[1].shape;
  const bool is_scaled = format.kind == WeightFormat::Kind::Scaled || packing.rounds_left();
  expect(panels.size() >= 3 && packing.width > 0 &&
             panels.back() * format.columns == Dim(packing.width) &&
             is_scaled == (packing.block > 0) && (is_scaled || !packing.has_zeros),
         message(panels, " does not have the panels that its packing describes"));
  expect(is_scaled ? is_float(left) && compute_type(left) == DType::F32
                   : !packing.is_integer() || left == DType::I8 || left == DType::U8,
         message("its micro-kernel does not take ", left));
  for (const Extra extra : {Extra::Scales, Extra::Zeros}) {
    const auto at = packing.position(extra);
    if (!at) continue;
    const Shape wanted{panels[0], ceil_div(panels[1] * format.positions, *packing.block),
                       packing.width};
    expect(operands[*at].shape == wanted && panels.size() == 3,
           message("expected ", wanted, ", not ", operands[*at].shape));
  }
  if (const auto at = packing.position(Extra::Fill)) {
    expect(operands[*at] == ir::TensorType{left, {}}, message("the fill must be one ", left));
  }
  if (packing.is_integer()) inferred.result.dtype = DType::I32;
  inferred.checks.push_back({eq(panels.end()[-2], ceil_div(depth, format.positions)),
                             message(panels, " does not hold a depth of ", depth)});
}

Expr packed_weight(const Use& use, const Packing& packing, const Shape& batch, const Dim& k,
                   const Dim& panel, const Dim& within) {
  Expr weight = packing.weight(
      [&](const Dim& step, const Dim& i) { return use.read(1, joined(batch, {panel, step, i})); },
      k, within);
  if (!packing.block) return weight;
  const auto parameter = [&](Extra extra) {
    const Shape index{panel, k / *packing.block, within};
    return cast(use.read(*packing.position(extra), index), DType::F32);
  };
  const Expr zero = packing.has_zeros ? parameter(Extra::Zeros)
                                      : kernel::constant(DType::F32, packing.format().middle());
  return (cast(weight, DType::F32) - zero) * parameter(Extra::Scales);
}

Expr packed_term(const Use& use, const Packing& packing, const Expr& left, const Shape& batch,
                 const Dim& k, const Dim& column) {
  const Expr weight =
      packed_weight(use, packing, batch, k, column / packing.width, column % packing.width);
  if (packing.is_integer()) {
    return cast(moved_into(*packing.kernel->left, left), DType::I32) * cast(weight, DType::I32);
  }
  if (packing.format().kind == WeightFormat::Kind::BFloat16)
    return cast(cast(left, DType::BF16), DType::F32) * weight;
  return left * weight;
}

Expr moved_into(DType part, const Expr& x) {
  if (offset_into(part, x.type()) == 0) return cast(x, part);
  return binary(BinaryOp::Xor, cast(x, part), kernel::constant(part, 128));
}

Tensor split_axis(const Tensor& x, int64_t axis, int64_t unit) {
  Shape shape = x.shape();
  Shape after(shape.size(), 0);
  after[axis] = round_up(shape[axis], unit) - shape[axis];
  const Tensor padded = pad(x, Shape(shape.size(), 0), after, like(x, 0));
  shape[axis] = ceil_div(shape[axis], unit);
  shape.insert(shape.begin() + axis + 1, unit);
  return reshape(padded, shape);
}

Tensor in_panels(const Tensor& matrix, int64_t width) {
  const int64_t last = matrix.rank() - 1;
  return move_axis(split_axis(matrix, last, width), last, last - 1);
}

}  // namespace supple::ops
