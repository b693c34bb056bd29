#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/branch.h"
#include "onnx/model.h"
#include "onnx/reads.h"
#include "ops/ops.h"

namespace supple::importer {

using ops::Axes;
using ops::BinaryOp;
using ops::Tensor;
using ops::UnaryOp;

struct Scope;

/// The values that a node's importer has been given for its calls of `Node::choose`.
using Choices = std::map<std::string, int64_t>;

/// Thrown by `Node::choose`, to have the node imported again for each option.
struct Undecided {
  std::string what;
  Dim value;
  std::vector<int64_t> options;
};

/// A node of the model, as its importer sees it. Whatever is missing or of the wrong kind throws
/// `Error`. An importer takes its inputs before it opens a branch or a loop of its own.
///
/// Each value that it asks for is noted in `reads`, and a node that has any other is refused. To
/// ask whether there is one, with `has` or `has_input`, does not count.
class Node {
 public:
  Node(const Scope& scope, const NodeDefinition& definition, const Attributes& attributes,
       Values inputs, const Choices& choices, Reads& reads);

  ir::Builder& builder() const;
  /// The version of the node's domain that the model uses.
  int opset() const;

  /// `value` as a number from `low` to `high`. Where only the run knows it, the node is imported
  /// once for each, under branches. `what` names the value, in errors and among other choices.
  int64_t choose(const std::string& what, const Dim& value, int64_t low, int64_t high) const;

  // Inputs and outputs.

  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(definition_.outputs.size()); }
  bool has_input(int index) const { return index < input_count() && inputs_[index]; }
  bool has_output(int index) const;

  /// An input of any type.
  ir::Var value(int index) const;
  /// Those from `first` on.
  Values values(int first = 0) const;
  /// A sequence.
  ir::Var sequence(int index) const;
  /// A tensor. Its rank is chosen if it has several.
  Tensor input(int index) const;
  Tensor input(int index, int64_t rank) const;
  Tensor input_of_rank_at_least(int index, int64_t rank) const;
  std::vector<Tensor> inputs(int first = 0) const;
  /// The type of a tensor's elements. No rank is chosen for it, nor for the readers below.
  DType input_type(int index) const;
  /// A tensor whose shape does not matter. It is a vector if it has several ranks.
  Tensor list(int index) const;
  /// A tensor of one element, as one of rank 0.
  Tensor scalar(int index) const;
  /// The value of an integer or bool tensor of one element.
  Dim dim(int index) const;
  /// The values of an integer tensor, whose length is chosen if it is symbolic.
  Shape dims(int index) const;
  /// The values of an integer tensor that must have `length` of them.
  Shape dims(int index, int64_t length) const;

  /// `value` as a tensor, whose rank is chosen if it has several.
  Tensor tensor(const ir::Var& value, const std::string& what) const;

  // Attributes. Without a fallback, one is required.

  bool has(std::string_view name) const { return attributes_.contains(name); }
  /// Whether it has that attribute, as this alternative of `Attribute`.
  template <typename T>
  bool has(std::string_view name) const {
    return has(name) && std::holds_alternative<T>(attributes_.find(name)->second);
  }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  const std::string& text(std::string_view name) const;
  const std::vector<int64_t>& integers(std::string_view name) const;
  const std::vector<double>& reals(std::string_view name) const;
  const std::vector<std::string>& texts(std::string_view name) const;
  /// A list that may be left out, and is then empty.
  template <typename T>
  std::span<const T> items(std::string_view name) const {
    if (!has(name)) return {};
    if constexpr (std::is_same_v<T, int64_t>) return integers(name);
    if constexpr (std::is_same_v<T, double>) return reals(name);
    if constexpr (std::is_same_v<T, std::string>) return texts(name);
  }
  /// A list that must be as long as `fallback`.
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback) const;
  /// A string that must be one of `options`. The first is the fallback.
  std::string option(std::string_view name, std::initializer_list<std::string_view> options) const;
  /// The same, with the value that each string stands for.
  template <typename T>
  T option_as(std::string_view name,
              std::initializer_list<std::pair<std::string_view, T>> options) const {
    std::vector<std::string_view> names;
    for (const auto& each : options) names.push_back(each.first);
    return options.begin()[option_index(name, names)].second;
  }
  /// An axis of a tensor of `rank`, counted from the front.
  int64_t axis(std::string_view name, int64_t rank, std::optional<int64_t> fallback = {}) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  Tensor constant(std::string_view name) const;
  const Graph& graph(std::string_view name) const;
  /// All of them, for an importer that hands them on.
  const Attributes& attributes() const;

  /// This node with fewer or other inputs, to give to the importer of a related operator.
  Node with_inputs(Values inputs) const;

  /// Imports one of the node's graphs in place, and gives its outputs.
  Values run(const Graph& graph, const Values& arguments) const;

 private:
  template <typename T>
  const T& attribute(std::string_view name) const;
  size_t option_index(std::string_view name, std::span<const std::string_view> options) const;
  /// "input 1 ('shape')".
  std::string input_name(int index) const;

  const Scope& scope_;
  const NodeDefinition& definition_;
  const Attributes& attributes_;
  mutable Values inputs_;  ///< Each is replaced once its rank is chosen.
  const Choices& choices_;
  Reads& reads_;
  bool has_own_inputs_ = true;  ///< False where `with_inputs` has replaced them.
};

/// `axis` of a tensor of `rank`, counted from the front.
int64_t normalize_axis(int64_t axis, int64_t rank);

/// The vectors of constant length that were concatenated to make `x`, or else `x` alone. Reading
/// them one by one keeps what is known about some where only the run knows the others.
std::vector<Tensor> vector_parts(const Tensor& x);

/// What `value` holds if it is an optional, else `value`. ONNX lets one stand for the other.
ir::Var unwrap_optional(ir::Builder& builder, const ir::Var& value);
ir::Var make_optional(ir::Builder& builder, const ir::Var& value);
bool is_optional(const ir::Var& value);

}  // namespace supple::importer
