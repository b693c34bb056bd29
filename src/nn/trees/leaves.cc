#include "nn/trees/leaves.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "nn/trees/traversal.h"

namespace supple::nn {
namespace {

/// A leaf gets a whole row of weights while that takes at most so many times those that it has.
constexpr int64_t kMostFilling = 16;

Tensor floats(ir::Builder& builder, DType type, const Shape& shape,
              const std::vector<double>& values) {
  if (type == DType::F64) return ops::table(builder, type, shape, values);
  return ops::table(builder, type, shape, std::vector<float>(values.begin(), values.end()));
}

/// Calls `visit` with the number of a tree and each of its leaves, tree after tree.
void for_each_leaf(const Ensemble& ensemble, const auto& visit) {
  Traversal traversal(ensemble);
  for (size_t tree = 0; tree < ensemble.roots.size(); ++tree) {
    traversal.visit(ensemble.roots[tree], [&](int32_t position) {
      if (const Ensemble::Node& node = ensemble.nodes[position]; node.test == Ensemble::Test::Leaf)
        visit(tree, node);
    });
  }
}

}  // namespace

Leaves::Leaves(const Ensemble& ensemble, DType type, BinaryOp by)
    : ensemble_(ensemble), type_(type), by_(by) {
  if (ensemble.targets == 1) return;
  targets_.assign(ensemble.roots.size(), -1);
  for_each_leaf(ensemble, [&](size_t tree, const Ensemble::Node& leaf) {
    for (const Ensemble::Weight& weight : ensemble.weights_of(leaf)) {
      const int32_t earlier = std::exchange(targets_[tree], weight.target);
      has_tables_ |= earlier >= 0 && earlier != weight.target;
    }
  });
  std::ranges::replace(targets_, -1, 0);
}

double Leaves::identity() const {
  if (by_ == BinaryOp::Add) return 0;
  return by_ == BinaryOp::Min ? HUGE_VAL : -HUGE_VAL;
}

double Leaves::combined(double total, double weight) const {
  if (by_ == BinaryOp::Add) return total + weight;
  return by_ == BinaryOp::Min ? std::min(total, weight) : std::max(total, weight);
}

int64_t Leaves::content_of(const Ensemble::Node& leaf) {
  if (!has_tables_) {
    double total = identity();
    for (const Ensemble::Weight& weight : ensemble_.weights_of(leaf))
      total = combined(total, weight.value);
    return type_ == DType::F64 ? std::bit_cast<int64_t>(total)
                               : std::bit_cast<int32_t>(static_cast<float>(total));
  }
  std::string bytes;
  for (const auto& [target, value] : ensemble_.weights_of(leaf)) {
    bytes.append(reinterpret_cast<const char*>(&target), sizeof target);
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  const auto [entry, is_new] = numbers_.try_emplace(std::move(bytes), distinct_.size());
  if (is_new) distinct_.push_back(&leaf);
  return entry->second;
}

std::vector<Tensor> Leaves::tables(ir::Builder& builder) const {
  if (!has_tables_) return {};
  std::vector<double> values;
  std::vector<int32_t> targets, starts = {0};
  for (const Ensemble::Node* leaf : distinct_) {
    for (const auto& [target, value] : ensemble_.weights_of(*leaf)) {
      targets.push_back(target);
      values.push_back(value);
    }
    starts.push_back(static_cast<int32_t>(values.size()));
  }
  const int64_t leaves = std::ssize(distinct_), count = std::ssize(values);
  if (leaves * ensemble_.targets > kMostFilling * count) {
    return {floats(builder, type_, {count}, values),
            ops::table(builder, DType::I32, {count}, targets),
            ops::table(builder, DType::I32, {leaves + 1}, starts)};
  }
  std::vector<double> rows(leaves * ensemble_.targets, identity());
  for (int64_t leaf = 0; leaf < leaves; ++leaf) {
    for (int32_t i = starts[leaf]; i < starts[leaf + 1]; ++i) {
      double& total = rows[leaf * ensemble_.targets + targets[i]];
      total = combined(total, values[i]);
    }
  }
  return {floats(builder, type_, {leaves, ensemble_.targets}, rows)};
}

/// Mostly the answer is known: a target has no weight at all, or one in every leaf of some tree.
Tensor has_weight(const Tensor& x, const Ensemble& ensemble) {
  struct Coverage {
    int64_t first_leaf = -1, last_leaf = -1;  ///< Of the latest run of leaves that all have one.
    bool is_sure = false;
  };
  std::vector<Coverage> targets(ensemble.targets);
  int64_t leaves = 0, start = 0;
  size_t current = 0;
  const Ensemble::Node* latest = nullptr;
  const auto end_tree = [&] {
    for (const Ensemble::Weight& weight : ensemble.weights_of(*latest))
      targets[weight.target].is_sure |= targets[weight.target].first_leaf <= start;
    start = leaves;
  };
  for_each_leaf(ensemble, [&](size_t tree, const Ensemble::Node& leaf) {
    if (std::exchange(current, tree) != tree) end_tree();
    for (const Ensemble::Weight& weight : ensemble.weights_of(leaf)) {
      Coverage& own = targets[weight.target];
      if (own.last_leaf < 0 || own.last_leaf < leaves - 1) own.first_leaf = leaves;
      own.last_leaf = leaves;
    }
    latest = &leaf;
    ++leaves;
  });
  if (latest != nullptr) end_tree();

  if (std::ranges::all_of(
          targets, [](const Coverage& each) { return each.is_sure || each.last_leaf < 0; })) {
    std::vector<uint8_t> known;
    for (const Coverage& each : targets) known.push_back(each.is_sure ? 1 : 0);
    return ops::table(x.builder(), DType::Bool, {1, ensemble.targets}, known);
  }
  Ensemble marked = ensemble;
  for (Ensemble::Weight& weight : marked.weights) weight.value = 1;
  return combine_leaves(x, marked, BinaryOp::Max) > 0;
}

}  // namespace supple::nn
