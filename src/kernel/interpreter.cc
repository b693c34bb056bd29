// The lanes of a `Lanes` statement run in lockstep: each statement is evaluated in all active
// lanes before it takes effect in any.

#include "kernel/interpreter.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "kernel/arithmetic.h"
#include "kernel/free_symbols.h"
#include "kernel/scalar.h"

namespace supple::kernel {
namespace {

/// Fills scratch memory, so that reading it before writing it gives NaN and not a plausible zero.
constexpr std::byte kUninitialized{0xff};

/// One activation of a function.
class Frame {
 public:
  Frame(Trace& trace, FreeSymbols& free, int threads)
      : trace_(trace), free_(free), threads_(threads) {}

  void call(const Function& function, std::span<const std::span<std::byte>> buffers,
            std::span<const int64_t> scalars) {
    CHECK_EQ(buffers.size(), function.buffers.size()) << "in a call of " << function.name;
    CHECK_EQ(scalars.size(), function.scalars.size()) << "in a call of " << function.name;
    for (size_t i = 0; i < buffers.size(); ++i) memory_[function.buffers[i].get()] = {buffers[i]};
    for (size_t i = 0; i < scalars.size(); ++i) symbols_[function.scalars[i]] = {scalars[i]};
    run(function.body);
  }

 private:
  /// A helper may index backwards from the pointer that it is given.
  struct Memory {
    std::span<std::byte> bytes;
    int64_t origin = 0;  ///< In bytes.
  };

  /// What is known of the current statement while `symbol` keeps its value.
  struct Memo {
    Dim symbol;
    std::unordered_map<const ExprNode*, Scalar> values;
  };

  template <typename T>
  const T& in_lane(const std::vector<T>& values) const {
    return values[values.size() == 1 ? 0 : lane_];
  }

  int64_t value_of(const Dim& dim) const {
    return shape::evaluate(dim, [&](const Dim& symbol) {
      const auto found = symbols_.find(symbol);
      CHECK(found != symbols_.end()) << "symbol " << symbol << " is not bound";
      return in_lane(found->second);
    });
  }

  const Memory& memory_of(const Buffer& buffer) const {
    const auto found = memory_.find(buffer.get());
    CHECK(found != memory_.end()) << "buffer " << buffer->name << " is not bound";
    return found->second;
  }

  std::byte* address(const Buffer& buffer, const Dim& index) const {
    const Memory& memory = memory_of(buffer);
    const int64_t size = size_of(buffer->type);
    const int64_t offset = memory.origin + value_of(index) * size;
    CHECK(offset >= 0 && offset + size <= std::ssize(memory.bytes))
        << "element " << offset / size << " is outside " << buffer->name << ", which has "
        << std::ssize(memory.bytes) / size;
    return memory.bytes.data() + offset;
  }

  std::vector<Scalar>& contents(const Variable& variable) {
    const auto found = variables_.find(variable.get());
    CHECK(found != variables_.end()) << "variable " << variable->name << " is not declared";
    return found->second;
  }

  void check_width(const Variable& variable) const {
    CHECK(variable->lanes == 1 || variable->lanes == width_)
        << variable->name << " has " << variable->lanes << " lanes, and is used in " << width_;
  }

  // Expressions, in the current lane.

  Scalar evaluate(const Expr& expr) {
    size_t level = memos_.size() - 1;
    while (level > 0 && !free_.uses(expr, memos_[level].symbol)) --level;
    const auto found = memos_[level].values.find(expr.get());
    if (found != memos_[level].values.end()) return found->second;
    const Scalar value =
        std::visit([&](const auto& node) { return compute(node, expr.type()); }, expr.get()->kind);
    memos_[level].values.emplace(expr.get(), value);
    return value;
  }

  int64_t integer(const Expr& expr) { return std::get<int64_t>(evaluate(expr)); }

