#include "kernel/gpu.h"

#include <algorithm>
#include <unordered_set>

#include "kernel/overloaded.h"

namespace supple::kernel::gpu {
namespace {

/// Collects what a body uses and what it binds, in a fixed order.
class Uses {
 public:
  explicit Uses(const Body& body) {
    visit(body, [&](const Stmt& stmt) {
      if (const Expr root = evaluated_by(stmt)) visit(root, [&](const Expr& expr) { add(expr); });
      std::visit(Overloaded{[&](const For& n) { bind(n.symbol, n.extent); },
                            [&](const Lanes& n) { bind(n.symbol, n.active); },
                            [&](const Let& n) { bind(n.symbol, 0); },
                            [&](const Store& n) { add(Pointer{n.buffer, n.index}); },
                            [&](const Gpu& n) { add(*n.step); }, [](const auto& /*other*/) {}},
                 stmt.kind);
    });
  }

  std::vector<Buffer> buffers;  ///< All but those in shared memory.
  Shape dims;                   ///< With all their parts.
  std::unordered_set<Dim> bound;

 private:
  void bind(const Dim& symbol, const Dim& extent) {
    bound.insert(symbol);
    add(extent);
  }

  void add(const Dim& dim) {
    if (dim.constant() || !seen_.insert(dim).second) return;
    dims.push_back(dim);
    for (const Dim& operand : dim.operands()) add(operand);
  }

  void add(const Pointer& pointer) {
    const Buffer& buffer = pointer.buffer;
    if (buffer->space == Space::Global && std::ranges::find(buffers, buffer) == buffers.end()) {
      buffers.push_back(buffer);
    }
    add(pointer.offset);
  }

  void add(const Expr& expr) {
    if (const auto* node = expr.as<Index>()) add(node->value);
    if (const auto* node = expr.as<Load>()) add(Pointer{node->buffer, node->index});
    if (const auto* node = expr.as<Bind>()) bind(node->symbol, 0);
    if (const auto* node = expr.as<Reduce>()) bind(node->symbol, node->extent);
  }

  void add(const Step& step) {
    std::visit(Overloaded{[&](const Raise& n) {
                            add(n.element);
                            add(n.value);
                          },
                          [&](const Arrive& n) {
                            add(n.counter);
                            add(n.count);
                          },
                          [&](const Copy& n) {
                            add(n.to);
                            add(n.from);
                            add(n.is_real);
                          },
                          [&](const LoadMatrices& n) { add(n.row); }, [](const auto& /*other*/) {}},
               step.kind);
  }

  std::unordered_set<Dim> seen_;
};

}  // namespace

void find_arguments(Launch& launch) {
  Uses uses(launch.entry.body);
  uses.bound.insert({launch.block, launch.thread});
  const auto is_known = [&](const Dim& dim) {
    return std::ranges::none_of(symbols(dim), [&](const Dim& s) { return uses.bound.contains(s); });
  };
  launch.entry.buffers = uses.buffers;
  for (const Dim& dim : uses.dims) {
    if (dim.is_symbol() && is_known(dim)) launch.entry.scalars.push_back(dim);
    if (dim.kind() != shape::Kind::FloorDiv && dim.kind() != shape::Kind::Mod) continue;
    const Dim& divisor = dim.operands()[1];
    if (!divisor.constant() && divisor.range().min >= 0 && is_known(divisor) &&
        std::ranges::find(launch.divisors, divisor) == launch.divisors.end()) {
      launch.divisors.push_back(divisor);
    }
  }
}

}  // namespace supple::kernel::gpu
