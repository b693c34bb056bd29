#include "schedule/cuda/tile.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>
#include "kernel/free_symbols.h"

namespace supple::schedule::cuda {
namespace {

/// `element` as `type`, without conversions that only widen it and narrow it again.
Expr stored_as(const Expr& element, DType type) {
  const auto* widened = element.as<kernel::Cast>();
  const bool was_stored = widened && widened->x.type() == type;
  if (!was_stored) return cast(element, type);
  const auto* narrowed = widened->x.as<kernel::Cast>();
  return narrowed ? stored_as(narrowed->x, type) : widened->x;
}

/// A copy, and the positions that a gather must look up for it first.
struct PlainCopy {
  gpu::Copy copy;
  std::vector<kernel::Let> lookups;
};

/// What gives `element` for each `lane` of a vector where `is_real`, and else zeros, if a copy can.
std::optional<PlainCopy> as_copy(const Expr& element, const Dim& lane, DType type,
                                 const Dim& is_real) {
  if (const auto* select = element.as<kernel::Select>()) {
    const auto* condition = select->condition.as<kernel::Index>();
    const auto* otherwise = select->no.as<kernel::Const>();
    const Expr zero = kernel::constant(element.type(), 0);
    if (!condition || depends_on(condition->value, lane) || !otherwise ||
        otherwise->value != zero.as<kernel::Const>()->value) {
      return std::nullopt;
    }
    return as_copy(select->yes, lane, type, both(is_real, condition->value));
  }
  const Expr stored = stored_as(element, type);
  if (const auto* bind = (element.as<kernel::Bind>() ? element : stored).as<kernel::Bind>()) {
    if (kernel::FreeSymbols().uses(bind->value, lane)) return std::nullopt;
    // Two vectors may share the node, but each has a position of its own.
    const Dim own = Dim::symbol("at", bind->symbol.range());
    auto found = as_copy(substitute(bind->body, {{bind->symbol, own}}), lane, type, is_real);
    const Expr position = select(kernel::condition(is_real), bind->value, kernel::index(0));
    if (found) found->lookups.insert(found->lookups.begin(), {own, position});
    return found;
  }
  const auto* load = stored.as<kernel::Load>();
  if (!load || coefficient(load->index, lane) != Dim(1) ||
      !exact_quotient(load->index - lane, vector_of(type))) {
    return std::nullopt;
  }
  return PlainCopy{{.from = {load->buffer, load->index - lane}, .is_real = is_real}};
}

/// Part of an operand on its way into a tile, as numbered vectors. Neighbours lie side by side.
class Fetch {
 public:
  Fetch(ThreadBlock& block, const Tile& tile, const Operand& operand, Dim first, Dim k,
        Dim is_wanted)
      : width(vector_of(tile.buffer->type)),
        vectors(tile.outer * tile.depth / width),
        block_(block),
        tile_(tile),
        operand_(operand),
        first_(std::move(first)),
        k_(std::move(k)),
        is_wanted_(std::move(is_wanted)),
        is_whole_(exact_quotient(tile.along_depth ? operand.depth : operand.outer, width)) {}

  /// This thread's vectors. The last may be beyond the tile. Written out one by one, their
  /// addresses are computed once for a whole product.
  Shape own() const {
    Shape numbers;
    for (int start = 0; start < vectors; start += block_.threads) {
      numbers.push_back(block_.thread + start);
    }
    return numbers;
  }

  Dim address(const Dim& vector, const Dim& lane) const {
    const auto [i, j] = place(vector, lane);
    return tile_.at(i, j);
  }

  Expr value(const Dim& vector, const Dim& lane) const {
    const DType type = tile_.buffer->type;
    return select(kernel::condition(is_real(vector, lane)), stored_as(element(vector, lane), type),
                  kernel::constant(type, 0));
  }

  /// The copy of a vector, if it is a plain one.
  std::optional<PlainCopy> copy_of(const Dim& vector) const {
    if (!is_whole_) return std::nullopt;
    const Dim lane = Dim::symbol("lane", {0, width - 1});
    auto plain = as_copy(element(vector, lane), lane, tile_.buffer->type, is_real(vector, 0));
    if (plain) plain->copy.to = {tile_.buffer, address(vector, 0)};
    return plain;
  }

  /// Starts all of it in the background, if it is a plain copy.
  bool try_copies() const {
    if (block_.threads % per_line() == 0) return try_copies_of(own());
    // A thread's vectors then have no common place in their lines, and an address for each would
    // take too many registers.
    if (!copy_of(Dim::index("vector", vectors))) return false;
    for_each_strided(block_.builder, block_.thread, block_.threads, vectors,
                     [&](const Dim& vector) { CHECK(try_copies_of({vector})); });
    return true;
  }

  const int width;
  const int vectors;

 private:
  bool try_copies_of(const Shape& numbers) const {
    std::vector<PlainCopy> copies;
    for (const Dim& vector : numbers) {
      const auto plain = copy_of(vector);
      if (!plain) return false;
      copies.push_back(*plain);
    }
    Builder& builder = block_.builder;
    // All the lookups are under way before the first copy waits for its own.
    for (const PlainCopy& plain : copies) {
      for (const kernel::Let& lookup : plain.lookups) builder.add({lookup});
    }
    for (size_t i = 0; i < numbers.size(); ++i)
      builder.when(lt(numbers[i], vectors), [&] { builder.add(gpu::stmt(copies[i].copy)); });
    return true;
  }

