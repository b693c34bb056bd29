#include "kernel/builder.h"

#include <dmlc/logging.h>

#include <utility>

namespace supple::kernel {

void Builder::loop(std::string name, const Dim& extent, const IndexScope& body) {
  if (extent.range().max <= 0) return;
  if (extent.constant() == 1) return body(0);
  const Dim symbol = Dim::index(std::move(name), extent);
  add({For{symbol, extent, collect([&] { body(symbol); })}});
}

void Builder::loops(const Shape& extents, const std::function<void(const Shape&)>& body) {
  Shape indices;
  const Scope nest = [&] {
    const size_t axis = indices.size();
    if (axis == extents.size()) return body(indices);
    loop(str("i", axis), extents[axis], [&](const Dim& i) {
      indices.push_back(i);
      nest();
      indices.pop_back();
    });
  };
  nest();
}

void Builder::lanes(int width, const Dim& active, const IndexScope& body) {
  CHECK_GE(width, 1);
  if (active.range().max <= 0) return;
  const Dim symbol = Dim::symbol("lane", {0, width - 1});
  add({Lanes{symbol, width, active, collect([&] { body(symbol); })}});
}

void Builder::vector_loop(const Dim& extent, int width, const IndexScope& body) {
  const auto vector = [&](const Dim& step, const Dim& active) {
    lanes(width, active, [&](const Dim& lane) { body(step * width + lane); });
  };
  const Dim whole = extent / width;
  loop("v", whole, [&](const Dim& step) { vector(step, width); });
  vector(whole, extent % width);
}

void Builder::parallel(const Dim& extent, const IndexScope& body) {
  const Dim symbol = Dim::index("task", extent);
  Body task = collect([&] { body(extent.constant() == 1 ? Dim(0) : symbol); });
  add({Parallel{symbol, extent, std::exchange(scratch_, {}), std::move(task)}});
}

Buffer Builder::scratch(std::string name, DType type, const Dim& elements) {
  scratch_.push_back({make_buffer(std::move(name), type, Space::Scratch), elements});
  return scratch_.back().buffer;
}

void Builder::when(const Dim& condition, const Scope& yes, const Scope& no) {
  when(kernel::condition(condition), yes, no);
}

void Builder::when(const Expr& condition, const Scope& yes, const Scope& no) {
  CHECK_EQ(condition.type(), DType::Bool);
  if (const auto* known = condition.as<Const>()) {
    const Scope& taken = std::get<int64_t>(known->value) ? yes : no;
    if (taken) taken();
    return;
  }
  add({If{condition, collect(yes), collect(no)}});
}

Dim Builder::let(std::string name, const Dim& value) {
  return let(std::move(name), index(value), value.range());
}

Dim Builder::let(std::string name, const Expr& value, shape::Range range) {
  CHECK_EQ(value.type(), DType::I64);
  if (const auto* known = value.as<Const>()) return std::get<int64_t>(known->value);
  if (const auto* named = value.as<Index>(); named && named->value.is_symbol()) {
    const shape::Range own = named->value.range();
    if (own.min >= range.min && own.max <= range.max) return named->value;
  }
  Dim symbol = Dim::symbol(std::move(name), range);
  add({Let{symbol, value}});
  return symbol;
}

Variable Builder::declare(std::string name, const Expr& value, int lanes) {
  auto variable =
      std::make_shared<const VariableNode>(VariableNode{std::move(name), value.type(), lanes});
  add({Declare{variable, value}});
  return variable;
}

void Builder::assign(const Variable& variable, const Expr& value) {
  CHECK_EQ(variable->type, value.type()) << "in an assignment to " << variable->name;
  add({Assign{variable, value}});
}

void Builder::store(const Buffer& buffer, const Dim& index, const Expr& value) {
  CHECK_EQ(buffer->type, value.type()) << "in a store to " << buffer->name;
  add({Store{buffer, index, value}});
}

void Builder::call(std::shared_ptr<const Function> callee, std::vector<Pointer> buffers,
                   Shape scalars) {
  CHECK_EQ(buffers.size(), callee->buffers.size()) << "in a call of " << callee->name;
  CHECK_EQ(scalars.size(), callee->scalars.size()) << "in a call of " << callee->name;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const DType given = buffers[i].buffer->type;
    const DType taken = callee->buffers[i]->type;
    // A helper may see words as the narrow numbers that they hold, and those as words.
    CHECK(given == taken || (size_of(given) < 4 && taken == DType::I32) ||
          (is_integer(given) && size_of(taken) < size_of(given)))
        << given << " for " << taken << " in a call of " << callee->name;
  }
  add({Call{std::move(callee), std::move(buffers), std::move(scalars)}});
}

void Builder::add(Stmt stmt) { body_.push_back(std::move(stmt)); }

Body Builder::finish() {
  CHECK(scratch_.empty()) << "scratch outside a parallel loop";
  return std::exchange(body_, {});
}

Body Builder::collect(const Scope& scope) {
  Body outer = std::exchange(body_, {});
  if (scope) scope();
  return std::exchange(body_, std::move(outer));
}

}  // namespace supple::kernel
