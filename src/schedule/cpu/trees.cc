// Ensembles of decision trees, without a branch on the data.
//
// Many rows go in groups, whose keys are first copied side by side. A small tree is *swept*: each
// of its nodes tests the whole group in a few vectors, and moves on the rows that stand there. A
// large one is *walked* by several rows at once, so that their loads overlap. Few rows take the
// trees as the lanes of a vector, and share them among the threads.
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

int64_t knob(const char* name, int64_t usual) {
  const char* v = getenv(name);
  return v ? atoi(v) : usual;
}

/// Rows that walk a tree together. Each keeps its node in a register.
#define kWalkers knob("WALKERS", 8)
/// Vectors of rows in a group.
#define kVectors knob("VECTORS", 4)
/// Fewer rows than this leave too many walkers idle.
#define kFewRows knob("FEW", 3)
/// Beyond its likely depth, a walk takes this many steps between two looks at whether it is over,
/// and passes over this many such rounds at once when it is.
constexpr int64_t kStepsPerRound = 2, kRoundsPerLeap = 16;
/// Roughly the cycles of one row's step in a group, and among lanes of trees; and of one key.
constexpr int64_t kWalkCycles = 2, kLaneCycles = 4, kKeyCycles = 2;

int64_t constant_count(const TreeTables& tables, TreeTables::Operand operand) {
  return std::max<int64_t>(tables.count(operand).constant().value_or(1), 1);
}

class TreeSchedule {
 public:
  explicit TreeSchedule(const Kernel& kernel)
      : kernel_(kernel),
        target_(kernel.options.target),
        use_(kernel.elements.use(kernel.stage.anchor)),
        tables_(use_),
        out_(kernel.sink.buffer),
        rows_(kernel.shape()[0]),
        trees_(constant_count(tables_, TreeTables::Trees)),
        columns_(constant_count(tables_, TreeTables::Columns)),
        nodes_per_tree_(constant_count(tables_, TreeTables::Thresholds) / trees_),
        steps_(trees_ * std::bit_width(static_cast<uint64_t>(nodes_per_tree_))),
        lanes_(target_.lanes(tables_.key_type())),
        group_(std::max<int>(kVectors * lanes_, kWalkers)) {}

  void write() const {
    const bool keys_pay = kKeyCycles * columns_ + kWalkCycles * steps_ <= kLaneCycles * steps_;
    kernel_.builder.when(
        keys_pay ? ge(rows_, kFewRows) : Dim(0), [&] { over_rows(); }, [&] { over_trees(); });
  }

 private:
  /// Has `step` taken `depth` times, or at least `likely` times and until nothing `is_moving`.
  static void descend(Builder& builder, const Dim& likely, const Dim& depth,
                      const Builder::Scope& step, const std::function<Expr()>& is_moving) {
    builder.loop("step", likely, [&](const Dim&) { step(); });
    const Dim rounds = let_size(builder, "rounds", ceil_div(depth - likely, kStepsPerRound));
    const Variable moves = builder.declare("moves", kernel::condition(1));
    builder.loop("leap", ceil_div(rounds, kRoundsPerLeap), [&](const Dim& leap) {
      builder.when(read(moves), [&] {
        builder.loop("round", min(rounds - leap * kRoundsPerLeap, kRoundsPerLeap), [&](const Dim&) {
          builder.when(read(moves), [&] {
            builder.assign(moves, is_moving());
            builder.when(read(moves), [&] {
              builder.loop("step", kStepsPerRound, [&](const Dim&) { step(); });
            });
          });
        });
      });
    });
  }

  static Expr is_nonzero(const Expr& x) { return cast(x, DType::Bool); }

  Dim field(Builder& builder, const Dim& tree, Field which) const {
    return let_position(builder, "field", tables_.field(tree, which));
  }

  int target_lanes() const { return vector_width(target_, kernel_.shape()[1]); }

  // Lanes of trees.