  int per_line() const { return (tile_.along_depth ? tile_.depth : tile_.outer) / width; }

  std::pair<Dim, Dim> place(const Dim& vector, const Dim& lane) const {
    const Dim line = vector / per_line();
    const Dim within = vector % per_line() * width + lane;
    return tile_.along_depth ? std::pair(line, within) : std::pair(within, line);
  }

  Dim is_real(const Dim& vector, const Dim& lane) const {
    const auto [i, j] = place(vector, is_whole_ ? Dim(0) : lane);
    // A tile that is wanted starts before both ends.
    const Dim has_outer =
        exact_quotient(operand_.outer, tile_.outer) ? Dim(1) : lt(first_ + i, operand_.outer);
    const bool fills_depth =
        operand_.depth != Dim(0) && exact_quotient(operand_.depth, tile_.depth);
    const Dim has_depth = fills_depth ? Dim(1) : lt(k_ + j, operand_.depth);
    return both(both(is_wanted_, lt(vector, vectors)), both(has_outer, has_depth));
  }

  Expr element(const Dim& vector, const Dim& lane) const {
    const auto [i, j] = place(vector, lane);
    return operand_.element(first_ + i, k_ + j);
  }

  ThreadBlock& block_;
  const Tile& tile_;
  const Operand& operand_;
  Dim first_, k_, is_wanted_;
  bool is_whole_;  ///< Whether no vector straddles the end of the operand.
};

}  // namespace

Tile::Tile(ThreadBlock& block, DType type, int outer, int depth, bool along_depth, int slots)
    : outer(outer),
      depth(depth),
      along_depth(along_depth),
      stride(along_depth ? depth + vector_of(type) : outer + std::max(vector_of(type), 8)),
      buffer(block.shared("tile", type, int64_t{slots} * stride * (along_depth ? outer : depth))) {}

Tile Tile::in_slot(const Dim& slot) const {
  Tile moved = *this;
  moved.origin = slot * stride * (along_depth ? outer : depth);
  return moved;
}

Dim Tile::at(const Dim& i, const Dim& k) const {
  return origin + (along_depth ? i * stride + k : k * stride + i);
}

bool lies_along_depth(const Operand& operand, DType type) {
  if (operand.run > 1) return true;
  const Dim lane = Dim::symbol("lane", {0, vector_of(type) - 1});
  const Dim along = Dim::symbol("vector") * vector_of(type) + lane;
  const Dim other = Dim::symbol("line");
  // The indices of a gather are few, wherever they run.
  const auto loads = [&](const Expr& element) {
    int64_t count = contiguous_loads(element, lane);
    kernel::visit(element, [&](const Expr& part) {
      if (const auto* bind = part.as<kernel::Bind>()) count -= contiguous_loads(bind->value, lane);
    });
    return count;
  };
  const int64_t lead = loads(operand.element(other, along)) - loads(operand.element(along, other));
  return lead == 0 ? operand.is_left : lead > 0;
}

bool is_direct_copy(ThreadBlock& block, const Tile& tile, const Operand& operand) {
  const Fetch part(block, tile, operand, Dim::symbol("i") * tile.outer,
                   Dim::symbol("k") * tile.depth, 1);
  const auto copy = part.copy_of(block.thread);
  return copy && copy->lookups.empty();
}

void fetch(ThreadBlock& block, const Tile& tile, const Operand& operand, const Dim& first,
           const Dim& k, const Dim& is_wanted) {
  const Fetch part(block, tile, operand, first, k, is_wanted);
  if (part.try_copies()) return;
  Builder& builder = block.builder;
  for_each_strided(builder, block.thread, block.threads, part.vectors, [&](const Dim& vector) {
    builder.lanes(part.width, [&](const Dim& lane) {
      builder.store(tile.buffer, part.address(vector, lane), part.value(vector, lane));
    });
  });
}

Builder::Scope begin_fetch(ThreadBlock& block, const Tile& tile, const Operand& operand,
                           const Dim& first, const Dim& k, const Dim& is_wanted) {
  const Fetch part(block, tile, operand, first, k, is_wanted);
  if (part.try_copies()) return [] {};
  Builder& builder = block.builder;
  Shape addresses;
  std::vector<kernel::Variable> held;
  for (const Dim& vector : part.own()) {
    addresses.push_back(part.address(vector, 0));
    held.push_back(builder.declare("held", kernel::constant(tile.buffer->type, 0), part.width));
    builder.lanes(part.width,
                  [&](const Dim& lane) { builder.assign(held.back(), part.value(vector, lane)); });
  }
  return [=, &builder, own = part.own(), vectors = part.vectors] {
    for (size_t i = 0; i < held.size(); ++i) {
      builder.when(lt(own[i], vectors), [&] {
        builder.lanes(held[i]->lanes, [&](const Dim& lane) {
          builder.store(tile.buffer, addresses[i] + lane, read(held[i]));
        });
      });
    }
  };
}

}  // namespace supple::schedule::cuda
