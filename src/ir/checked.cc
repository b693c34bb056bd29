#include "ir/checked.h"

#include <algorithm>

namespace supple::ir {
namespace {

/// Whether `dim` depends on a number from a tensor, which unlike a size can be huge.
bool may_be_huge(const Dim& dim) {
  const auto is_wide = [](const Dim& part) {
    return part.range().min < -shape::kMaxExtent || part.range().max > shape::kMaxExtent;
  };
  return dim.constant() ? is_wide(dim) : std::ranges::any_of(symbols(dim), is_wide);
}

void require_size(Builder& builder, const Dim& dim) {
  const Message otherwise = message("no axis can have the size ", dim);
  builder.require(ge(dim, 0), otherwise);
  if (may_be_huge(dim)) builder.require(le(dim, shape::kMaxExtent), otherwise);
}

/// The dims that `value` has as a tensor like `pattern`, with `?` for those that are open.
Shape dims_as(const Var& value, const TensorType& pattern) {
  const auto* any = value->type.as<AnyRankType>();
  const auto* tensor = value->type.as<TensorType>();
  const size_t rank = pattern.shape.size();
  if (tensor && tensor->dtype == pattern.dtype && tensor->shape.size() == rank) {
    return tensor->shape;
  }
  if (any && any->dtype == pattern.dtype && std::ranges::count(any->ranks, rank) > 0) {
    return Shape(rank, unknown_dim());
  }
  throw Error(str("a value of type ", value->type, " cannot match ", Type(pattern)));
}

}  // namespace

void require_promises(Builder& builder, const Operator& op, const std::vector<Var>& operands,
                      const Attributes& attributes, const Promises& promises) {
  std::vector<TensorType> types;
  for (const Var& operand : operands) {
    types.push_back({operand->tensor().dtype, builder.simplify(operand->tensor().shape)});
  }
  const InferredShape inferred = op.shape_function(types, attributes);
  // An operator takes the sizes in its attributes on trust.
  for (const Dim& dim : inferred.result.shape) {
    const auto holds_it = [&](const auto& attribute) {
      const auto* dims = std::get_if<Shape>(&attribute.second);
      return dims && std::ranges::count(*dims, dim) > 0;
    };
    if (std::ranges::any_of(attributes, holds_it)) require_size(builder, dim);
  }
  if (!promises) return;
  for (Check& check : promises(op, types, attributes))
    builder.require(check.condition, std::move(check.message));
}

void require_in_range(Builder& builder, const Function& callee, const Shape& dims) {
  for (size_t i = 0; i < dims.size(); ++i) {
    const Dim &parameter = callee.dims.at(i), &dim = dims[i];
    const auto bound = [&](const Dim& holds, const char* side, int64_t limit) {
      builder.require(holds, message("dim ", parameter.name(), " of @", callee.name, " must be at ",
                                     side, Dim(limit), ", but is ", dim));
    };
    const auto [low, high] = parameter.range();
    bound(ge(dim, low), "least ", low);
    // A formula of sizes that is too large fails where it is allocated.
    if (high < shape::kMaxExtent || (high == shape::kMaxExtent && may_be_huge(dim))) {
      bound(le(dim, high), "most ", high);
    }
  }
}

Shape primitive_dims(Primitive primitive, Attributes attributes) {
  Shape dims = attributes.contains("dims") ? attributes.dims("dims") : Shape();
  attributes.erase("dims");
  if (!attributes.empty()) {
    throw Error(str("there is no attribute '", attributes.begin()->first, "'"));
  }
  if (primitive == Primitive::SequenceConcat && dims.size() == 2 && !dims[1].constant()) {
    throw Error(str("whether the axis is new must be 0 or 1, not ", dims[1]));
  }
  return dims;
}

Var match_pattern(Builder& builder, const Var& value, Pattern pattern, const std::string& what,
                  const std::string& hint, bool is_believed) {
  TensorType type{pattern.type.dtype, dims_as(value, pattern.type)};
  std::vector<Check> checks = std::move(pattern.premises);
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    const Dim& wanted = pattern.type.shape[axis];
    Dim& dim = type.shape[axis];
    const bool is_open = dim == unknown_dim();
    if (is_open) dim = pattern.binds[axis] ? wanted : Dim::symbol("d");
    if (wanted == unknown_dim()) continue;
    if (!is_open && (is_believed || builder.knows(eq(dim, wanted)))) dim = wanted;
    checks.push_back({eq(dim, wanted), message("axis ", std::to_string(axis), " of ", what,
                                               " must be ", wanted, ", but is ", dim)});
  }
  // It is named here, since its checks come after it.
  Var matched = builder.relabel(builder.bind(type, MatchShape{value}), type, hint);
  for (Check& check : checks) builder.require(check.condition, std::move(check.message));
  return matched;
}

void expect_values_exist(const std::string& what, const Type& type) {
  if (type.as<NeverType>()) throw Error(what + " cannot hold a value of type never");
  if (const auto* sequence = type.as<SequenceType>()) {
    expect_values_exist(what, sequence->element[0]);
  } else if (const auto* tuple = type.as<TupleType>()) {
    for (const Type& field : tuple->fields) expect_values_exist(what, field);
  }
}

Type without_names(const Type& type) {
  return map_dims(type, [](const Dim& dim) { return dim.constant() ? dim : unknown_dim(); });
}

std::vector<std::string> axis_names(const Type& type) {
  std::vector<std::string> names;
  if (!type.as<TensorType>() || without_names(type) == type) return names;
  for (const Dim& dim : type.as<TensorType>()->shape) {
    names.push_back(dim.constant() || dim == unknown_dim() ? "" : str(dim));
  }
  return names;
}

}  // namespace supple::ir