  template <typename Compute>
  Scalar with_symbol(const Dim& symbol, int64_t value, const Compute& body) {
    CHECK(symbols_.try_emplace(symbol, 1, value).second) << symbol << " is bound twice";
    memos_.push_back({symbol});
    const Scalar result = body();
    memos_.pop_back();
    symbols_.erase(symbol);
    return result;
  }

  static Scalar compute(const Const& node, DType /*type*/) { return node.value; }
  Scalar compute(const Index& node, DType type) { return convert(value_of(node.value), type); }
  Scalar compute(const Threads& /*node*/, DType /*type*/) const { return threads_; }
  Scalar compute(const Unary& node, DType type) { return apply(node.op, type, evaluate(node.x)); }

  Scalar compute(const Load& node, DType type) {
    return read_scalar(type, address(node.buffer, node.index));
  }

  Scalar compute(const Read& node, DType /*type*/) {
    check_width(node.variable);
    return in_lane(contents(node.variable));
  }

  Scalar compute(const Binary& node, DType /*type*/) {
    const Scalar a = evaluate(node.a);
    return apply(node.op, node.a.type(), a, evaluate(node.b));
  }

  Scalar compute(const MulAdd& node, DType type) {
    const Scalar a = evaluate(node.a);
    const Scalar b = evaluate(node.b);
    return apply_mul_add(type, a, b, evaluate(node.c));
  }

  Scalar compute(const Dot& node, DType type) {
    const int64_t a = std::get<int64_t>(evaluate(node.a));
    const int64_t b = std::get<int64_t>(evaluate(node.b));
    if (node.part == DType::BF16) {
      const auto part = [](int64_t word, int i) {
        return std::bit_cast<float>(static_cast<uint32_t>(word >> (16 * i)) << 16);
      };
      const auto total = static_cast<float>(std::get<double>(evaluate(node.c)));
      return std::fma(part(a, 0), part(b, 0), std::fma(part(a, 1), part(b, 1), total));
    }
    int64_t total = std::get<int64_t>(evaluate(node.c));
    const int64_t parts = size_of(type) / size_of(node.part);
    const DType right = size_of(node.b.type()) == parts ? DType::I8 : DType::I16;
    const auto term = [&](int64_t i) {
      return std::get<int64_t>(convert(a >> (i * 8 * size_of(node.part)), node.part)) *
             std::get<int64_t>(convert(b >> (i * 8 * size_of(right)), right));
    };
    if (node.part == DType::U4) {
      const auto half = [&](int64_t i) {
        return ((total >> (16 * i)) + term(2 * i) + term(2 * i + 1)) & 0xffff;
      };
      return convert(half(0) | half(1) << 16, type);
    }
    for (int64_t i = 0; i < parts; ++i) total += term(i);
    return convert(total, type);
  }

  Scalar compute(const Select& node, DType /*type*/) {
    const bool chosen = integer(node.condition) != 0;
    if (!node.lazy) evaluate(chosen ? node.no : node.yes);
    return evaluate(chosen ? node.yes : node.no);
  }

  Scalar compute(const Cast& node, DType type) {
    return convert(evaluate(node.x), node.x.type(), type);
  }

  Scalar compute(const Bitcast& node, DType type) {
    std::array<std::byte, sizeof(int64_t)> bytes{};
    write_scalar(node.x.type(), bytes.data(), evaluate(node.x));
    return read_scalar(type, bytes.data());
  }

  Scalar compute(const Bind& node, DType /*type*/) {
    return with_symbol(node.symbol, integer(node.value), [&] { return evaluate(node.body); });
  }

  Scalar compute(const Reduce& node, DType type) {
    const auto* product = node.body.as<Binary>();
    const bool fused = node.op == BinaryOp::Add && product && product->op == BinaryOp::Mul;
    Scalar total = identity(node.op, type).as<Const>()->value;
    for (int64_t i = 0, extent = value_of(node.extent); i < extent; ++i) {
      total = with_symbol(node.symbol, i, [&] {
        if (!fused) return apply(node.op, type, total, evaluate(node.body));
        const Scalar a = evaluate(product->a);
        return apply_mul_add(type, a, evaluate(product->b), total);
      });
    }
    return total;
  }

