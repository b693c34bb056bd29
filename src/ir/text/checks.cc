// Reads the forms that check dims or bind them.

#include <algorithm>
#include <utility>

#include "ir/text/body_reader.h"
#include "ir/text/spelling.h"

namespace supple::ir::text {
namespace {

size_t count_places(const std::string& text) {
  size_t count = 0;
  for (size_t at = text.find("{}"); at != std::string::npos; at = text.find("{}", at + 2)) ++count;
  return count;
}

/// The dims that `value` has as a tensor like `pattern`, with `?` for those that are open.
Shape dims_as(const Token& name, const Var& value, const TensorType& pattern) {
  const auto* any = value->type.as<AnyRankType>();
  const auto* tensor = value->type.as<TensorType>();
  const size_t rank = pattern.shape.size();
  if (tensor && tensor->dtype == pattern.dtype && tensor->shape.size() == rank) {
    return tensor->shape;
  }
  if (any && any->dtype == pattern.dtype && std::ranges::count(any->ranks, rank) > 0) {
    return Shape(rank, unknown_dim());
  }
  fail_at(name, "a value of type ", value->type, " cannot match ", Type(pattern));
}

/// Whether `dim` depends on a number from a tensor, which unlike a size can be huge.
bool may_be_huge(const Dim& dim) {
  const auto is_wide = [](const Dim& part) {
    return part.range().min < -shape::kMaxExtent || part.range().max > shape::kMaxExtent;
  };
  return dim.constant() ? is_wide(dim) : std::ranges::any_of(symbols(dim), is_wide);
}

}  // namespace

Message BodyReader::message() {
  const Token& text = cursor_.expect(Token::Kind::String, "a message in quotes");
  Message message{text.text, {}};
  if (!cursor_.at(")")) cursor_.expect(",");
  cursor_.items_until(")", [&] { message.values.push_back(dims_.dim()); });
  if (const size_t places = count_places(text.text); places != message.values.size()) {
    fail_at(text, "the message has ", places, " of {}, but ", message.values.size(),
            " dims follow it");
  }
  return message;
}

Check BodyReader::check() {
  cursor_.expect("(");
  const Dim condition = dims_.condition();
  cursor_.expect(",");
  return {condition, message()};
}

Var BodyReader::require() {
  const Check made = check();
  Var var = builder_.bind(TupleType{}, Require{made});
  builder_.assume(made.condition);
  return var;
}

void BodyReader::require_in_range(const Callee& callee) {
  for (size_t i = 0; i < callee.dims.size(); ++i) {
    const Dim &parameter = callee.function->dims[i], &dim = callee.dims[i];
    const auto bound = [&](const Dim& holds, const char* side, int64_t limit) {
      builder_.require(holds, ir::message("dim ", parameter.name(), " of @", callee.function->name,
                                          " must be at ", side, Dim(limit), ", but is ", dim));
    };
    const auto [low, high] = parameter.range();
    bound(ge(dim, low), "least ", low);
    // A formula of sizes that is too large fails where it is allocated.
    if (high < shape::kMaxExtent || (high == shape::kMaxExtent && may_be_huge(dim))) {
      bound(le(dim, high), "most ", high);
    }
  }
}

void BodyReader::require_size(const Dim& dim) {
  const Message otherwise = ir::message("no axis can have the size ", dim);
  builder_.require(ge(dim, 0), otherwise);
  if (may_be_huge(dim)) builder_.require(le(dim, shape::kMaxExtent), otherwise);
}

std::vector<Check> BodyReader::premises_of(const std::function<void()>& read) {
  std::vector<Check> premises;
  auto outer =
      std::exchange(dims_.on_premise, [&](Check check) { premises.push_back(std::move(check)); });
  read();
  dims_.on_premise = std::move(outer);
  return premises;
}

Var BodyReader::match_shape(Context context) {
  cursor_.expect("(");
  const Token& name = cursor_.peek();
  const Var value = expression();
  cursor_.expect(")");
  cursor_.expect(":");
  return match_pattern(name, value, std::string(context.hint));
}

Var BodyReader::match_input(const Token& name, const Var& parameter) {
  builder_.origins = {str("input '", name.text, "'")};
  return located_at(name, [&] { return match_pattern(name, parameter, ""); });
}

Var BodyReader::match_pattern(const Token& name, const Var& value, const std::string& hint) {
  const auto* before = value->type.as<TensorType>();
  TensorType pattern{source_.types.open_tensor(), {}};
  std::vector<bool> binds;
  const auto read_axis = [&] {
    const size_t axis = pattern.shape.size();
    const bool is_known =
        before && axis < before->shape.size() && before->shape[axis] != unknown_dim();
    const bool is_new = dims_.at_new_name();
    if (is_new && is_known && cursor_.at("in", 1)) {
      fail_at(cursor_.peek(), "this axis is known to be ", before->shape[axis],
              "; use require to limit it");
    }
    binds.push_back(is_new && !is_known);
    Dim dim = is_new ? dims_.declare_matched(kSizeRange) : source_.types.axis();
    if (is_new && is_known) dim = dims_.scope[dim.name()] = before->shape[axis];
    pattern.shape.push_back(dim);
  };
  std::vector<Check> checks = premises_of([&] { cursor_.items_until("]", read_axis); });

  TensorType type{pattern.dtype, dims_as(name, value, pattern)};
  for (size_t axis = 0; axis < binds.size(); ++axis) {
    const Dim& wanted = pattern.shape[axis];
    Dim& dim = type.shape[axis];
    const bool is_open = dim == unknown_dim();
    if (is_open) dim = binds[axis] ? wanted : Dim::symbol("d");
    if (wanted == unknown_dim()) continue;
    if (!is_open && (is_checked_elsewhere_ || builder_.knows(eq(dim, wanted)))) dim = wanted;
    const std::string what = name.kind == Token::Kind::Value ? name.describe() : "the value";
    checks.push_back({eq(dim, wanted), ir::message("axis ", std::to_string(axis), " of ", what,
                                                   " must be ", wanted, ", but is ", dim)});
  }
  // It is named here, since its checks come after it.
  Var matched = builder_.relabel(builder_.bind(type, MatchShape{value}), type, hint);
  for (Check& check : checks) builder_.require(check.condition, std::move(check.message));
  return matched;
}

Var BodyReader::match_values() {
  cursor_.expect("(");
  const Var value = expression();
  cursor_.expect(")");
  const auto* type = value->type.as<TensorType>();
  const auto count = is_known_tensor(value->type)
                         ? builder_.simplify(product(type->shape)).constant()
                         : std::nullopt;
  if (!type || is_float(type->dtype) || (!count && !is_checked_elsewhere_)) {
    throw Error(str("match_values needs a fixed number of integers, but got ", value->type));
  }
  Shape symbols;
  cursor_.expect(":");
  cursor_.expect("[");
  const auto read = [&] { symbols.push_back(dims_.declare_matched(element_range(type->dtype))); };
  std::vector<Check> checks = premises_of([&] { cursor_.items_until("]", read); });
  if (count && std::ssize(symbols) != *count) {
    throw Error(str(value->type, " has ", *count, " elements, not ", symbols.size()));
  }
  Var matched = builder_.bind(TupleType{}, MatchValues{value, std::move(symbols)});
  for (Check& check : checks) builder_.require(check.condition, std::move(check.message));
  return matched;
}

}  // namespace supple::ir::text
