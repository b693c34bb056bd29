// Scopes, dims and values. author_definitions.cc has the functions and the data types.

#include "driver/modules/author.h"

#include <algorithm>

#include "driver/modules/views.h"
#include "ir/checked.h"
#include "ir/text/spelling.h"
#include "ir/traverse.h"
#include "nn/strided_slice.h"
#include "ops/definition.h"
#include "ops/promises.h"

namespace supple::driver {
namespace {

/// The passes recurse into blocks.
constexpr size_t kDeepestBlock = 200;

std::string_view bytes_of(const ir::Var& constant) {
  return {reinterpret_cast<const char*>(constant->as<ir::Constant>()->data.get()),
          static_cast<size_t>(byte_size(constant->tensor()).constant().value_or(0))};
}

}  // namespace

using ir::Var;

Author::Author() : own_module_(std::make_unique<ir::Module>()), module_(*own_module_) {}

Author::Author(ir::Builder& builder, const std::unordered_set<Dim>& bound)
    : module_(builder.module()), outer_symbols_(&bound), frame_{&builder, std::vector<Scope>(1)} {}

Author::~Author() = default;

const ir::Module& Author::module() const { return module_; }

void Author::close() { frame_ = {}; }

ir::Builder& Author::builder() const {
  if (!frame_.builder) throw Error("the function or the rule that this was meant for has ended");
  return *frame_.builder;
}

std::pair<Var, Author::Scope> Author::apart(const ir::Builder::Scope& build) {
  ir::Builder& here = builder();
  frame_.scopes.emplace_back();
  const auto leave = [&] {
    Scope left = std::move(frame_.scopes.back());
    frame_.scopes.pop_back();
    return left;
  };
  try {
    Var result = here.attempt([&] { return used(build()); });
    return {std::move(result), leave()};
  } catch (...) {
    leave();
    throw;
  }
}

Var Author::scoped(const ir::Builder::Scope& build) {
  if (frame_.scopes.size() >= kDeepestBlock)
    throw Error(str("branches are nested deeper than the limit of ", kDeepestBlock));
  return apart(build).first;
}

Var Author::atomically(const ir::Builder::Scope& build) {
  auto [result, bound] = apart(build);
  Scope& scope = frame_.scopes.back();
  scope.values.merge(bound.values);
  scope.symbols.merge(bound.symbols);
  for (const auto& [value, matched] : bound.matched) scope.matched[value] = matched;
  return result;
}

bool Author::is_in_scope(const Var& value) const {
  return value->as<ir::Constant>() || outer_symbols_ ||
         std::ranges::any_of(frame_.scopes,
                             [&](const Scope& scope) { return scope.values.contains(value); });
}

Var Author::used(const Var& value) const {
  if (is_in_scope(value)) return value;
  const std::string origin = origin_of(value);
  throw Error(str("the value", origin.empty() ? "" : " from " + origin, " belongs to another ",
                  "function, or to a branch that has ended; pass it as an argument, or return it"));
}

Var Author::made(Var value) {
  check_type_size(value->type);
  Scope& scope = frame_.scopes.back();
  scope.values.insert(value);
  for (const Dim& dim : dims_of(value->type)) {
    for (const Dim& symbol : symbols(dim)) scope.symbols.emplace(symbol, symbol);
  }
  return value;
}

std::optional<Dim> Author::find(const Dim& symbol) const {
  for (const Scope& scope : frame_.scopes) {
    const auto found = scope.symbols.find(symbol);
    if (found != scope.symbols.end()) return found->second;
  }
  return outer_symbols_ && outer_symbols_->contains(symbol) ? std::optional(symbol) : std::nullopt;
}

bool Author::is_new_symbol(const Dim& dim) const {
  return dim.is_symbol() && dim != ir::unknown_dim() && !find(dim);
}

Dim Author::bind(const Dim& symbol) {
  const Dim own = Dim::symbol(symbol.name());
  frame_.scopes.back().symbols.insert({{symbol, own}, {own, own}});
  return own;
}

Dim Author::resolve(const Dim& dim) const {
  const ir::Builder& here = builder();
  shape::Substitution bound;
  for (const Dim& symbol : symbols(dim)) {
    if (symbol == ir::unknown_dim()) throw Error("a size must be known here, and cannot be None");
    const std::optional<Dim> own = find(symbol);
    if (!own && !outer_symbols_) {
      throw Error(str("the dim ", symbol, " is not bound here: it must be a parameter of this ",
                      "function, an axis of one, or come from match_shape"));
    }
    bound.emplace(symbol, own.value_or(symbol));
  }
  return here.simplify(substitute(dim, bound));
}

Shape Author::resolve(Shape shape) const {
  for (Dim& dim : shape) dim = resolve(dim);
  return shape;
}

ir::Type Author::resolve(const ir::Type& type) const {
  return map_dims(type, [&](const Dim& dim) { return resolve(dim); });
}

bool Author::knows(const Dim& condition) const { return builder().knows(resolve(condition)); }

void Author::require(const Dim& condition, const ir::Message& otherwise) {
  builder().require(resolve(condition), {otherwise.text, resolve(otherwise.values)});
}

Var Author::with_known_shape(const Var& value) {
  if (used(value)->type.as<ir::AnyRankType>())
    throw Error(str("the rank of a value of type ", value->type, " must be fixed by match_shape"));
  value->tensor();
  if (is_known_tensor(value->type)) return value;
  for (const Scope& scope : frame_.scopes) {
    if (scope.matched.contains(value)) return scope.matched.at(value);
  }
  Var known = made(builder().match_shape(value));
  return frame_.scopes.back().matched[value] = std::move(known);
}

Var Author::match_pattern(const Var& given, const Shape& shape, const std::string& what) {
  builder();
  Var value = used(given);
  for (const Scope& scope : frame_.scopes) {
    if (scope.matched.contains(given)) value = scope.matched.at(given);
  }
  const auto* any = value->type.as<ir::AnyRankType>();
  ir::Pattern pattern{{any ? any->dtype : value->tensor().dtype, shape}};
  const Shape before = any ? Shape() : value->tensor().shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_known = axis < before.size() && before[axis] != ir::unknown_dim();
    const bool is_new = is_new_symbol(shape[axis]);
    pattern.binds.push_back(is_new && !is_known);
    if (is_new && is_known) frame_.scopes.back().symbols[shape[axis]] = before[axis];
    if (is_new && !is_known) bind(shape[axis]);
  }
  pattern.type = std::get<ir::TensorType>(resolve(ir::Type(pattern.type)));
  Var matched = made(ir::match_pattern(builder(), value, std::move(pattern), what));
  return frame_.scopes.back().matched[given] = std::move(matched);
}

