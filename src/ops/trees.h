#pragma once

#include "ops/definition.h"

/// The operator `trees`, which combines the leaves that each row reaches in an ensemble of trees.
///
/// All tests have one form. A float has a *key*, the integer of its width that orders as it does,
/// and NaN has the lowest. A *column* is the key of a feature or of its negative, so NaN may go
/// either way. A node goes on to its child, or to the node after that if its column is above its
/// threshold. Column 0 always has the lowest key. A leaf tests that, and is its own child, so a
/// walk needs no branch and may take more steps than it must.
namespace supple::ops {

/// The operands, and the steps of the computation, for the schedules to arrange.
class TreeTables {
 public:
  enum Operand : uint8_t {
    Rows,     ///< Floats [rows, features].
    Columns,  ///< i32 [columns]: twice the feature, plus 1 for its negative.
    /// Keys [nodes]. A leaf has the bits of its weight, or with `Weights` its number.
    Thresholds,
    Links,     ///< Integers [nodes, 2]: the column, and the child counted from the tree's root.
    Branches,  ///< Of that type: the nodes of each small tree that are no leaves, parents first.
    Trees,     ///< i32 [trees, kFields].
    /// If trees feed several targets: floats [leaves, targets], or else those that are not left
    /// out, as a vector with the next two.
    Weights,
    Targets,  ///< i32: that of each weight.
    Starts,   ///< i32 [leaves + 1]: where the weights of each leaf start.
  };
  enum Field : uint8_t {
    Root,
    Depth,
    LikelyDepth,  ///< Rows seldom go deeper, so from here on a walk asks whether it is over.
    FirstBranch,
    BranchCount,  ///< 0 for a tree that can only be walked.
    Target,       ///< Without `Weights`, the one that the tree feeds.
  };
  static constexpr int64_t kFields = Target + 1;
  static constexpr int64_t kMostNodes = int64_t{1} << 29;

  /// The key of a column, given as a symbol.
  using Keys = std::function<Expr(const Dim& column)>;

  explicit TreeTables(const Use& use) : use_(use), attributes_(kTrees.decode(use.attributes)) {}

  const Dim& count(Operand operand) const { return use_.shape(operand)[0]; }
  DType key_type() const { return use_.operands[Thresholds].dtype; }
  bool has_weights() const { return use_.operands.size() > Weights; }

  /// All below take and give nodes that are counted from `root`.
  Expr field(const Dim& tree, Field which) const {
    return use_.read(Trees, {tree, int64_t{which}});
  }
  Expr branch(const Dim& position) const { return use_.read(Branches, {position}); }
  Expr key(const Dim& row, const Dim& column) const;
  Expr column(const Dim& root, const Expr& node) const;
  /// Where a row with these `keys` goes from `node`, in the type of `node`.
  Expr next(const Dim& root, const Expr& node, const Keys& keys) const;

  /// Starts `count` rows of the result.
  void clear(kernel::Builder& builder, const kernel::Buffer& out, const Dim& first_row,
             const Dim& count, int width) const;
  /// Combines a row of the result with the leaf `node`, `width` targets at a time.
  void add_leaf(kernel::Builder& builder, const kernel::Buffer& out, const Dim& row,
                const Dim& root, const Dim& target, const Expr& node, int width) const;

 private:
  const Use& use_;
  TreesAttributes attributes_;
};

/// Names a position in one of the tables.
Dim let_position(kernel::Builder& builder, std::string name, const Expr& value);

}  // namespace supple::ops
