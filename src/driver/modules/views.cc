#include "driver/modules/views.h"

#include <algorithm>
#include <array>

#include "ir/limits.h"
#include "ir/text.h"
#include "ir/text/spelling.h"
#include "ir/traverse.h"
#include "kernel/overloaded.h"
#include "ops/definition.h"

namespace supple::driver {
namespace {

/// In the order of `ir::Expr`. An operator and a primitive go by their own names.
constexpr auto kFormNames = std::to_array<std::string_view>({"parameter",
                                                             "constant",
                                                             "",
                                                             "call",
                                                             "if",
                                                             "tuple",
                                                             "field",
                                                             "construct",
                                                             "match",
                                                             "closure",
                                                             "call_closure",
                                                             "",
                                                             "match_shape",
                                                             "match_values",
                                                             "require",
                                                             "fail",
                                                             "alloc_storage",
                                                             "alloc_tensor",
                                                             "invoke",
                                                             "kill",
                                                             "shape_function",
                                                             "apply_shapes",
                                                             "transfer"});
static_assert(kFormNames.size() == std::variant_size_v<ir::Expr>);

/// Types are copied and walked by recursion.
constexpr int kDeepestType = 100;
constexpr int64_t kMostPartsOfType = 100'000;

void check_parts(const ir::Type& type, int depth, int64_t& parts) {
  if (depth > kDeepestType || ++parts > kMostPartsOfType) {
    throw Error(
        str("a type may be nested ", kDeepestType, " deep, and have ", kMostPartsOfType, " parts"));
  }
  if (const auto* tuple = type.as<ir::TupleType>()) {
    for (const ir::Type& field : tuple->fields) check_parts(field, depth + 1, parts);
  } else if (const auto* sequence = type.as<ir::SequenceType>()) {
    check_parts(sequence->element[0], depth + 1, parts);
  } else if (const auto* tensor = type.as<ir::TensorType>()) {
    ir::check_rank(std::ssize(tensor->shape));
    for (const Dim& dim : tensor->shape) {
      const int64_t size = dim.constant().value_or(0);
      if (size < 0 || size > shape::kMaxExtent)
        throw Error(str("no axis can have the size ", size));
    }
  }
}

void add_attributes(const ir::Apply& apply, Description& described) {
  described.op = apply.op->name;
  const std::vector<std::string_view> singles = ops::definition(apply).singles(apply.attributes);
  for (const auto& [name, value] : apply.attributes) {
    auto& shown = described.attributes[name];
    std::visit([&](const auto& held) { shown = held; }, value);
    if (std::ranges::count(singles, name) > 0) shown = std::get<Shape>(value)[0];
  }
}

}  // namespace

Dim make_symbol(std::string name) { return Dim::symbol(std::move(name)); }

const Dim& unknown_dim() { return ir::unknown_dim(); }

Dim combine(std::string_view operation, const Dim& a, const Dim& b) {
  using namespace shape;
  static const std::map<std::string_view, Dim (*)(const Dim&, const Dim&)> all = {
      {"+", operator+ },
       {"-", operator- },
        {"*", operator* },
         {"//", operator/ },
          {"%", operator% },
           {"==", eq},
           {"!=", ne},
           {"<", lt},
           {"<=", le},
           {">", gt},
           {">=", ge},
           {"and", both},
           {"or", either},
           {"min", shape::min},
           {"max", shape::max}};
  if (operation == "/") return exact_quotient(a, b).value_or(a / b);
  return all.at(operation)(a, b);
}

Dim with_sizes(const Dim& dim, const std::map<std::string, int64_t>& sizes) {
  shape::Substitution values;
  for (const Dim& symbol : symbols(dim)) {
    const auto given = sizes.find(symbol.name());
    if (given == sizes.end()) continue;
    // The formula has been simplified for the sizes that the symbol can have.
    if (given->second < symbol.range().min || given->second > symbol.range().max)
      throw Error(str("the dim ", symbol, " cannot be ", given->second));
    values.emplace(symbol, given->second);
  }
  return substitute(dim, values);
}

Shape symbols_of(const Dim& dim) { return symbols(dim); }
shape::Range range_of(const Dim& dim) { return dim.range(); }
size_t hash_of(const Dim& dim) { return dim.hash(); }
std::string text_of(const Dim& dim) { return str(dim); }

ir::Message make_message(const std::vector<std::variant<std::string, Dim>>& parts) {
  ir::Message message;
  const kernel::Overloaded add{[&](const std::string& text) { message << std::string_view(text); },
                               [&](const Dim& dim) { message << dim; }};
  for (const auto& part : parts) std::visit(add, part);
  return message;
}

void check_type_size(const ir::Type& type) {
  int64_t parts = 0;
  check_parts(type, 0, parts);
}

bool are_equal(const ir::Type& a, const ir::Type& b) { return a == b; }
std::string text_of(const ir::Type& type) { return str(type); }

Description describe(const ir::Var& value, const std::vector<ir::DataDefinition>& data_types) {
  Description described{std::string(kFormNames[value->expr.index()]), operands(value->expr)};
  described.blocks = blocks(value->expr);
  auto& attributes = described.attributes;
  const auto add = [&]<typename Form>(const Form& form) {
    if constexpr (std::is_same_v<Form, ir::Apply>) {
      add_attributes(form, described);
    } else if constexpr (std::is_same_v<Form, ir::Builtin>) {
      described.op = ir::text::kPrimitiveNames[static_cast<size_t>(form.primitive)];
      if (!form.dims.empty()) attributes["dims"] = form.dims;
    } else if constexpr (requires { form.dims; }) {
      attributes = {{"function", form.function}, {"dims", form.dims}};
    } else if constexpr (std::is_same_v<Form, ir::If>) {
      attributes["condition"] = form.condition;
    } else if constexpr (std::is_same_v<Form, ir::Field>) {
      attributes["index"] = Dim(form.index);
    } else if constexpr (std::is_same_v<Form, ir::Construct>) {
      const std::string& type = value->type.as<ir::DataType>()->name;
      const auto found = std::ranges::find(data_types, type, &ir::DataDefinition::name);
      if (found != data_types.end())
        attributes["constructor"] = found->constructors.at(form.constructor).name;
    } else if constexpr (std::is_same_v<Form, ir::MatchValues>) {
      attributes["dims"] = form.symbols;
    } else if constexpr (std::is_same_v<Form, ir::Require>) {
      attributes = {{"condition", form.check.condition},
                    {"message", form.check.message.to_string()}};
    } else if constexpr (std::is_same_v<Form, ir::Fail>) {
      attributes["message"] = form.message.to_string();
    } else if constexpr (std::is_same_v<Form, ir::ShapeFunction>) {
      attributes["kind"] = std::string(text_of(form.kind));
    }
  };
  std::visit(add, value->expr);
  return described;
}

Tensor elements_of(const ir::Var& constant, const vm::StringTable& strings) {
  const auto* held = constant->as<ir::Constant>();
  if (!held) throw Error("only a constant has elements before the model runs");
  std::vector<int64_t> shape;
  for (const Dim& dim : constant->tensor().shape) shape.push_back(dim.constant().value_or(0));
  const DType dtype = constant->tensor().dtype;
  if (dtype != DType::String) return {dtype, shape, std::const_pointer_cast<std::byte>(held->data)};
  std::vector<std::string_view> texts(product(constant->tensor().shape).constant().value_or(0));
  const auto* numbers = reinterpret_cast<const int64_t*>(held->data.get());
  for (size_t i = 0; i < texts.size(); ++i) {
    if (numbers[i] < 0 || numbers[i] >= strings.size()) throw Error("a number is no string");
    texts[i] = strings[numbers[i]];
  }
  return Tensor::of_strings(shape, texts);
}

std::map<std::string, std::optional<ir::ShapeKind>> public_operators() {
  std::map<std::string, std::optional<ir::ShapeKind>> all;
  for (const ops::Definition& op : ops::all_definitions()) {
    if (!op.is_lowered) all.emplace(op.name, op.shape_kind);
  }
  for (size_t i = 0; i < static_cast<size_t>(ir::Primitive::Custom); ++i)
    all.emplace(ir::text::kPrimitiveNames[i], std::nullopt);
  return all;
}

std::string_view text_of(ir::ShapeKind kind) {
  return ir::text::kShapeKindNames[static_cast<size_t>(kind)];
}

std::string text_of(const ir::Module& module, bool with_origins) {
  return ir::print(module, {.origins = with_origins, .abbreviates = true});
}

}  // namespace supple::driver
