// Lays the trees of an ensemble out in the tables of ops/trees.h.

#include <algorithm>
#include <bit>
#include <ranges>
#include <unordered_map>

#include "nn/trees/splits.h"
#include "ops/trees.h"

namespace supple::nn {
namespace {

using ops::TreeTables;

/// No processor sweeps a larger tree faster than it walks it.
constexpr size_t kMostBranches = 255;
/// Rows are taken to stop within this many levels below the depth of a balanced tree. A tree that
/// exceeds that depth by at most twice as many is simply walked to its end.
constexpr int32_t kImbalance = 2;

template <typename Narrow, typename T>
Tensor table_as(ir::Builder& builder, DType type, const Shape& shape,
                const std::vector<T>& elements) {
  return ops::table(builder, type, shape, std::vector<Narrow>(elements.begin(), elements.end()));
}

class Layout {
 public:
  explicit Layout(size_t nodes) {
    thresholds_.reserve(nodes);
    links_.reserve(2 * nodes);
  }

  /// The root comes first, and then the two children of each split, parents before children.
  void add(const SplitTree& tree, int32_t target) {
    const auto root = static_cast<int32_t>(thresholds_.size());
    const auto first_branch = static_cast<int32_t>(branches_.size());
    const auto count = static_cast<int32_t>(tree.splits.size());
    if (root + 2 * int64_t{count} >= TreeTables::kMostNodes)
      throw Error(str("its trees have more than ", TreeTables::kMostNodes, " nodes"));
    const auto add_node = [&](SplitTree::Link link) {
      const int32_t own = static_cast<int32_t>(thresholds_.size()) - root;
      if (link < 0) return add_entry(tree.leaves[~link], 0, own);
      const SplitTree::Split& split = tree.splits[link];
      add_entry(split.threshold, column_for(split.code), 2 * (count - link) - 1);
      if (tree.splits.size() <= kMostBranches) branches_.push_back(own);
    };
    add_node(tree.root);
    for (const SplitTree::Split& split : tree.splits | std::views::reverse) {
      add_node(split.low);
      add_node(split.high);
    }
    const int32_t depth = tree.depth_of(tree.root);
    const int32_t balanced = std::bit_width(tree.splits.size());
    const int32_t likely = depth <= balanced + 2 * kImbalance ? depth : balanced + kImbalance;
    trees_.insert(trees_.end(), {root, depth, likely, first_branch,
                                 static_cast<int32_t>(branches_.size()) - first_branch, target});
  }

  int64_t features() const { return std::ranges::max(codes_) / 2 + 1; }

  std::vector<Tensor> operands(const Tensor& x) const {
    ir::Builder& builder = x.builder();
    const int64_t nodes = std::ssize(thresholds_);
    const bool is_narrow = std::ranges::max(links_) < UINT16_MAX;
    const auto positions = [&](const Shape& shape, const std::vector<int32_t>& all) {
      return is_narrow ? table_as<uint16_t>(builder, DType::U16, shape, all)
                       : ops::table(builder, DType::I32, shape, all);
    };
    return {x,
            ops::table(builder, DType::I32, {std::ssize(codes_)}, codes_),
            x.dtype() == DType::F64 ? ops::table(builder, DType::I64, {nodes}, thresholds_)
                                    : table_as<int32_t>(builder, DType::I32, {nodes}, thresholds_),
            positions({nodes, 2}, links_),
            positions({std::ssize(branches_)}, branches_),
            ops::table(builder, DType::I32,
                       {std::ssize(trees_) / TreeTables::kFields, TreeTables::kFields}, trees_)};
  }

 private:
  void add_entry(int64_t threshold, int32_t column, int32_t child) {
    thresholds_.push_back(threshold);
    links_.push_back(column);
    links_.push_back(child);
  }

  int32_t column_for(int32_t code) {
    const auto [entry, is_new] = columns_.try_emplace(code, codes_.size());
    if (is_new) codes_.push_back(code);
    return entry->second;
  }

  std::unordered_map<int32_t, int32_t> columns_;
  std::vector<int32_t> codes_ = {0};
  std::vector<int64_t> thresholds_;
  std::vector<int32_t> links_, branches_, trees_;
};

}  // namespace

Tensor combine_leaves(const Tensor& x, const Ensemble& ensemble, BinaryOp by) {
  if (ensemble.roots.empty()) throw Error("it has no trees");
  Leaves leaves(ensemble, x.dtype(), by);
  Splitter splitter(ensemble, x.dtype(), leaves);
  Layout layout(ensemble.nodes.size());
  for (size_t tree = 0; tree < ensemble.roots.size(); ++tree)
    layout.add(splitter.split(ensemble.roots[tree]), leaves.target_of(tree));
  x.builder().require(ge(x.dim(1), layout.features()),
                      message("the trees read ", Dim(layout.features()),
                              " features, but the input has shape ", x.shape()));
  std::vector<Tensor> operands = layout.operands(x);
  std::ranges::copy(leaves.tables(x.builder()), std::back_inserter(operands));
  return make(ops::kTrees, operands, {by, ensemble.targets});
}

}  // namespace supple::nn
