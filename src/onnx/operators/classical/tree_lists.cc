#include "onnx/operators/classical/tree_lists.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "ops/trees.h"

namespace supple::importer {
namespace {

using nn::Ensemble;
using Test = Ensemble::Test;

constexpr int64_t kMostFeatures = ops::TreeTables::kMostNodes;
constexpr int64_t kMostTargets = 1 << 24;

/// In the order of `Test`, which is that of TreeEnsemble's numbers.
constexpr auto kTestNames =
    std::to_array<std::string_view>({"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT",
                                     "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"});

Test test_named(const std::string& name) {
  const auto test = static_cast<Test>(std::ranges::find(kTestNames, name) - kTestNames.begin());
  if (test != Test::Member && test <= Test::Leaf) return test;
  throw Error(
      str("the attribute 'nodes_modes' has '", name, "', which is no mode of this operator"));
}

std::vector<double> tensor_values(const Node& node, const std::string& name) {
  std::vector<double> values;
  const auto as_double = [](auto value) { return static_cast<double>(value); };
  const auto given = ops::constant_values(node.constant(name).var());
  for (const ops::Scalar& value : given ? std::span(*given) : std::span<const ops::Scalar>())
    values.push_back(std::visit(as_double, value));
  return values;
}

void require_length(const std::string& name, size_t length, size_t expected) {
  if (length != expected)
    throw Error(str("the attribute '", name, "' has ", length, " values, but needs ", expected));
}

/// A list of integers that is as long as the others.
class Column {
 public:
  Column(const Node& node, std::string name, size_t length)
      : name_(std::move(name)), values_(node.items<int64_t>(name_)) {
    require_length(name_, values_.size(), length);
  }

  int64_t operator[](size_t i) const { return values_[i]; }

  /// Element `i`, which must be from 0 to below `end`.
  int32_t below(int64_t end, size_t i) const {
    if (values_[i] >= 0 && values_[i] < end) return static_cast<int32_t>(values_[i]);
    throw Error(str("the attribute '", name_, "' has ", values_[i],
                    ", but its values must be from 0 to ", end - 1));
  }

 private:
  std::string name_;
  std::span<const int64_t> values_;
};

/// An ensemble with so many nodes, which know only what to do with NaN.
Ensemble start_ensemble(const Node& node, size_t count, int64_t targets) {
  if (targets < 1 || targets > kMostTargets)
    throw Error(str("it has ", targets, " targets or classes, but needs from 1 to ", kMostTargets));
  Ensemble ensemble{.nodes = std::vector<Ensemble::Node>(count), .targets = targets};
  const std::string name = "nodes_missing_value_tracks_true";
  if (node.items<int64_t>(name).empty()) return ensemble;
  const Column tracks(node, name, count);
  for (size_t i = 0; i < count; ++i) ensemble.nodes[i].holds_for_nan = tracks[i] != 0;
  return ensemble;
}

/// Finds nodes by the ids of their tree and their own. The first that a tree lists is its root.
class Ids {
 public:
  Ids(const Column& trees, const Column& nodes, int32_t count) : nodes_(nodes), order_(count) {
    std::iota(order_.begin(), order_.end(), 0);
    const auto ids_of = [&](int32_t i) { return std::pair(trees[i], nodes[i]); };
    if (!std::ranges::is_sorted(order_, {}, ids_of)) std::ranges::sort(order_, {}, ids_of);
    if (const auto twice = std::ranges::adjacent_find(order_, {}, ids_of); twice != order_.end())
      throw Error(str("tree ", trees[*twice], " has two nodes with the id ", nodes[*twice]));
    for (auto first = order_.begin(); first != order_.end();) {
      const auto end =
          std::find_if(first, order_.end(), [&](int32_t i) { return trees[i] != trees[*first]; });
      trees_.emplace(trees[*first], std::span(first, end));
      roots.push_back(*std::min_element(first, end));
      first = end;
    }
    std::ranges::sort(roots);
  }

  int32_t find(int64_t tree, int64_t id) const {
    const auto found = trees_.find(tree);
    const std::span own = found != trees_.end() ? found->second : std::span<const int32_t>();
    // Mostly the ids of a tree count from 0.
    if (id >= 0 && id < std::ssize(own) && nodes_[own[id]] == id) return own[id];
    const auto place = std::ranges::lower_bound(own, id, {}, [&](int32_t i) { return nodes_[i]; });
    if (place != own.end() && nodes_[*place] == id) return *place;
    throw Error(str("tree ", tree, " has no node with the id ", id));
  }

  std::vector<int32_t> roots;

