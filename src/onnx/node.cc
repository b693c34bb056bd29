#include "onnx/node.h"

#include <algorithm>
#include <numeric>

#include "ir/limits.h"
#include "onnx/graph.h"
#include "onnx/ranks.h"
#include "onnx/reader/tensors.h"
#include "ops/definition.h"

namespace supple::importer {
namespace {

/// A list of dims or axes whose length only the run knows has at most this many.
constexpr int64_t kLongestDynamicList = 8;
constexpr int64_t kLongestList = 1 << 16;

void require_short(const std::string& what, int64_t length, int64_t limit) {
  if (length > limit)
    throw Error(str(what, " lists ", length, " numbers, and the limit is ", limit));
}

}  // namespace

Node::Node(const Scope& scope, const NodeDefinition& definition, const Attributes& attributes,
           Values inputs, const Choices& choices, Reads& reads)
    : scope_(scope),
      definition_(definition),
      attributes_(attributes),
      inputs_(std::move(inputs)),
      choices_(choices),
      reads_(reads) {}

ir::Builder& Node::builder() const { return scope_.builder; }

int Node::opset() const { return scope_.opsets.at(definition_.domain); }

int64_t Node::choose(const std::string& what, const Dim& value, int64_t low, int64_t high) const {
  if (const auto chosen = choices_.find(what); chosen != choices_.end()) return chosen->second;
  const Dim simplified = builder().simplify(value);
  if (const std::optional<int64_t> number = simplified.constant()) {
    if (low <= *number && *number <= high) return *number;
    throw Error(str(what, " is ", *number, ", but must be from ", low, " to ", high));
  }
  low = std::max(low, simplified.range().min);
  high = std::min(high, simplified.range().max);
  std::vector<int64_t> options(low <= high ? high - low + 1 : 0);
  std::iota(options.begin(), options.end(), low);
  throw Undecided{what, simplified, options};
}

bool Node::has_output(int index) const {
  return index < output_count() && !definition_.outputs[index].empty();
}

std::string Node::input_name(int index) const {
  if (index >= std::ssize(definition_.inputs)) return str("input ", index);
  return str("input ", index, " ('", definition_.inputs[index], "')");
}

ir::Var Node::value(int index) const {
  if (!has_input(index)) throw Error(str("input ", index, " is missing"));
  if (has_own_inputs_) reads_.inputs.insert(index);
  return inputs_[index];
}

Values Node::values(int first) const {
  Values result;
  for (int i = first; i < input_count(); ++i) result.push_back(value(i));
  return result;
}

ir::Var Node::sequence(int index) const {
  ir::Var result = unwrap_optional(builder(), value(index));
  if (result->type.as<ir::SequenceType>() == nullptr) {
    throw Error(str(input_name(index), " must be a sequence, but is ", result->type));
  }
  return result;
}

Tensor Node::tensor(const ir::Var& value, const std::string& what) const {
  const ir::Var held = unwrap_optional(builder(), value);
  if (held->type.as<ir::TensorType>() != nullptr) return {builder(), held};
  const auto* any = held->type.as<ir::AnyRankType>();
  if (any == nullptr) throw Error(str(what, " must be a tensor, but is ", held->type));

  const std::string choice = "the rank of " + what;
  if (const auto chosen = choices_.find(choice); chosen != choices_.end()) {
    return {builder(), builder().match_rank(held, static_cast<int>(chosen->second))};
  }
  const ir::Var rank = builder().builtin(ir::Primitive::Rank, {held});
  throw Undecided{
      choice, builder().match_values(rank).front(), {any->ranks.begin(), any->ranks.end()}};
}

Tensor Node::input(int index) const {
  const ir::Var given = value(index);
  if (given->type.as<ir::TensorType>() != nullptr) return {builder(), given};
  Tensor result = tensor(given, input_name(index));
  std::ranges::replace(inputs_, given, result.var());
  return result;
}

Tensor Node::input(int index, int64_t rank) const {
  Tensor x = input(index);
  if (x.rank() == rank) return x;
  throw Error(str(input_name(index), " must have rank ", rank, ", but has shape ", x.shape()));
}

Tensor Node::input_of_rank_at_least(int index, int64_t rank) const {
  Tensor x = input(index);
  if (x.rank() >= rank) return x;
  throw Error(
      str(input_name(index), " must have rank ", rank, " or more, but has shape ", x.shape()));
}

std::vector<Tensor> Node::inputs(int first) const {
  std::vector<Tensor> result = {input(first)};
  for (int i = first + 1; i < input_count(); ++i) result.push_back(input(i));
  return result;
}

DType Node::input_type(int index) const {
  const auto* any = value(index)->type.as<ir::AnyRankType>();
  return any != nullptr ? any->dtype : input(index).dtype();
}

Tensor Node::list(int index) const {
  return flattened_if_unranked(builder(), unwrap_optional(builder(), value(index)),
                               input_name(index));
}

Tensor Node::scalar(int index) const {
  const Tensor x = list(index);
  builder().require(
      eq(x.size(), 1),
      ir::message(input_name(index), " must have one element, but has shape ", x.shape()));
  return reshape(x, {});
}

Dim Node::dim(int index) const { return dims(index, 1).front(); }

Shape Node::dims(int index) const {
  const Dim size = list(index).size();
  if (const std::optional<int64_t> length = size.constant()) {
    // Such a list has an entry or two for each axis.
    require_short(input_name(index), *length, 2 * ir::kMaxRank);
    return dims(index, *length);
  }
  return dims(index, choose("the length of " + input_name(index), size, 0, kLongestDynamicList));
}

Shape Node::dims(int index, int64_t length) const {
  const Tensor x = list(index);
  if (is_float(x.dtype())) {
    throw Error(str(input_name(index), " must hold integers, but is ", x.dtype()));
  }
  if (x.size() != length) {
    builder().require(eq(x.size(), length), ir::message(input_name(index), " must have ", length,
                                                        " elements, but has shape ", x.shape()));
  }
  if (length == 0) return {};
  require_short(input_name(index), length, kLongestList);
  Shape values;
  for (const Tensor& part : vector_parts(x.size() == length ? x : reshape(x, {length}))) {
    for (const Dim& value : read_values(part)) values.push_back(builder().simplify(value));
  }
  return values;
}

template <typename T>
const T& Node::attribute(std::string_view name) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) throw Error(str("the attribute '", name, "' is missing"));
  reads_.attributes.insert(found->first);
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  throw Unsupported(str("the attribute '", name, "' has the wrong type"));
}

