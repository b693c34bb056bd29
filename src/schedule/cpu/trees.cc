// Ensembles of decision trees, without a branch on the data.
//
// Many rows go in groups, whose keys are first copied side by side. A small tree is *swept*: each
// of its nodes tests the whole group in a few vectors, and moves on the rows that stand there. A
// large one is *walked* by several rows at once, so that their loads overlap. A row that comes
// alone walks several trees at once instead, and the threads share the trees. Walkers are scalars:
// as the lanes of a vector they would need gathers, which took half as long again with AVX2.
//
// Every way adds a row's leaves in the order of the trees, so all give the same bits.

#include "ops/trees.h"

#include <algorithm>
#include <bit>

#include "schedule/cpu/cpu.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

using kernel::BinaryOp, kernel::Buffer, kernel::Variable;
using ops::let_position, ops::TreeTables;
using Field = TreeTables::Field;

/// Each keeps its node in a register.
constexpr int kWalkers = 8;
/// A group has this many rows, unless they would fill more than so many vectors.
constexpr int kGroupRows = 64, kMostVectors = 8;
/// Fewer rows than this are faster one by one.
constexpr int64_t kFewRows = 5;
/// Beyond its likely depth, a walk takes this many steps between two looks at whether it is over,
/// and passes over this many such rounds at once when it is.
constexpr int64_t kStepsPerRound = 2, kRoundsPerLeap = 16;
/// Roughly the cycles of a walker's step, and what it adds to compute a key.
constexpr int64_t kStepCycles = 2, kKeyCycles = 2;
/// A swept node takes a cycle for each vector, and this many besides.
constexpr int64_t kBranchCycles = 2;

/// A row in a tree.
struct Walker {
  Dim root;
  TreeTables::Keys keys;
};

/// Some rows, whose keys lie in scratch as [column, row] from `start` on.
struct Group {
  Span rows;
  Buffer keys;
  Dim start;
};

class TreeSchedule {
 public:
  explicit TreeSchedule(const Kernel& kernel)
      : kernel_(kernel),
        target_(kernel.options.target),
        use_(kernel.elements.use(kernel.stage.anchor)),
        tables_(use_),
        out_(kernel.sink.buffer),
        rows_(kernel.shape()[0]),
        trees_(count(TreeTables::Trees)),
        columns_(count(TreeTables::Columns)),
        nodes_per_tree_(count(TreeTables::Thresholds) / trees_),
        steps_(trees_ * static_cast<int64_t>(std::bit_width<uint64_t>(nodes_per_tree_))),
        copies_keys_(columns_ <= kKeyCycles * steps_),
        lanes_(target_.lanes(tables_.key_type())),
        group_(std::clamp(kMostVectors * lanes_, kWalkers, kGroupRows)) {}

  void write() const {
    kernel_.builder.when(ge(rows_, kFewRows), [&] { in_groups(); }, [&] { row_by_row(); });
  }

 private:
  int64_t count(TreeTables::Operand operand) const {
    return tables_.count(operand).constant().value_or(1);
  }
  int target_lanes() const { return vector_width(target_, kernel_.shape()[1]); }

  Dim field(Builder& builder, const Dim& tree, Field which) const {
    return let_position(builder, "field", tables_.field(tree, which));
  }

  /// Stores the leaves that `walkers` reach in `found`, from `first` on.
  void walk(Builder& builder, const std::vector<Walker>& walkers, const Dim& likely,
            const Dim& depth, const Buffer& found, const Dim& first) const {
    std::vector<Variable> nodes(walkers.size());
    for (Variable& node : nodes) node = builder.declare("node", kernel::index(0));
    const auto take_steps = [&](const Dim& count) {
      builder.loop("step", count, [&](const Dim&) {
        for (size_t i = 0; i < nodes.size(); ++i)
          builder.assign(nodes[i], tables_.next(walkers[i].root, read(nodes[i]), walkers[i].keys));
      });
    };
    const Variable goes_on = builder.declare("goes_on", kernel::condition(1));
    const auto round = [&] {
      Expr columns = tables_.column(walkers[0].root, read(nodes[0]));
      for (size_t i = 1; i < nodes.size(); ++i)
        columns = binary(BinaryOp::Or, columns, tables_.column(walkers[i].root, read(nodes[i])));
      builder.assign(goes_on, cast(columns, DType::Bool));
      builder.when(read(goes_on), [&] { take_steps(kStepsPerRound); });
    };
    take_steps(likely);
    const Dim rounds = let_size(builder, "rounds", ceil_div(depth - likely, kStepsPerRound));
    builder.loop("leap", ceil_div(rounds, kRoundsPerLeap), [&](const Dim& leap) {
      builder.when(read(goes_on), [&] {
        builder.loop("round", min(rounds - leap * kRoundsPerLeap, kRoundsPerLeap),
                     [&](const Dim&) { builder.when(read(goes_on), round); });
      });
    });
    for (int64_t i = 0; i < std::ssize(nodes); ++i)
      builder.store(found, first + i, cast(read(nodes[i]), DType::I32));
  }

  // Row by row.