 private:
  const Column& nodes_;
  std::vector<int32_t> order_;
  std::unordered_map<int64_t, std::span<const int32_t>> trees_;
};

/// Gives each leaf its weights, side by side. Old converters list some for other nodes too.
void read_weights(const Node& node, const std::string& prefix, const Ids& ids, Ensemble& ensemble) {
  const std::vector<double> values = reals_or_tensor(node, prefix + "_weights");
  const Column trees(node, prefix + "_treeids", values.size()),
      nodes(node, prefix + "_nodeids", values.size());
  const Column targets(node, prefix + "_ids", values.size());
  std::vector<int32_t> owners(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    ++ensemble.nodes[owners[i] = ids.find(trees[i], nodes[i])].count;
  int32_t first = 0;
  for (Ensemble::Node& each : ensemble.nodes) {
    each.first = first;
    first += std::exchange(each.count, 0);
  }
  ensemble.weights.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    Ensemble::Node& owner = ensemble.nodes[owners[i]];
    ensemble.weights[owner.first + owner.count++] = {targets.below(ensemble.targets, i), values[i]};
  }
}

/// The sets follow each other in the order of their nodes, each ended by NaN.
void read_members(const Node& node, Ensemble& ensemble) {
  if (node.has("membership_values")) ensemble.members = tensor_values(node, "membership_values");
  const std::vector<double>& members = ensemble.members;
  auto next = members.begin();
  for (Ensemble::Node& each : ensemble.nodes) {
    if (each.test != Test::Member) continue;
    if (next == members.end()) throw Error("the attribute 'membership_values' has too few sets");
    const auto end =
        std::find_if(next, members.end(), [](double value) { return std::isnan(value); });
    each.first = static_cast<int32_t>(next - members.begin());
    each.count = static_cast<int32_t>(end - next);
    next = end == members.end() ? end : end + 1;
  }
}

}  // namespace

std::vector<double> reals_or_tensor(const Node& node, const std::string& name) {
  const std::span<const double> listed = node.items<double>(name);
  const std::string other = name + "_as_tensor";
  std::vector<double> values = node.has(other) ? tensor_values(node, other) : std::vector<double>();
  if (values.empty()) return {listed.begin(), listed.end()};
  if (!listed.empty())
    throw Error(str("it must have only one of the attributes '", name, "', '", other, "'"));
  return values;
}

Ensemble read_trees_by_id(const Node& node, const std::string& prefix, int64_t targets) {
  const std::vector<std::string>& modes = node.texts("nodes_modes");
  const size_t count = modes.size();
  const Column trees(node, "nodes_treeids", count), nodes(node, "nodes_nodeids", count);
  const Column features(node, "nodes_featureids", count);
  const Column yes(node, "nodes_truenodeids", count), no(node, "nodes_falsenodeids", count);
  const std::vector<double> thresholds = reals_or_tensor(node, "nodes_values");
  require_length("nodes_values", thresholds.size(), count);

  Ensemble ensemble = start_ensemble(node, count, targets);
  const Ids ids(trees, nodes, static_cast<int32_t>(count));
  ensemble.roots = ids.roots;
  for (size_t i = 0; i < count; ++i) {
    Ensemble::Node& each = ensemble.nodes[i];
    each.test = test_named(modes[i]);
    if (each.test == Test::Leaf) continue;
    each.feature = features.below(kMostFeatures, i);
    each.threshold = thresholds[i];
    each.yes = ids.find(trees[i], yes[i]);
    each.no = ids.find(trees[i], no[i]);
  }
  read_weights(node, prefix, ids, ensemble);
  return ensemble;
}

Ensemble read_trees_by_position(const Node& node, int64_t targets) {
  const std::vector<double> modes = tensor_values(node, "nodes_modes");
  const std::vector<double> thresholds = tensor_values(node, "nodes_splits");
  const std::vector<double> weights = tensor_values(node, "leaf_weights");
  const auto count = static_cast<int32_t>(modes.size()),
             leaves = static_cast<int32_t>(weights.size());
  require_length("nodes_splits", thresholds.size(), count);
  const Column features(node, "nodes_featureids", count),
      leaf_targets(node, "leaf_targetids", leaves);
  const Column yes(node, "nodes_truenodeids", count), yes_is_leaf(node, "nodes_trueleafs", count);
  const Column no(node, "nodes_falsenodeids", count), no_is_leaf(node, "nodes_falseleafs", count);

  Ensemble ensemble = start_ensemble(node, count, targets);
  for (int32_t i = 0; i < count; ++i) {
    if (!(modes[i] >= 0 && modes[i] < static_cast<int>(Test::Leaf)))
      throw Error(str("the attribute 'nodes_modes' has ", modes[i], ", which is no mode"));
    Ensemble::Node& each = ensemble.nodes[i];
    each.test = static_cast<Test>(modes[i]);
    each.feature = features.below(kMostFeatures, i);
    each.threshold = thresholds[i];
    each.yes = yes_is_leaf[i] != 0 ? count + yes.below(leaves, i) : yes.below(count, i);
    each.no = no_is_leaf[i] != 0 ? count + no.below(leaves, i) : no.below(count, i);
  }
  read_members(node, ensemble);
  for (int32_t i = 0; i < leaves; ++i) {
    ensemble.nodes.push_back({.first = i, .count = 1});
    ensemble.weights.push_back({leaf_targets.below(targets, i), weights[i]});
  }
  const size_t trees = node.integers("tree_roots").size();
  const Column roots(node, "tree_roots", trees);
  for (size_t i = 0; i < trees; ++i) ensemble.roots.push_back(roots.below(count, i));
  return ensemble;
}

}  // namespace supple::importer