  /// Writes the leaf of `row` in each of some `trees` to `found`.
  void find_leaves(Builder& builder, const Dim& row, const Span& trees, const Buffer& found,
                   int width) const {
    builder.loop("vector", ceil_div(trees.count, width), [&](const Dim& vector) {
      const Dim first = trees.begin + vector * width;
      const Expr zero = kernel::constant(DType::I32, 0);
      const auto declare = [&](const char* name) { return builder.declare(name, zero, width); };
      const auto in_lanes = [&](const Builder::IndexScope& body) { builder.lanes(width, body); };
      const Variable root = declare("root"), depth = declare("depth"), likely = declare("likely");
      const Variable node = declare("node"), column = declare("column");
      in_lanes([&](const Dim& lane) {
        const Dim tree = min(first + lane, trees_ - 1);
        builder.assign(root, tables_.field(tree, Field::Root));
        builder.assign(depth, tables_.field(tree, Field::Depth));
        builder.assign(likely, tables_.field(tree, Field::LikelyDepth));
      });
      const auto most = [&](const Variable& each) { return across_lanes(BinaryOp::Max, each); };
      const auto keys = [&](const Dim& own) { return tables_.key(row, own); };
      descend(
          builder, let_position(builder, "likely", most(likely)),
          let_position(builder, "depth", most(depth)),
          [&] {
            in_lanes([&](const Dim&) {
              builder.assign(
                  node, tables_.next(let_position(builder, "root", read(root)), read(node), keys));
            });
          },
          [&] {
            in_lanes([&](const Dim&) {
              builder.assign(column, cast(tables_.column(let_position(builder, "root", read(root)),
                                                         read(node)),
                                          DType::I32));
            });
            return is_nonzero(most(column));
          });
      in_lanes([&](const Dim& lane) { builder.store(found, first + lane, read(node)); });
    });
  }

  /// The same for all trees, as a helper, since a loop of threads nests only through a call.
  void find_all_leaves(Builder& builder, const Dim& row, const Buffer& found, int width) const {
    Builder inner;
    const Dim own_row = Dim::symbol("row");
    const Dim tasks = task_count(inner, thread_count(inner), kLaneCycles * steps_);
    if (tasks == Dim(1)) return find_leaves(builder, row, {0, trees_}, found, width);
    inner.parallel(tasks, [&](const Dim& task) {
      find_leaves(inner, own_row, share(inner, trees_, tasks, task, width), found, width);
    });
    kernel::Function helper{kernel_.function.name + "_leaves",
                            {found},
                            ops::joined(kernel_.function.dims, {own_row}),
                            inner.finish()};
    for (const ir::Var& parameter : kernel_.function.parameters)
      helper.buffers.push_back(kernel_.elements.memory_of(parameter));
    std::vector<kernel::Pointer> buffers;
    for (const Buffer& buffer : helper.buffers) buffers.push_back({buffer});
    builder.call(std::make_shared<kernel::Function>(std::move(helper)), buffers,
                 ops::joined(kernel_.function.dims, {row}));
  }

  void over_trees() const {
    Builder& builder = kernel_.builder;
    const int width = static_cast<int>(
        std::min<uint64_t>(std::bit_ceil<uint64_t>(trees_), knob("TW", 2) * lanes_));
    const Dim threads = thread_count(builder);
    const Dim tasks =
        let_size(builder, "tasks",
                 select(lt(rows_, threads), 1,
                        min(rows_, task_count(builder, threads, rows_ * kLaneCycles * steps_))),
                 1);
    builder.parallel(tasks, [&](const Dim& task) {
      const Buffer found = builder.scratch("found", DType::I32, round_up(Dim(trees_), width));
      const Span own = share(builder, rows_, tasks, task);
      tables_.clear(builder, out_, own.begin, own.count, lanes_);
      builder.loop("row", own.count, [&](const Dim& row) {
        find_all_leaves(builder, own.begin + row, found, width);
        builder.loop("tree", trees_, [&](const Dim& tree) {
          tables_.add_leaf(builder, out_, own.begin + row, field(builder, tree, Field::Root),
                           field(builder, tree, Field::Target), load(found, tree), target_lanes());
        });
      });
    });
  }

  // Groups of rows.

  /// Some rows, whose keys lie in scratch as [column, row] from `start` on.
  struct Group {
    Span rows;
    Buffer keys;
    Dim start;
  };

  Dim key_offset(const Group& group, const Dim& column, const Dim& row) const {
    return group.start + column * group_ + row;
  }

  /// Copies of the last row fill the group up to a whole number of walkers.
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