  int trees_at_once() const { return static_cast<int>(std::min<int64_t>(trees_, kWalkers)); }

  /// Stores the leaf of `row` in each of some `trees`. The last tree walks in place of any beyond
  /// it.
  void walk_trees(Builder& builder, const Dim& row, const Span& trees, const Buffer& keys,
                  const Buffer& found) const {
    const auto key = [&](const Dim& column) {
      return copies_keys_ ? load(keys, column) : tables_.key(row, column);
    };
    builder.loop("part", ceil_div(trees.count, trees_at_once()), [&](const Dim& part) {
      const Dim first = trees.begin + part * trees_at_once();
      std::vector<Walker> walkers;
      Dim likely = 0, depth = 0;
      for (int i = 0; i < trees_at_once(); ++i) {
        const Dim tree = let_size(builder, "tree", min(first + i, trees_ - 1));
        walkers.push_back({field(builder, tree, Field::Root), key});
        likely = let_size(builder, "likely", max(likely, field(builder, tree, Field::LikelyDepth)));
        depth = let_size(builder, "depth", max(depth, field(builder, tree, Field::Depth)));
      }
      walk(builder, walkers, likely, depth, found, first);
    });
  }

  /// The same for all trees. A loop of threads nests only through a call.
  void walk_all_trees(const Dim& row, const Buffer& keys, const Buffer& found) const {
    Builder inner;
    const Dim tasks = task_count(inner, thread_count(inner), kStepCycles * steps_);
    if (tasks == Dim(1)) return walk_trees(kernel_.builder, row, {0, trees_}, keys, found);
    const Dim own_row = Dim::symbol("row");
    inner.parallel(tasks, [&](const Dim& task) {
      walk_trees(inner, own_row, share(inner, trees_, tasks, task, trees_at_once()), keys, found);
    });
    const ir::Function& function = kernel_.function;
    kernel::Function helper{function.name + "_walk",
                            {keys, found},
                            ops::joined(function.dims, {own_row}),
                            inner.finish()};
    for (const ir::Var& parameter : function.parameters)
      helper.buffers.push_back(kernel_.elements.memory_of(parameter));
    std::vector<kernel::Pointer> buffers;
    for (const Buffer& buffer : helper.buffers) buffers.push_back({buffer});
    kernel_.builder.call(std::make_shared<kernel::Function>(std::move(helper)), buffers,
                         ops::joined(function.dims, {row}));
  }

  void row_by_row() const {
    Builder& builder = kernel_.builder;
    const Dim threads = thread_count(builder);
    const Dim worthwhile =
        task_count(builder, threads, rows_ * (kStepCycles + kKeyCycles) * steps_);
    const Dim tasks =
        let_size(builder, "tasks", select(lt(rows_, threads), 1, min(rows_, worthwhile)), 1);
    builder.parallel(tasks, [&](const Dim& task) {
      const Buffer keys = builder.scratch("keys", tables_.key_type(), copies_keys_ ? columns_ : 0);
      const Buffer found = builder.scratch("found", DType::I32, trees_ + kWalkers);
      const Span own = share(builder, rows_, tasks, task);
      tables_.clear(builder, out_, own.begin, own.count, lanes_);
      builder.loop("row", own.count, [&](const Dim& number) {
        const Dim row = own.begin + number;
        builder.vector_loop(copies_keys_ ? columns_ : 0, lanes_, [&](const Dim& column) {
          builder.store(keys, column, tables_.key(row, column));
        });
        walk_all_trees(row, keys, found);
        builder.loop("tree", trees_, [&](const Dim& tree) {
          tables_.add_leaf(builder, out_, row, field(builder, tree, Field::Root),
                           field(builder, tree, Field::Target), load(found, tree), target_lanes());
        });
      });
    });
  }

  // In groups.

  Dim key_offset(const Group& group, const Dim& column, const Dim& row) const {
    return group.start + column * group_ + row;
  }

  TreeTables::Keys keys_of(const Group& group, const Dim& row) const {
    return [this, &group, row](const Dim& column) {
      return copies_keys_ ? load(group.keys, key_offset(group, column, row))
                          : tables_.key(group.rows.begin + min(row, group.rows.count - 1), column);
    };
  }

  /// Copies of the last row fill the group up to a whole number of walkers. A sweep also tests what
  /// lies beyond those, and nothing reads its results.
  void copy_keys(const Group& group) const {
    Builder& builder = kernel_.builder;
    builder.loop("part", ceil_div(group.rows.count, kWalkers), [&](const Dim& part) {
      builder.loop("column", columns_, [&](const Dim& column) {
        builder.lanes(kWalkers, [&](const Dim& lane) {
          const Dim row = part * kWalkers + lane;
          builder.store(group.keys, key_offset(group, column, row),
                        tables_.key(group.rows.begin + min(row, group.rows.count - 1), column));
        });
      });
    });
  }