  /// Combines the lower half with the upper half until one lane is left, as vector code does.
  Scalar compute(const AcrossLanes& node, DType type) {
    std::vector<Scalar> lanes = contents(node.variable);
    lanes.resize(std::bit_ceil(lanes.size()), identity(node.op, type).as<Const>()->value);
    for (size_t half = lanes.size() / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i) lanes[i] = apply(node.op, type, lanes[i], lanes[i + half]);
    }
    return lanes[0];
  }

  Scalar compute(const Shuffle& node, DType /*type*/) {
    check_width(node.a);
    std::vector<Scalar> picked;
    picked.reserve(node.order.size());
    const int width = node.a->lanes;
    for (const int lane : node.order)
      picked.push_back(contents(lane < width ? node.a : node.b)[lane % width]);
    return in_lane(picked);
  }

  Scalar compute(const Fail& node, DType type) {
    Failure failure{node.check};
    for (const Expr& value : node.values) failure.values.push_back(integer(value));
    if (!trace_.failure) trace_.failure = std::move(failure);
    return convert(0, type);
  }

  // Statements, in all active lanes.

  std::vector<Scalar> in_each_lane(const Expr& expr) {
    std::vector<Scalar> values;
    for (lane_ = 0; lane_ < active_; ++lane_) {
      memos_.assign(1, {});
      values.push_back(evaluate(expr));
    }
    lane_ = 0;
    return values;
  }

  static Scalar uniform(const std::vector<Scalar>& values, std::string_view what) {
    for (const Scalar& value : values) {
      const bool is_nan =
          std::holds_alternative<double>(value) && std::isnan(std::get<double>(value));
      CHECK(value == values[0] || is_nan) << what << " differs between lanes";
    }
    return values[0];
  }

  void run(const Body& body) {
    for (const Stmt& stmt : body) {
      if (returned_) return;
      std::visit([&](const auto& node) { execute(node); }, stmt.kind);
    }
    for (const Stmt& stmt : body) {
      if (const auto* let = std::get_if<Let>(&stmt.kind)) symbols_.erase(let->symbol);
    }
  }

  void execute(const For& loop) {
    for (int64_t i = 0, extent = value_of(loop.extent); i < extent && !returned_; ++i) {
      symbols_[loop.symbol] = {i};
      run(loop.body);
    }
    symbols_.erase(loop.symbol);
  }

  void execute(const Lanes& lanes) {
    CHECK(!in_lanes_) << "lanes do not nest";
    const int64_t active = std::min<int64_t>(value_of(lanes.active), lanes.width);
    if (active <= 0) return;
    std::vector<int64_t>& numbers = symbols_[lanes.symbol];
    for (int64_t lane = 0; lane < active; ++lane) numbers.push_back(lane);
    in_lanes_ = true;
    width_ = lanes.width;
    active_ = active;
    run(lanes.body);
    in_lanes_ = false;
    width_ = active_ = 1;
    symbols_.erase(lanes.symbol);
  }

  void execute(const Parallel& loop) {
    CHECK(!in_lanes_ && !in_parallel_) << "a parallel loop cannot be nested";
    auto outer_variables = std::exchange(variables_, {});
    in_parallel_ = true;
    std::vector<std::vector<std::byte>> scratch;
    for (const auto& [buffer, elements] : loop.scratch) {
      scratch.emplace_back(std::max<int64_t>(value_of(elements), 0) * size_of(buffer->type));
      memory_[buffer.get()] = {scratch.back()};
    }
    for (int64_t i = 0, extent = value_of(loop.extent); i < extent; ++i) {
      for (std::vector<std::byte>& bytes : scratch) std::ranges::fill(bytes, kUninitialized);
      symbols_[loop.symbol] = {i};
      run(loop.body);
    }
    for (const Scratch& entry : loop.scratch) memory_.erase(entry.buffer.get());
    symbols_.erase(loop.symbol);
    in_parallel_ = false;
    variables_ = std::move(outer_variables);
  }

