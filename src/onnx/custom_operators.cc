// Operators that the host computes.
//
// A signature is read once for each node, against that node's inputs: a new name is bound to the
// dim that stands in its place, and any other dim becomes a check. So the outputs' sizes come out
// as formulas of the model's own symbols, and are computed by the region's shape function like all
// others.

#include "onnx/custom_operators.h"

#include <cctype>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "format/custom_call.h"
#include "ir/text/dim_reader.h"
#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

using ir::text::Token;
using Extent = vm::CustomCall::Extent;

class SignatureReader {
 public:
  SignatureReader(const Node& node, const NodeDefinition& definition, vm::CustomCall& call)
      : node_(node),
        builder_(node.builder()),
        definition_(definition),
        call_(call),
        cursor_(ir::text::tokenize(call.signature)),
        dims_(cursor_) {
    dims_.on_premise = [this](ir::Check check) {
      builder_.require(check.condition, std::move(check.message));
    };
  }

  Values operands;
  Shape sizes;  ///< For each axis of each output.
  ir::TupleType result;

  void read() {
    cursor_.expect("(");
    cursor_.items_until(")", [&] { input(); });
    for (auto position = std::ssize(call_.has_input); position < node_.input_count(); ++position) {
      if (!node_.has_input(static_cast<int>(position))) continue;
      throw Error(str(input_name(position), " has no place in the signature ", call_.signature));
    }
    for (const auto& [name, value] : call_.attributes) {
      if (const auto* number = std::get_if<int64_t>(&value)) dims_.scope.emplace(name, *number);
    }
    cursor_.expect("->");
    if (cursor_.accept("(")) {
      cursor_.items_until(")", [&] { output(); });
    } else {
      output();
    }
    cursor_.expect(Token::Kind::End, "the end");
  }

 private:
  std::string input_name(size_t position) const {
    return str("input ", position, " ('", definition_.inputs[position], "')");
  }

  void input() {
    const auto position = static_cast<int>(call_.has_input.size());
    const bool is_optional = cursor_.accept("optional");
    if (is_optional) cursor_.expect("<");
    call_.has_input.push_back(!is_optional || node_.has_input(position) ? 1 : 0);
    if (call_.has_input.back() == 0) {
      while (!cursor_.at(">") && !cursor_.at(Token::Kind::End)) cursor_.skip();
    } else {
      const Tensor x = node_.input(position);
      operands.push_back(x.var());
      const ir::Message misfit =
          ir::message(input_name(position), " is ", x.dtype(), x.shape(),
                      ", which does not fit the signature ", call_.signature);
      if (element_type(x.dtype()) != x.dtype()) throw Error(misfit.to_string());
      match(x.shape(), misfit);
      if (cursor_.accept("=")) match_values(position, x);
    }
    if (is_optional) cursor_.expect(">");
  }

  /// Reads an element type, or a variable for one. A new variable stands for `given`.
  DType element_type(std::optional<DType> given = {}) {
    const Token& word = cursor_.expect(Token::Kind::Word, "a tensor type, such as f32[n, 4]");
    const std::optional<DType> named = dtype_named(word.text);
    if (named == DType::String || given == DType::String)
      fail_at(word, "a custom operator takes no strings");
    if (named) return *named;
    if (std::isupper(static_cast<unsigned char>(word.text.front())) == 0) {
      fail_at(word, word.describe(), " is no element type, and a variable starts with a capital");
    }
    if (given) types_.emplace(word.text, *given);
    if (!types_.contains(word.text)) fail_at(word, "no input has the type ", word.describe());
    return types_.at(word.text);
  }

  /// Reads "..." or "NAME...", if one comes next, and gives that name.
  std::optional<std::string> accept_group() {
    const bool is_named = cursor_.at(Token::Kind::Word) && cursor_.at("...", 1);
    const std::string name = is_named ? cursor_.next().text : "";
    return cursor_.accept("...") ? std::optional(name) : std::nullopt;
  }

  /// How many items of the list ahead are single dims, and whether one is a group.
  std::pair<size_t, bool> survey() {
    const size_t start = cursor_.position();
    size_t singles = 0;
    bool has_group = false;
    cursor_.expect("[");
    cursor_.items_until("]", [&] {
      const Token& first = cursor_.peek();
      if (!accept_group()) {
        ++singles;
      } else if (std::exchange(has_group, true)) {
        fail_at(first, "an input can have only one '...'");
      }
      while (!cursor_.at(",") && !cursor_.at("]")) cursor_.skip();
    });
    cursor_.seek(start);
    return {singles, has_group};
  }

  /// Reads a list, and binds its new names to the dims of `given` in their places.
  void match(const Shape& given, const ir::Message& misfit) {
    const auto [singles, has_group] = survey();
    if (has_group ? given.size() < singles : given.size() != singles) {
      throw Error(misfit.to_string());
    }
    const auto require_equal = [&](const Dim& found, const Dim& wanted) {
      ir::Message message = misfit;
      builder_.require(eq(found, wanted), message << ": " << found << " should be " << wanted);
    };
    auto next = given.begin();
    cursor_.expect("[");
    cursor_.items_until("]", [&, grouped = std::ssize(given) - static_cast<int64_t>(singles)] {
      if (const std::optional<std::string> group = accept_group()) {
        const Shape& known = groups_.try_emplace(*group, next, next + grouped).first->second;
        if (std::ssize(known) != grouped) throw Error(misfit.to_string());
        for (const Dim& dim : known) require_equal(*next++, dim);
      } else if (cursor_.accept("?")) {
        ++next;
      } else if (dims_.at_new_name() && !cursor_.at("in", 1)) {
        dims_.scope[dims_.new_symbol({}).name()] = *next++;
      } else {
        require_equal(*next++, dims_.dim());
      }
    });
  }

