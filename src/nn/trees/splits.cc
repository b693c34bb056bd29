#include "nn/trees/splits.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <tuple>

namespace supple::nn {
namespace {

using Test = Ensemble::Test;

/// A longer chain becomes several sets, so nodes that many chains share cost no square.
constexpr size_t kLongestChain = 256;

bool tests_equality(const Ensemble::Node& node) {
  return node.test == Test::Equal || node.test == Test::NotEqual || node.test == Test::Member;
}

int64_t lowest_key(DType type) { return type == DType::F64 ? INT64_MIN : INT32_MIN; }

/// The key of the largest float of `type` that is not above `value`, which is no NaN.
int64_t key_below(double value, DType type) {
  const auto narrow = static_cast<float>(value);
  const int64_t size = type == DType::F64 ? std::bit_cast<int64_t>(std::abs(value))
                                          : std::bit_cast<int32_t>(std::abs(narrow));
  return (value < 0 ? -size : size) - (type == DType::F32 && narrow > value ? 1 : 0);
}

int64_t key_above(double value, DType type) { return -key_below(-value, type); }

}  // namespace

Splitter::Splitter(const Ensemble& ensemble, DType type, Leaves& leaves)
    : ensemble_(ensemble),
      type_(type),
      leaves_(leaves),
      copies_(ensemble),
      splitting_(ensemble),
      links_(ensemble.nodes.size()) {
  if (std::ranges::any_of(ensemble.nodes, tests_equality)) originals_.resize(ensemble.nodes.size());
}

void Splitter::find_copies(int32_t root) {
  std::map<std::tuple<int64_t, int32_t, int32_t, int32_t, Test, bool>, int32_t> seen;
  copies_.visit(root, [&](int32_t position) {
    const Ensemble::Node& node = ensemble_.nodes[position];
    const int64_t constant =
        node.test == Test::Member ? position : std::bit_cast<int64_t>(node.threshold);
    const auto key = node.test == Test::Leaf
                         ? std::tuple(leaves_.content_of(node), 0, 0, 0, node.test, false)
                         : std::tuple(constant, originals_[node.yes], originals_[node.no],
                                      node.feature, node.test, node.holds_for_nan);
    originals_[position] = seen.try_emplace(key, position).first->second;
  });
}

Splitter::Set Splitter::set_at(int32_t position) const {
  const Ensemble::Node& first = ensemble_.nodes[position];
  Set set{{first.threshold}, first.holds_for_nan, original(first.no)};
  if (first.test == Test::Member) {
    const auto start = ensemble_.members.begin() + first.first;
    set.members.assign(start, start + first.count);
  }
  while (first.test == Test::Equal && set.members.size() < kLongestChain) {
    const Ensemble::Node& next = ensemble_.nodes[set.no];
    if (next.test != Test::Equal || next.feature != first.feature ||
        original(next.yes) != original(first.yes))
      break;
    set.members.push_back(next.threshold);
    set.holds_for_nan |= next.holds_for_nan;
    set.no = original(next.no);
  }
  return set;
}

SplitTree::Link Splitter::add(int32_t code, int64_t threshold, Link low, Link high) {
  if (low == high) return low;
  const int32_t depth = 1 + std::max(tree_.depth_of(low), tree_.depth_of(high));
  tree_.splits.push_back({code, low, high, depth, threshold});
  return static_cast<Link>(tree_.splits.size()) - 1;
}

SplitTree::Link Splitter::add_comparison(const Ensemble::Node& node, Link yes, Link no) {
  const int32_t code = 2 * node.feature;
  const Link missing = node.holds_for_nan ? yes : no;
  if (std::isnan(node.threshold)) return add(code, lowest_key(type_), missing, no);
  const bool equal_is_below = node.test == Test::LessEqual || node.test == Test::Greater;
  const int64_t cut =
      equal_is_below ? key_below(node.threshold, type_) : key_above(node.threshold, type_) - 1;
  const bool holds_below = node.test == Test::LessEqual || node.test == Test::Less;
  const auto [below, above] = holds_below ? std::pair(yes, no) : std::pair(no, yes);
  return missing == below ? add(code, cut, below, above) : add(code + 1, -cut - 1, above, below);
}

/// Goes to `even` if a key is above an even number of the `cuts`, which rise.
SplitTree::Link Splitter::add_search(int32_t code, std::span<const int64_t> cuts, Link even,
                                     Link odd) {
  if (cuts.empty()) return even;
  const size_t middle = cuts.size() / 2;
  const Link low = add_search(code, cuts.first(middle), even, odd);
  if (middle % 2 == 0) std::swap(even, odd);
  return add(code, cuts[middle], low, add_search(code, cuts.subspan(middle + 1), even, odd));
}

SplitTree::Link Splitter::add_set(const Ensemble::Node& node, const Set& set, Link yes, Link no) {
  const auto [inside, outside] =
      node.test == Test::NotEqual ? std::pair(no, yes) : std::pair(yes, no);
  std::vector<int64_t> keys;
  for (const double member : set.members) {
    if (!std::isnan(member) && key_below(member, type_) == key_above(member, type_))
      keys.push_back(key_below(member, type_));
  }
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
  const bool has_nan = set.holds_for_nan && node.test != Test::NotEqual;
  std::vector<int64_t> cuts(has_nan ? 1 : 0, lowest_key(type_));
  for (const int64_t key : keys) cuts.insert(cuts.end(), {key - 1, key});
  return has_nan ? add_search(2 * node.feature, cuts, inside, outside)
                 : add_search(2 * node.feature, cuts, outside, inside);
}

const SplitTree& Splitter::split(int32_t root) {
  if (!originals_.empty()) find_copies(root);
  tree_.splits.clear();
  tree_.leaves.clear();
  const auto children = [&](int32_t position) {
    const Ensemble::Node& node = ensemble_.nodes[position];
    return std::pair(original(node.yes),
                     node.test == Test::Equal ? set_at(position).no : original(node.no));
  };
  splitting_.visit(root, children, [&](int32_t position) {
    const Ensemble::Node& node = ensemble_.nodes[position];
    if (node.test == Test::Leaf) {
      links_[position] = ~static_cast<Link>(tree_.leaves.size());
      tree_.leaves.push_back(leaves_.content_of(node));
      return;
    }
    const auto [yes, no] = children(position);
    links_[position] = tests_equality(node)
                           ? add_set(node, set_at(position), links_[yes], links_[no])
                           : add_comparison(node, links_[yes], links_[no]);
  });
  tree_.root = links_[root];
  return tree_;
}

}  // namespace supple::nn