  void execute(const If& branch) {
    const Scalar taken = uniform(in_each_lane(branch.condition), "the condition of an if");
    run(std::get<int64_t>(taken) != 0 ? branch.yes : branch.no);
  }

  void execute(const Let& let) {
    std::vector<int64_t> values;
    for (const Scalar& value : in_each_lane(let.value)) values.push_back(std::get<int64_t>(value));
    symbols_[let.symbol] = std::move(values);
  }

  void execute(const Declare& declare) {
    const Variable& variable = declare.variable;
    std::vector<Scalar> values = in_each_lane(declare.value);
    if (in_lanes_) check_width(variable);
    const Scalar first = variable->lanes == 1 ? uniform(values, variable->name) : values[0];
    values.resize(variable->lanes, first);
    variables_[variable.get()] = std::move(values);
  }

  void execute(const Assign& assign) {
    const std::vector<Scalar> values = in_each_lane(assign.value);
    std::vector<Scalar>& lanes = contents(assign.variable);
    if (!in_lanes_ || lanes.size() == 1) {
      std::ranges::fill(lanes, uniform(values, assign.variable->name));
      return;
    }
    check_width(assign.variable);
    std::ranges::copy(values, lanes.begin());
  }

  void execute(const Store& store) {
    const std::vector<Scalar> values = in_each_lane(store.value);
    for (lane_ = 0; lane_ < active_; ++lane_) {
      write_scalar(store.buffer->type, address(store.buffer, store.index), values[lane_]);
    }
    lane_ = 0;
  }

  void execute(const Prefetch& /*prefetch*/) {}
  void execute(const Evaluate& statement) { in_each_lane(statement.value); }

  void execute(const Return& /*statement*/) {
    CHECK(!in_lanes_ && !in_parallel_) << "a return inside lanes or a parallel loop";
    returned_ = true;
  }

  void execute(const Gpu& /*statement*/) { LOG(FATAL) << "a GPU's kernels are not interpreted"; }

  void execute(const Call& call) {
    CHECK(!in_lanes_) << "a call inside lanes";
    const Function& callee = *call.callee;
    Frame frame(trace_, free_, threads_);
    for (size_t i = 0; i < call.buffers.size(); ++i) {
      const Memory& memory = memory_of(call.buffers[i].buffer);
      frame.memory_[callee.buffers.at(i).get()] = {
          memory.bytes,
          memory.origin + value_of(call.buffers[i].offset) * size_of(call.buffers[i].buffer->type)};
    }
    for (size_t i = 0; i < call.scalars.size(); ++i) {
      frame.symbols_[callee.scalars.at(i)] = {value_of(call.scalars[i])};
    }
    ++trace_.calls[callee.name];
    frame.run(callee.body);
  }

  Trace& trace_;
  FreeSymbols& free_;
  int64_t threads_;

  std::unordered_map<const BufferNode*, Memory> memory_;
  /// Symbols and variables hold one value, or one for each lane.
  std::unordered_map<Dim, std::vector<int64_t>> symbols_;
  std::unordered_map<const VariableNode*, std::vector<Scalar>> variables_;
  std::vector<Memo> memos_;

  int64_t width_ = 1;
  int64_t active_ = 1;
  int64_t lane_ = 0;
  bool in_lanes_ = false;
  bool in_parallel_ = false;
  bool returned_ = false;
};

}  // namespace

Trace interpret(const Function& function, std::span<const std::span<std::byte>> buffers,
                std::span<const int64_t> scalars, int threads) {
  Trace trace;
  FreeSymbols free;
  Frame(trace, free, threads).call(function, buffers, scalars);
  return trace;
}

}  // namespace supple::kernel