  void match_values(int position, const Tensor& x) {
    const auto [singles, has_group] = survey();
    const Shape values =
        has_group ? node_.dims(position) : node_.dims(position, static_cast<int64_t>(singles));
    const ir::Message holds = ir::message(input_name(position), " holds ", values);
    // Arithmetic on larger ones could overflow.
    Shape limited;
    for (const Dim& value : values) {
      limited.push_back(clamp(value, -shape::kMaxExtent - 1, shape::kMaxExtent + 1));
      const Dim& each = limited.back();
      builder_.require(both(ge(each, -shape::kMaxExtent), le(each, shape::kMaxExtent)),
                       ir::Message(holds) << ", which is too much for a size");
    }
    match(limited, ir::Message(holds) << " in " << x.dtype() << x.shape()
                                      << ", which does not fit the signature " << call_.signature);
  }

  void output() {
    vm::CustomCall::Output made = {element_type(), {}};
    Shape wanted;
    cursor_.expect("[");
    cursor_.items_until("]", [&] {
      const Token& first = cursor_.peek();
      Extent kind = Extent::Exact;
      if (const std::optional<std::string> group = accept_group()) {
        if (!groups_.contains(*group)) fail_at(first, "no input has '", *group, "...'");
        wanted.insert(wanted.end(), groups_.at(*group).begin(), groups_.at(*group).end());
      } else if (cursor_.accept("?")) {
        kind = Extent::Any;
        wanted.emplace_back(0);
      } else {
        if (cursor_.accept("<=")) kind = Extent::Bound;
        wanted.push_back(dims_.dim());
      }
      made.axes.resize(wanted.size(), kind);
    });

    ir::TensorType type = {made.type, {}};
    for (size_t axis = 0; axis < wanted.size(); ++axis) {
      const ir::Message otherwise =
          ir::message(str("axis ", axis, " of its output ", call_.outputs.size()),
                      " cannot have the size ", wanted[axis]);
      sizes.push_back(extent(builder_, wanted[axis], otherwise));
      type.shape.push_back(made.axes[axis] == Extent::Exact ? sizes.back() : ir::unknown_dim());
    }
    result.fields.emplace_back(std::move(type));
    call_.outputs.push_back(std::move(made));
  }

  const Node& node_;
  ir::Builder& builder_;
  const NodeDefinition& definition_;
  vm::CustomCall& call_;
  ir::text::Cursor cursor_;
  ir::text::DimReader dims_;
  std::map<std::string, DType> types_;
  std::map<std::string, Shape> groups_;
};

/// Converts an attribute for the host. A tensor becomes one of `tensors`, so that it lies among the
/// weights.
NodeAttribute convert(const std::string& name, const Attribute& attribute, Values& tensors) {
  const auto converted = [&]<typename T>(const T& value) -> NodeAttribute {
    if constexpr (std::is_same_v<T, ir::Var>) {
      if (value->tensor().dtype == DType::String)
        throw Unsupported(str("a custom operator takes no tensor of strings, as '", name, "' is"));
      tensors.push_back(value);
      return TensorView{};
    } else if constexpr (std::is_constructible_v<NodeAttribute, T>) {
      return value;
    } else {
      throw Unsupported(str("a custom operator takes numbers, strings and tensors as attributes, ",
                            "and '", name, "' is none of these"));
    }
  };
  return std::visit(converted, attribute);
}

}  // namespace

void declare_custom_operators(Model& model, std::span<const CustomOperator> operators) {
  for (const CustomOperator& each : operators) {
    if (model.custom_operators.emplace(each.name, each.signature).second) continue;
    throw Error(str("the custom operator '", each.name, "' is given twice"));
  }
}

Results import_custom_operator(const Node& node, const NodeDefinition& definition,
                               const std::string& signature) try {
  vm::CustomCall call = {qualified_name(definition.domain, definition.op_type), signature};
  Values tensors;
  for (const auto& [name, value] : node.attributes())
    call.attributes[name] = convert(name, value, tensors);
  SignatureReader reader(node, definition, call);
  reader.read();
  reader.operands.insert(reader.operands.end(), tensors.begin(), tensors.end());

  ir::Builder& builder = node.builder();
  auto& calls = builder.module().custom_calls;
  Shape dims = joined({Shape{Dim(std::ssize(calls))}, reader.sizes});
  calls.push_back(std::make_shared<const vm::CustomCall>(call));
  const ir::Var results = builder.bind(
      reader.result, ir::Builtin{ir::Primitive::Custom, reader.operands, std::move(dims)});
  Values outputs;
  for (int i = 0; i < std::ssize(call.outputs); ++i) outputs.push_back(builder.field(results, i));
  return outputs;
} catch (const ir::text::LocatedError& error) {
  // No input could make this right, so it must not wait in a branch for the run.
  throw Unsupported(str("in the signature ", signature, ": ", error.what()));
}

}  // namespace supple::importer
