// Operators that make tensors from attributes, shapes and a few numbers.

#include <algorithm>
#include <cmath>

#include "onnx/operators/common.h"
#include "ops/definition.h"
#include "ops/strings.h"

namespace supple::importer {
namespace {

/// float32 holds every whole number up to this one.
constexpr int64_t kLargestWholeFloat = 1 << 24;

template <typename T>
Tensor vector_of(ir::Builder& builder, DType type, const std::vector<T>& values) {
  return ops::constant(builder, type, {std::ssize(values)}, {values.begin(), values.end()});
}

Results import_constant(const Node& node) {
  ir::Builder& builder = node.builder();
  if (node.has("value_int")) return ops::scalar(builder, DType::I64, node.integer("value_int"));
  if (node.has("value_float")) return ops::scalar(builder, DType::F32, node.real("value_float"));
  if (node.has("value_ints")) return vector_of(builder, DType::I64, node.integers("value_ints"));
  if (node.has("value_floats")) return vector_of(builder, DType::F32, node.reals("value_floats"));
  if (node.has("value_string")) return ops::string(builder, node.text("value_string"));
  if (node.has("value_strings")) return ops::strings(builder, node.texts("value_strings"));
  return node.constant(node.has("sparse_value") ? "sparse_value" : "value");
}

Results import_constant_of_shape(const Node& node) {
  const Shape shape = valid_shape(node, node.dims(0));
  if (!node.has("value")) return ops::full(node.builder(), DType::F32, shape, 0.0);
  return broadcast_to(reshape(node.constant("value"), {}), shape);
}

Results import_shape(const Node& node) {
  const Tensor x = node.input(0);
  const auto position = [&](const char* name, int64_t fallback) {
    const int64_t given = node.integer(name, fallback);
    return std::clamp<int64_t>(given < 0 ? given + x.rank() : given, 0, x.rank());
  };
  const int64_t start = position("start", 0);
  const int64_t end = std::max(start, position("end", x.rank()));
  return ops::from_dims(node.builder(), part(x.shape(), start, end), {end - start});
}

Results import_size(const Node& node) {
  return ops::from_dim(node.builder(), node.input(0).size());
}

Results import_eye_like(const Node& node) {
  const Tensor x = node.input(0, 2);
  const Tensor rows = ops::iota(node.builder(), x.dim(0), 0, 2);
  const Tensor columns = ops::iota(node.builder(), x.dim(1), 1, 2);
  return cast(equal(columns - rows, number(rows, node.integer("k", 0))),
              node.dtype("dtype", x.dtype()));
}

/// The value of a float scalar that is a whole constant, or a symbolic integer that was cast.
std::optional<Dim> whole_value(const Tensor& x) {
  if (const auto values = ops::constant_values(x.var())) {
    const double value = std::get<double>(values->front());
    if (std::abs(value) <= kLargestWholeFloat && value == std::floor(value)) {
      return static_cast<int64_t>(value);
    }
    return std::nullopt;
  }
  const ir::Apply* conversion = ops::as_op(x.var(), ops::kCast);
  if (conversion == nullptr) return std::nullopt;
  const auto values = ops::symbolic_values({x.builder(), conversion->operands.front()});
  return values ? std::optional(values->front()) : std::nullopt;
}

/// max(ceil(span / step), 0).
Dim count_whole_steps(ir::Builder& builder, const Dim& span, const Dim& step) {
  builder.require(ne(step, 0), message("delta must not be 0"));
  const Dim length = max(select(gt(step, 0), span, -span), 0);
  return (length - 1) / max(max(step, -step), 1) + 1;
}

/// max(ceil((limit - start) / delta), 0).
Dim count_steps(const Tensor& start, const Tensor& limit, const Tensor& delta) {
  ir::Builder& builder = start.builder();
  if (!is_float(start.dtype())) {
    const Tensor span = cast(limit, DType::I64) - cast(start, DType::I64);
    return count_whole_steps(builder, read_values(span).front(),
                             bounded(read_values(delta).front()));
  }
  const std::optional<Dim> first = whole_value(start);
  const std::optional<Dim> end = whole_value(limit);
  const std::optional<Dim> step = whole_value(delta);
  if (first && end && step) {
    for (const Dim& each : {*first, *end, *step, *end - *first}) {
      if (start.dtype() == DType::F64) break;
      builder.require(both(ge(each, -kLargestWholeFloat), le(each, kLargestWholeFloat)),
                      message("float32 cannot count to ", each));
    }
    return count_whole_steps(builder, *end - *first, *step);
  }
  builder.require(negate(read_values(equal(delta, 0)).front()), message("delta must not be 0"));
  // The quotient is a double, as it is in NumPy and ONNX Runtime.
  const Tensor steps = ceil(cast(limit - start, DType::F64) / cast(delta, DType::F64));
  return max(read_values(cast(steps, DType::I64)).front(), 0);
}

Results import_range(const Node& node) {
  const DType type = node.input(0).dtype();
  // com.microsoft's Range may leave delta out.
  for (int index = 1; index <= (node.has_input(2) ? 2 : 1); ++index) {
    const DType other = node.input(index).dtype();
    if (other != type) throw Error(str("cannot combine ", type, " with ", other));
  }
  const Tensor start = widened(node.scalar(0));
  const Tensor limit = widened(node.scalar(1));
  const Tensor delta = node.has_input(2) ? widened(node.scalar(2)) : like(start, 1);
  const Dim steps = count_steps(start, limit, delta);
  const Dim count = extent(node.builder(), steps, message("it would have ", steps, " elements"));
  Tensor values = cast(ops::iota(node.builder(), count), start.dtype());
  if (symbolic_values(delta) != Shape{1}) values = values * delta;
  if (symbolic_values(start) != Shape{0}) values = values + start;
  return cast(values, type);
}

}  // namespace

Table source_operators() {
  return {
      {"Constant", import_constant}, {"ConstantOfShape", import_constant_of_shape},
      {"EyeLike", import_eye_like},  {"Range", import_range},
      {"Shape", import_shape},       {"Size", import_size},
  };
}

}  // namespace supple::importer