  /// For a group of at most `width` rows.
  void sweep(const Group& group, int width, const Dim& root, const Span& branches,
             const Buffer& found) const {
    Builder& builder = kernel_.builder;
    const auto whole = [&] {
      const Variable node = builder.declare("node", kernel::constant(tables_.key_type(), 0), width);
      builder.loop("branch", branches.count, [&](const Dim& branch) {
        const Expr tested = cast(tables_.branch(branches.begin + branch), node->type);
        builder.lanes(width, [&](const Dim& row) {
          const Expr next = tables_.next(root, tested, keys_of(group, row));
          builder.assign(node, blend(binary(BinaryOp::Eq, read(node), tested), next, read(node)));
        });
      });
      builder.lanes(
          width, [&](const Dim& row) { builder.store(found, row, cast(read(node), DType::I32)); });
    };
    builder.when(
        width > 2 * lanes_ ? le(group.rows.count, width / 2) : Dim(0),
        [&] { sweep(group, width / 2, root, branches, found); }, whole);
  }

  void walk_rows(const Group& group, const Dim& root, const Dim& likely, const Dim& depth,
                 const Buffer& found) const {
    kernel_.builder.loop("part", ceil_div(group.rows.count, kWalkers), [&](const Dim& part) {
      std::vector<Walker> walkers(kWalkers);
      for (int i = 0; i < kWalkers; ++i) walkers[i] = {root, keys_of(group, part * kWalkers + i)};
      walk(kernel_.builder, walkers, likely, depth, found, part * kWalkers);
    });
  }

  void add_tree(const Group& group, const Dim& tree, const Buffer& found) const {
    Builder& builder = kernel_.builder;
    const auto own = [&](Field which) { return field(builder, tree, which); };
    const Dim root = own(Field::Root), likely = own(Field::LikelyDepth),
              branches = own(Field::BranchCount);
    const Dim sweep_cycles = branches * (ceil_div(group.rows.count, lanes_) + kBranchCycles);
    builder.when(
        copies_keys_
            ? both(gt(branches, 0),
                   le(sweep_cycles, kStepCycles * round_up(group.rows.count, kWalkers) * likely))
            : Dim(0),
        [&] { sweep(group, group_, root, {own(Field::FirstBranch), branches}, found); },
        [&] { walk_rows(group, root, likely, own(Field::Depth), found); });
    const Dim target = own(Field::Target);
    builder.loop("row", group.rows.count, [&](const Dim& row) {
      tables_.add_leaf(builder, out_, group.rows.begin + row, root, target, load(found, row),
                       target_lanes());
    });
  }

  /// The keys of a block of rows stay in the second-level cache. Each chunk of the trees meets all
  /// its groups while it is in the first.
  void in_groups() const {
    Builder& builder = kernel_.builder;
    const int64_t group_keys = columns_ * group_, key_bytes = size_of(tables_.key_type());
    const int64_t groups = std::max<int64_t>(target_.l2_bytes / 4 / (group_keys * key_bytes), 1);
    const int64_t chunk =
        std::max<int64_t>(target_.l1_bytes / 2 / (nodes_per_tree_ * 2 * key_bytes), 1);
    // Groups are cut short only to give each thread some rows.
    const Dim threads = thread_count(builder);
    const Dim most = min(ceil_div(rows_, kWalkers), threads * max(rows_ / (threads * group_), 1));
    const Dim tasks =
        let_size(builder, "tasks", min(most, task_count(builder, threads, rows_ * steps_)), 1);
    builder.parallel(tasks, [&](const Dim& task) {
      const Buffer keys =
          builder.scratch("keys", tables_.key_type(),
                          copies_keys_ ? min(ceil_div(rows_, group_), groups) * group_keys : 0);
      const Buffer found = builder.scratch("found", DType::I32, group_);
      for_each_block(
          builder, share(builder, rows_, tasks, task, kWalkers), groups * group_, group_,
          [&](const Span& block) {
            const auto for_each_group = [&](const std::function<void(const Group&)>& body) {
              builder.loop("group", ceil_div(block.count, group_), [&](const Dim& number) {
                const Dim count =
                    builder.let("count", kernel::index(min(block.count - number * group_, group_)),
                                {1, group_});
                body({{block.begin + number * group_, count}, keys, number * group_keys});
              });
            };
            tables_.clear(builder, out_, block.begin, block.count, lanes_);
            if (copies_keys_) for_each_group([&](const Group& group) { copy_keys(group); });
            for_each_block(builder, {0, trees_}, chunk, 1, [&](const Span& trees) {
              for_each_group([&](const Group& group) {
                builder.loop("tree", trees.count,
                             [&](const Dim& tree) { add_tree(group, trees.begin + tree, found); });
              });
            });
          });
    });
  }

  const Kernel& kernel_;
  const target::Target& target_;
  const ops::Use use_;
  const TreeTables tables_;
  const Buffer out_;
  const Dim rows_;
  const int64_t trees_, columns_, nodes_per_tree_;
  const int64_t steps_;  ///< Roughly, of one row through all trees.
  /// Otherwise a row tests too few of the columns, and computes each key where it needs it.
  const bool copies_keys_;
  const int lanes_, group_;
};

}  // namespace

void write_trees(const Kernel& kernel) { TreeSchedule(kernel).write(); }

}  // namespace supple::schedule::cpu