Var Author::match_shape(const Var& value, const Shape& shape) {
  return match_pattern(value, shape, "the value");
}

Shape Author::match_values(const Var& value) {
  Shape values = ops::read_values({builder(), with_known_shape(value)});
  for (const Dim& each : values) {
    for (const Dim& symbol : symbols(each)) frame_.scopes.back().symbols.emplace(symbol, symbol);
  }
  return values;
}

Var Author::conform(const Var& value, const ir::Type& type, const std::string& what) {
  return made(builder().conform(used(value), resolve(type), what));
}

void Author::set_origin(std::string origin) { builder().origins = {std::move(origin)}; }

Var Author::constant(const Tensor& tensor) {
  builder();
  if (tensor.device()) throw Error("a constant must be in the host's memory");
  const ir::TensorType type{tensor.dtype(), Shape(tensor.shape().begin(), tensor.shape().end())};
  std::vector<int64_t> numbers;
  for (int64_t i = 0; type.dtype == DType::String && i < tensor.size(); ++i)
    numbers.push_back(module_.strings->add(tensor.string(i)));
  const std::string_view bytes(type.dtype == DType::String
                                   ? reinterpret_cast<const char*>(numbers.data())
                                   : tensor.data<char>(),
                               tensor.bytes());
  const size_t hash = std::hash<std::string_view>()(bytes);
  for (auto [entry, end] = constants_.equal_range(hash); entry != end; ++entry) {
    if (entry->second->tensor() == type && bytes_of(entry->second) == bytes) return entry->second;
  }
  return constants_.emplace(hash, ir::make_constant(type, std::as_bytes(std::span(bytes))))->second;
}

Var Author::apply(const std::string& name, Values operands, ir::Attributes attributes) try {
  for (auto& [key, value] : attributes) {
    if (auto* dims = std::get_if<Shape>(&value)) *dims = resolve(*dims);
  }
  const auto& primitives = ir::text::kPrimitiveNames;
  if (const auto* found = std::ranges::find(primitives, name); found != primitives.end()) {
    for (const Var& operand : operands) used(operand);
    const auto primitive = static_cast<ir::Primitive>(found - primitives.begin());
    return made(builder().builtin(primitive, std::move(operands),
                                  primitive_dims(primitive, std::move(attributes))));
  }
  const ops::Definition* op = ops::find(name);
  if (!op || op->is_lowered) throw Error("there is no such operator");
  for (Var& operand : operands) operand = with_known_shape(operand);
  require_promises(builder(), *op, operands, attributes, ops::promises);
  return made(ops::apply(builder(), *op, std::move(operands), std::move(attributes)));
} catch (const Error& error) {
  throw Error(name + ": " + error.what());
}

Var Author::take(const Var& x, int64_t axis, const Var& indices) {
  const ops::Tensor from(builder(), with_known_shape(x));
  const ops::Tensor at(builder(), with_known_shape(indices));
  if (is_float(at.dtype()) || at.dtype() == DType::Bool || at.dtype() == DType::String)
    throw Error(str("an index must hold integers, but is ", indices->type));
  return made(ops::take(from, axis, at).var());
}

Var Author::strided_slice(const Var& x, const Shape& starts, const Shape& ends,
                          const Shape& steps) {
  const ops::Tensor from(builder(), with_known_shape(x));
  for (const Shape* each : {&starts, &ends, &steps}) {
    if (std::ssize(*each) != from.rank()) throw Error("a slice needs an entry for each axis");
  }
  return made(nn::strided_slice(from, resolve(starts), resolve(ends), resolve(steps)).var());
}

Var Author::tuple(Values fields) {
  for (const Var& each : fields) used(each);
  return made(builder().tuple(std::move(fields)));
}

Var Author::field(const Var& tuple, int index) { return made(builder().field(used(tuple), index)); }

Var Author::construct(const std::string& data_type, int constructor, Values fields) {
  for (const Var& each : fields) used(each);
  return made(builder().construct(data_type, constructor, std::move(fields)));
}

Var Author::branch(const Dim& condition, const ir::Builder::Scope& yes,
                   const ir::Builder::Scope& no) {
  return made(builder().branch(
      resolve(condition), [&] { return scoped(yes); }, [&] { return scoped(no); }));
}

Var Author::match(const Var& value, const std::function<Var(int, const Values&)>& arm) {
  return made(builder().match(used(value), [&](int constructor, const Values& fields) {
    return scoped([&] {
      for (const Var& each : fields) made(each);
      return arm(constructor, fields);
    });
  }));
}

}  // namespace supple::driver