  void sweep(const Group& group, const Dim& tree, const Dim& root, const Dim& branches,
             const Buffer& found) const {
    Builder& builder = kernel_.builder;
    const DType type = knob("NARROW", 0) == 1   ? DType::U16
                       : knob("NARROW", 0) == 2 ? DType::U8
                                                : tables_.key_type();
    const Dim first = field(builder, tree, Field::FirstBranch);
    const Variable node = builder.declare("node", kernel::constant(type, 0), group_);
    builder.loop("branch", branches, [&](const Dim& branch) {
      const Expr tested = tables_.branch(first + branch);
      builder.lanes(group_, [&](const Dim& row) {
        const Expr next = tables_.next(root, cast(tested, type), [&](const Dim& column) {
          return load(group.keys, key_offset(group, column, row));
        });
        builder.assign(
            node, blend(binary(BinaryOp::Eq, read(node), cast(tested, type)), next, read(node)));
      });
    });
    builder.lanes(group_,
                  [&](const Dim& row) { builder.store(found, row, cast(read(node), DType::I32)); });
  }

  void walk(const Group& group, const Dim& tree, const Dim& root, const Buffer& found) const {
    Builder& builder = kernel_.builder;
    const Dim likely = field(builder, tree, Field::LikelyDepth);
    const Dim depth = field(builder, tree, Field::Depth);
    builder.loop("part", ceil_div(group.rows.count, kWalkers), [&](const Dim& part) {
      std::vector<Variable> nodes;
      for (int i = 0; i < kWalkers; ++i) nodes.push_back(builder.declare("node", kernel::index(0)));
      const auto step = [&] {
        for (int i = 0; i < kWalkers; ++i) {
          builder.assign(nodes[i], tables_.next(root, read(nodes[i]), [&](const Dim& column) {
            return load(group.keys, key_offset(group, column, part * kWalkers + i));
          }));
        }
      };
      descend(builder, likely, depth, step, [&] {
        Expr any = tables_.column(root, read(nodes[0]));
        for (int i = 1; i < kWalkers; ++i)
          any = binary(BinaryOp::Or, any, tables_.column(root, read(nodes[i])));
        return is_nonzero(any);
      });
      for (int i = 0; i < kWalkers; ++i)
        builder.store(found, part * kWalkers + i, cast(read(nodes[i]), DType::I32));
    });
  }

  void add_tree(const Group& group, const Dim& tree, const Buffer& found) const {
    Builder& builder = kernel_.builder;
    const Dim root = field(builder, tree, Field::Root);
    const Dim branches = field(builder, tree, Field::BranchCount);
    const Dim walk_cycles = kWalkCycles * round_up(group.rows.count, kWalkers) *
                            field(builder, tree, Field::LikelyDepth);
    builder.when(
        both(gt(branches, 0), le(branches * knob("SWEEP", 6), walk_cycles)),
        [&] { sweep(group, tree, root, branches, found); },
        [&] { walk(group, tree, root, found); });
    const Dim target = field(builder, tree, Field::Target);
    const auto add = [&](const Dim& row) {
      tables_.add_leaf(builder, out_, group.rows.begin + row, root, target, load(found, row),
                       target_lanes());
    };
    if (kernel_.shape()[1] == Dim(1) && knob("VADD", 1))
      return builder.vector_loop(group.rows.count, lanes_, add);
    builder.loop("row", group.rows.count, add);
  }

  /// A block of rows, whose keys stay in the second-level cache, meets the trees in chunks.
  void over_rows() const {
    Builder& builder = kernel_.builder;
    const int64_t group_keys = columns_ * group_;
    const int64_t key_bytes = size_of(tables_.key_type());
    const int64_t groups =
        std::max<int64_t>(target_.l2_bytes * knob("KEYS", 4) / 16 / (group_keys * key_bytes), 1);
    const int64_t chunk =
        std::max<int64_t>(knob("CHUNK", 64) * 1024 / (nodes_per_tree_ * 2 * key_bytes + 1), 1);
    const Dim tasks = let_size(
        builder, "tasks",
        min(ceil_div(rows_, group_), task_count(builder, thread_count(builder), rows_ * steps_)),
        1);
    builder.parallel(tasks, [&](const Dim& task) {
      const Buffer keys = builder.scratch("keys", tables_.key_type(),
                                          min(ceil_div(rows_, group_), groups) * group_keys);
      const Buffer found = builder.scratch("found", DType::I32, group_);
      for_each_block(
          builder, share(builder, rows_, tasks, task, group_), groups * group_, group_,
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
            for_each_group([&](const Group& group) { copy_keys(group); });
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
  const int lanes_, group_;
};

}  // namespace

void write_trees(const Kernel& kernel) { TreeSchedule(kernel).write(); }

}  // namespace supple::schedule::cpu
