// TfIdfVectorizer, which counts the n-grams of a pool in rows of tokens.
//
// The pool becomes a trie. A token is looked up once, and each further level of the trie is one
// more lookup, of the pair of a shorter gram and the token that follows it.

#include <algorithm>
#include <map>

#include "nn/lookup.h"
#include "onnx/operators/classical/classical.h"

namespace supple::importer {
namespace {

/// The grams of one length that the pool has, or that start a longer one.
struct Level {
  std::map<int64_t, int64_t> positions;  ///< Of each key in the next two.
  /// A token, at the first level. Then the position of the rest of the gram times `Trie::radix`,
  /// plus that of its last token at the first level.
  std::vector<int64_t> keys;
  std::vector<int64_t> columns;  ///< Of the result, or its width for what is not counted.

  int64_t add(int64_t key, int64_t width) {
    const auto [entry, is_new] = positions.try_emplace(key, std::ssize(keys));
    if (is_new) {
      keys.push_back(key);
      columns.push_back(width);
    }
    return entry->second;
  }
};

struct Trie {
  std::vector<Level> levels;
  int64_t radix;
};

Trie make_trie(const Node& node, const Tensor& pool, int64_t width) {
  const std::vector<ops::Scalar> tokens =
      ops::constant_values(pool.var()).value_or(std::vector<ops::Scalar>());
  const int64_t least = node.integer("min_gram_length"), most = node.integer("max_gram_length");
  const std::vector<int64_t>& columns = node.integers("ngram_indexes");
  std::vector<int64_t> starts = node.integers("ngram_counts");
  if (least < 1 || least > most || most > std::ssize(starts))
    throw Error(str("it counts grams of ", least, " to ", most, " tokens, but 'ngram_counts' has ",
                    starts.size(), " lengths"));
  starts.push_back(std::ssize(tokens));
  if (starts.front() < 0 || !std::ranges::is_sorted(starts))
    throw Error("the attribute 'ngram_counts' must rise within the pool");

  Trie trie{std::vector<Level>(most), std::ssize(tokens) + 1};
  size_t gram = 0;
  for (int64_t length = 1; length <= most; ++length) {
    if ((starts[length] - starts[length - 1]) % length != 0)
      throw Error(str("the pool ends within a gram of ", length, " tokens"));
    for (int64_t start = starts[length - 1]; start < starts[length]; start += length, ++gram) {
      if (gram >= columns.size())
        throw Error("the attribute 'ngram_indexes' is shorter than the pool");
      if (length < least) continue;
      int64_t position = 0;
      for (int64_t i = 0; i < length; ++i) {
        const int64_t token = trie.levels[0].add(std::get<int64_t>(tokens[start + i]), width);
        position = i == 0 ? token : trie.levels[i].add(position * trie.radix + token, width);
      }
      trie.levels[length - 1].columns[position] = columns[gram];
    }
  }
  return trie;
}

/// [rows, columns]: each gram in a row of `x` combines its column's step with what that column has.
/// What is not counted takes a step of 0 in the first.
Tensor count_grams(const Tensor& x, Trie trie, const std::vector<float>& steps, BinaryOp by,
                   int64_t most_skips) {
  const int64_t width = std::ssize(steps);
  ir::Builder& builder = x.builder();
  const auto find = [&](const Tensor& keys, const Level& level) {
    const Tensor known = ops::table(builder, keys.dtype(), {std::ssize(level.keys)}, level.keys);
    return cast(position_among(keys, known, nn::Repeated::First), DType::U64);
  };
  Tensor counts = ops::full(builder, DType::F32, {x.dim(0), width}, 0.0);
  const auto count = [&](const Tensor& positions, Level& level) {
    level.columns.push_back(width);
    std::vector<float> own_steps;
    for (int64_t& column : level.columns) {
      own_steps.push_back(column < width ? steps[column] : 0);
      column %= width;
    }
    const auto at_positions = [&](DType type, const auto& values) {
      return take(ops::table(builder, type, {std::ssize(values)}, values), 0, positions);
    };
    counts = scatter(counts, {int64_t{0}, at_positions(DType::U64, level.columns)},
                     at_positions(DType::F32, own_steps), by);
  };
  const Tensor tokens = find(x, trie.levels[0]);
  count(tokens, trie.levels[0]);

  // Grams are [rows, distance between their tokens, first token]. Beyond a row's end, no token is
  // known.
  const Dim length = x.dim(1);
  const Tensor padded =
      pad(tokens, {0, 0}, {0, 1}, number(tokens, std::ssize(trie.levels[0].keys)));
  const Tensor distances = ops::iota(builder, min(length, most_skips + 1), 0, 2) + 1;
  Tensor grams = unsqueeze(tokens, {1});
  for (int64_t i = 1; i < std::ssize(trie.levels) && !trie.levels[i].keys.empty(); ++i) {
    const Tensor places = ops::iota(builder, length, 1, 2) + distances * number(distances, i);
    const Tensor last = take(padded, 1, min(places, number(places, length)));
    grams = find(grams * number(grams, trie.radix) + last, trie.levels[i]);
    count(grams, trie.levels[i]);
  }
  return counts;
}

Results import_tf_idf_vectorizer(const Node& node) {
  const Tensor x = feature_rows(node);
  const Tensor pool = listed(node, {"pool_strings", "pool_int64s"});
  const Tensor tokens = is_integer(x.dtype()) ? cast(x, DType::I64) : x;
  if (tokens.dtype() != pool.dtype())
    throw Error(str("its pool has ", pool.dtype(), ", but the input is ", x.dtype()));
  const std::vector<int64_t>& columns = node.integers("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) >= INT32_MAX)
    throw Error("the attribute 'ngram_indexes' must list columns of the result");
  const int64_t width = std::ranges::max(columns) + 1;
  const int64_t skips = std::clamp<int64_t>(node.integer("max_skip_count"), 0, INT32_MAX);
  const Trie trie = make_trie(node, pool, width);

  const std::string mode = node.option("mode", {"TF", "IDF", "TFIDF"});
  const std::vector<float> ones(width, 1);
  std::vector<float> weights = ones;
  if (const auto given = node.items<double>("weights"); !given.empty() && mode != "TF") {
    if (given.size() != columns.size())
      throw Error(str("it has ", given.size(), " weights for ", columns.size(), " grams"));
    for (size_t gram = 0; gram < given.size(); ++gram)
      weights[columns[gram]] = static_cast<float>(given[gram]);
  }
  const Tensor counts = mode == "IDF" ? count_grams(tokens, trie, ones, BinaryOp::Max, skips) *
                                            ops::table(node.builder(), DType::F32, {width}, weights)
                                      : count_grams(tokens, trie, weights, BinaryOp::Add, skips);
  return node.input(0).rank() == 1 ? squeeze(counts, {0}) : counts;
}

}  // namespace

Table ngram_operators() { return {{"TfIdfVectorizer", import_tf_idf_vectorizer}}; }

}  // namespace supple::importer