int64_t Node::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : attribute<int64_t>(name);
}

bool Node::flag(std::string_view name, bool fallback) const {
  return has(name) ? integer(name) != 0 : fallback;
}

double Node::real(std::string_view name, std::optional<double> fallback) const {
  return fallback && !has(name) ? *fallback : attribute<double>(name);
}

const std::string& Node::text(std::string_view name) const { return attribute<std::string>(name); }

const std::vector<int64_t>& Node::integers(std::string_view name) const {
  return attribute<std::vector<int64_t>>(name);
}

const std::vector<double>& Node::reals(std::string_view name) const {
  return attribute<std::vector<double>>(name);
}

const std::vector<std::string>& Node::texts(std::string_view name) const {
  return attribute<std::vector<std::string>>(name);
}

std::vector<int64_t> Node::integers(std::string_view name, std::vector<int64_t> fallback) const {
  if (!has(name)) return fallback;
  std::vector<int64_t> given = integers(name);
  if (given.empty()) return fallback;
  if (given.size() == fallback.size()) return given;
  throw Error(
      str("the attribute '", name, "' has ", given.size(), " values, but needs ", fallback.size()));
}

std::string Node::option(std::string_view name,
                         std::initializer_list<std::string_view> options) const {
  return std::string(options.begin()[option_index(name, options)]);
}

size_t Node::option_index(std::string_view name, std::span<const std::string_view> options) const {
  if (!has(name) || text(name).empty()) return 0;
  const std::string& given = text(name);
  std::string list;
  for (size_t i = 0; i < options.size(); ++i) {
    if (options[i] == given) return i;
    list += str(list.empty() ? "" : ", ", options[i]);
  }
  throw Error(str("the attribute '", name, "' is '", given, "', but must be one of ", list));
}

int64_t Node::axis(std::string_view name, int64_t rank, std::optional<int64_t> fallback) const {
  return normalize_axis(integer(name, fallback), rank);
}

DType Node::dtype(std::string_view name, std::optional<DType> fallback) const {
  return fallback && !has(name) ? *fallback : element_type(integer(name));
}

Tensor Node::constant(std::string_view name) const { return {builder(), attribute<ir::Var>(name)}; }

const Graph& Node::graph(std::string_view name) const {
  return *attribute<std::shared_ptr<const Graph>>(name);
}

const Attributes& Node::attributes() const {
  for (const auto& [name, value] : attributes_) reads_.attributes.insert(name);
  return attributes_;
}

Node Node::with_inputs(Values inputs) const {
  Node other(scope_, definition_, attributes_, std::move(inputs), choices_, reads_);
  other.has_own_inputs_ = false;
  return other;
}

Values Node::run(const Graph& graph, const Values& arguments) const {
  return import_graph(scope_, graph, arguments);
}

int64_t normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    throw Error(str("axis ", axis, " is out of range for rank ", rank));
  }
  return axis < 0 ? axis + rank : axis;
}

std::vector<Tensor> vector_parts(const Tensor& x) {
  const ir::Apply* concat = ops::as_op(x.var(), ops::kConcat);
  if (concat == nullptr || x.rank() != 1) return {x};
  std::vector<Tensor> parts;
  for (const ir::Var& operand : concat->operands) {
    const Tensor part(x.builder(), operand);
    if (!part.size().constant()) return {x};
    std::ranges::copy(vector_parts(part), std::back_inserter(parts));
  }
  return parts;
}

bool is_optional(const ir::Var& value) {
  const auto* sequence = value->type.as<ir::SequenceType>();
  return sequence != nullptr && sequence->is_optional;
}

ir::Var unwrap_optional(ir::Builder& builder, const ir::Var& value) {
  if (!is_optional(value)) return value;
  const ir::Var length = builder.builtin(ir::Primitive::SequenceLength, {value});
  const bool is_empty = value->type.as<ir::SequenceType>()->element[0].as<ir::NeverType>();
  builder.require(is_empty ? 0 : ne(builder.match_values(length).front(), 0),
                  ir::message("the optional is empty"));
  return builder.builtin(ir::Primitive::SequenceAt, {value}, {0});
}

ir::Var make_optional(ir::Builder& builder, const ir::Var& value) {
  return builder.bind(ir::SequenceType{{value->type}, true},
                      ir::Builtin{ir::Primitive::SequenceMake, {value}, {}});
}

}  // namespace supple::importer
