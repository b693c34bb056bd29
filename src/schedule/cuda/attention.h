#pragma once

#include <functional>
#include <optional>

#include "schedule/attention_rows.h"
#include "schedule/cuda/split.h"
#include "schedule/cuda/sums.h"
#include "schedule/cuda/team.h"

/// What the host's part of an attention shares with its blocks.
namespace supple::schedule::cuda::attention {

inline constexpr int kThreads = 128;

struct Plan {
  Plan(const Grid& grid, const AttentionRows& all, int rows);

  const AttentionRows& all;
  ir::Var anchor, scores;
  std::optional<ir::Softmax> softmax;
  Dim first_key, end_key;
  Arithmetic of_scores, of_values;
  int rows, columns;  ///< Of a block's results.
  bool is_resident;   ///< Whether its queries stay in shared memory.
  int depth, keys;    ///< Of a tile of keys.
  bool looks_up;      ///< Whether a gather lies between the scores and the weights.
  Split split;
  /// What the parts of a split leave: a tile of sums, and two numbers for each of its rows.
  kernel::Buffer sums, largest, totals;
};

/// Which tile of the result a block has, and which part of that tile's keys.
struct Position {
  Shape group;
  Dim first_row, first_column;
  Dim tile, part;
};

/// A thread's share of each tile of scores: a few vectors of one row.
class OwnScores {
 public:
  OwnScores(ThreadBlock& block, const Plan& plan, const Position& position);

  /// Visits their positions in the tile, in lanes.
  void for_each(const Builder::IndexScope& body) const;
  /// The same for the tile at `first` of a row of `length` keys. Only the last tile can reach past
  /// the end. There `key` is the last one and `is_real` is false, so that no branch is needed.
  void for_each_key(
      const Dim& first, const Dim& length,
      const std::function<void(const Dim& j, const Dim& key, const Dim& is_real)>& body) const;

  const Team team;    ///< The threads that share the row.
  const Dim row;      ///< In the tile.
  const Shape index;  ///< Of that row in the result. Threads beyond the last row repeat it.

 private:
  void for_vector(const Dim& number, const Builder::IndexScope& body) const;

  Builder& builder_;
  int keys_, members_;
  bool unrolls_;
};

inline Expr number(double value) { return kernel::constant(DType::F32, value); }

void write_block(const Kernel& kernel, ThreadBlock& block, const Plan& plan,
                 const Position& position);

}  // namespace supple::schedule::cuda::attention
