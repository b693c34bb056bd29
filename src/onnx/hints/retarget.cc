// Puts freed dims back into the shapes that the exporter wrote as numbers.
//
// A Reshape keeps the order of elements, so at the exported sizes each axis of its input lies at a
// known place among the axes of its target. Where a varying axis lies within one axis of the
// target, that axis varies with it. Everything else is refused: the reshape would go through, and
// mix up the elements. The place of an axis of size 1 may be a guess, and so may the order within a
// merged axis. That is safe, because such a dim is refused unless it is proved to be a batch.

#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <vector>

#include "onnx/hints/freed_dims.h"
#include "ops/ops.h"

namespace supple::importer {
namespace {

bool divides(const Dim& a, const Dim& b) { return exact_quotient(b, a).has_value(); }

/// The products of the first 0, 1, ... dims.
Shape prefixes(const Shape& shape) {
  Shape products{1};
  for (const Dim& dim : shape) products.push_back(products.back() * dim);
  return products;
}

/// The node's own importer refuses an attribute of another kind.
int64_t integer(const Attributes& attributes, const char* name, int64_t otherwise) {
  const auto found = attributes.find(name);
  const auto* given = found == attributes.end() ? nullptr : std::get_if<int64_t>(&found->second);
  return given ? *given : otherwise;
}

bool is_tensor(const ir::Var& var) { return var && is_known_tensor(var->type); }

}  // namespace

class FreedDims::Retargeting {
 public:
  Retargeting(FreedDims& freed, const Shape& input, Shape target)
      : freed_(freed), input_(input), target_(std::move(target)), result_(target_) {
    from_ = freed.taken_apart(input);
    for (const Dim& dim : from_) was_from_.push_back(freed.as_exported(dim));
    for (const Dim& dim : target_) was_to_.push_back(freed.as_exported(dim));
    if (const auto open = std::ranges::find(was_to_, Dim(-1)); open != was_to_.end())
      *open = product(was_from_) / -product(was_to_);
    from_edges_ = prefixes(was_from_);
    to_edges_ = prefixes(was_to_);
  }

  Shape run() {
    std::vector<std::optional<size_t>> homes;
    for (size_t axis = 0; axis < from_.size(); ++axis) {
      homes.push_back(was_from_[axis] == 1 ? home_of_unit(axis) : home_of(axis));
      if (!freed_.varies(from_[axis])) continue;
      const std::optional<size_t> home = homes.back();
      if (!home ? !is_split_soundly(axis) : hides_a_unit(axis, *home)) refuse(axis);
      if (home && !follows(*home)) result_[*home] = result_[*home] / was_from_[axis] * from_[axis];
    }
    for (size_t home = 0; home < target_.size(); ++home) remember_parts(home, homes);
    return result_;
  }

 private:
  /// Whether the exporter has left this axis of the target free to vary.
  bool follows(size_t home) const { return target_[home] == -1 || freed_.varies(target_[home]); }

  std::optional<size_t> home_of(size_t axis) const {
    for (size_t home = 0; home < target_.size(); ++home) {
      if (divides(to_edges_[home], from_edges_[axis]) &&
          divides(from_edges_[axis + 1], to_edges_[home + 1])) {
        return home;
      }
    }
    return std::nullopt;
  }

  std::optional<size_t> home_of_unit(size_t axis) const {
    if (!freed_.varies(from_[axis])) return std::nullopt;
    const Dim& edge = from_edges_[axis];
    std::vector<size_t> peers;  // The input's axes of size 1 at this edge.
    std::vector<size_t> units;  // Those of the target.
    std::vector<size_t> wider;  // The target's other axes that touch the edge.
    for (size_t other = 0; other < from_.size(); ++other) {
      if (was_from_[other] == 1 && from_edges_[other] == edge) peers.push_back(other);
    }
    for (size_t home = 0; home < target_.size(); ++home) {
      if (target_[home] == from_[axis]) return home;
      if (divides(to_edges_[home], edge) && divides(edge, to_edges_[home + 1]))
        (was_to_[home] == 1 ? units : wider).push_back(home);
    }
    if (units.size() == peers.size()) return units[std::ranges::find(peers, axis) - peers.begin()];
    std::vector<size_t>& options = units.empty() ? wider : units;
    if (options.empty()) return std::nullopt;
    for (const size_t home : options) {
      if (target_[home] == -1) return home;
    }
    // A batch is merged with what follows it, unless those are the features.
    const bool is_features = options.size() > 1 && options.back() + 1 == target_.size();
    return units.empty() && !is_features ? options.back() : options.front();
  }

  /// Whether an axis that is spread over several of the target goes where the exporter said.
  bool is_split_soundly(size_t axis) const {
    const auto first = from_edges_[axis].constant();
    const auto last = from_edges_[axis + 1].constant();
    if (!first || !last || first == last) return false;
    for (size_t home = 0; home < target_.size(); ++home) {
      const bool overlaps =
          prove(lt(to_edges_[home], *last)) && prove(gt(to_edges_[home + 1], *first));
      if (overlaps && (target_[home] == -1 ? from_[axis].is_symbol() : follows(home))) return true;
    }
    return false;
  }

  /// Whether a factor of the axis was 1, and could be meant by a 1 beside its home.
  bool hides_a_unit(size_t axis, size_t home) const {
    const auto was_one = [&](const Dim& symbol) { return freed_.as_exported(symbol) == 1; };
    if (was_from_[axis] == 1 || std::ranges::none_of(symbols(from_[axis]), was_one)) return false;
    return (home > 0 && result_[home - 1] == 1) ||
           (home + 1 < target_.size() && target_[home + 1] == 1);
  }

  void remember_parts(size_t home, const std::vector<std::optional<size_t>>& homes) {
    Shape parts;
    Dim edge = to_edges_[home];
    // What lies between whole axes is a piece of one that is split.
    const auto reach = [&](const Dim& next) {
      if (const Dim piece = exact_quotient(next, edge).value_or(1); piece != 1)
        parts.push_back(piece);
    };
    for (size_t axis = 0; axis < from_.size(); ++axis) {
      if (!homes[axis] && freed_.varies(from_[axis])) return;
      if (homes[axis] != home) continue;
      reach(from_edges_[axis]);
      parts.push_back(from_[axis]);
      edge = from_edges_[axis + 1];
    }
    reach(to_edges_[home + 1]);
    if (freed_.as_exported(product(parts)) == was_to_[home]) freed_.remember(parts);
  }

  [[noreturn]] void refuse(size_t axis) const {
    throw Error(str(freed_.refusal(from_[axis]), ": the model reshapes ", input_, " to ", target_,
                    ", which does not show where ", from_[axis], " goes"));
  }

  FreedDims& freed_;
  const Shape& input_;
  Shape target_, result_;
  Shape from_;  ///< The input's shape, with merged axes taken apart.
  Shape was_from_, was_to_;
  Shape from_edges_, to_edges_;
};

Shape FreedDims::taken_apart(std::span<const Dim> shape) {
  Shape all;
  for (const Dim& dim : shape) {
    const auto found = merged_.find(dim);
    const Merger merger = found == merged_.end() ? Merger{{dim}} : found->second;
    if (merger.is_disputed)
      guesses_.push_back({origin_, dim, "splits a size that the model merges in several orders"});
    std::ranges::copy(merger.parts, std::back_inserter(all));
  }
  return all;
}

void FreedDims::remember(Shape parts) {
  std::erase(parts, Dim(1));
  const Dim size = product(parts);
  if (parts.size() < 2 || !varies(size)) return;
  Merger& merger = merged_.emplace(size, Merger{parts}).first->second;
  merger = {parts, merger.is_disputed || merger.parts != parts};
}

void FreedDims::note_flattening(const Shape& from, const Attributes& attributes) {
  const int64_t given = integer(attributes, "axis", 1);
  const int64_t rank = std::ssize(from);
  const int64_t axis = std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  remember(taken_apart(std::span(from).first(axis)));
  remember(taken_apart(std::span(from).subspan(axis)));
}

Shape FreedDims::resized(const Shape& from, Shape sizes, const Attributes& attributes) const {
  const auto listed = attributes.find("axes");
  const auto* axes =
      listed == attributes.end() ? nullptr : std::get_if<std::vector<int64_t>>(&listed->second);
  const int64_t rank = std::ssize(from);
  for (size_t i = 0; i < (axes ? std::min(axes->size(), sizes.size()) : sizes.size()); ++i) {
    const int64_t given = axes ? (*axes)[i] : static_cast<int64_t>(i);
    const int64_t axis = given < 0 ? given + rank : given;
    if (axis < 0 || axis >= rank || !varies(from[axis]) || varies(sizes[i])) continue;
    if (axis > 1 || sizes[i] != as_exported(from[axis])) {
      throw Error(str(refusal(from[axis]), ": the node resizes it to ", sizes[i],
                      ", which may or may not be meant to follow it"));
    }
    sizes[i] = from[axis];
  }
  return sizes;
}

void FreedDims::repeat(ir::Builder& builder, ir::Var& operand, size_t axis, const Dim& size) const {
  if (!is_tensor(operand) || !varies(size) || as_exported(size) != 1) return;
  Shape shape = operand->tensor().shape;
  if (axis >= shape.size() || shape[axis] != 1 || !is_fixed_table(operand)) return;
  shape[axis] = size;
  operand = ops::broadcast_to({builder, operand}, shape).var();
}

/// A class token, say, or the first state of a recurrence, which the source repeats for the batch.
void FreedDims::repeat_constants(ir::Builder& builder, const NodeDefinition& node,
                                 const Attributes& attributes, Values& inputs) const {
  if (node.op_type == "Concat") {
    const int64_t joined = integer(attributes, "axis", 0);
    for (const ir::Var& part : Values(inputs)) {
      const Shape shape = is_tensor(part) ? part->tensor().shape : Shape{};
      for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
        if (axis == joined || axis == joined + std::ssize(shape) || !varies(shape[axis])) continue;
        for (ir::Var& other : inputs) repeat(builder, other, axis, shape[axis]);
      }
    }
  } else if (node.op_type == "LSTM" || node.op_type == "GRU" || node.op_type == "RNN") {
    constexpr size_t kFirstState = 5;
    const size_t axis = integer(attributes, "layout", 0) == 0 ? 1 : 0;
    const Shape& x = inputs[0]->tensor().shape;
    for (size_t i = kFirstState; i < std::min(inputs.size(), kFirstState + 2) && x.size() == 3; ++i)
      repeat(builder, inputs[i], axis, x[axis]);
  }
}

Shape FreedDims::retarget(const Shape& from, Shape target) {
  return Retargeting(*this, from, std::move(target)).run();
}

void FreedDims::restore(ir::Builder& builder, const NodeDefinition& node,
                        const Attributes& attributes, Values& inputs) {
  const bool is_reshape = node.op_type == "Reshape";
  const size_t position = is_reshape ? 1 : 3;
  if (!node.domain.empty() || inputs.empty() || !is_tensor(inputs[0])) return;
  origin_ = builder.origins.back();
  repeat_constants(builder, node, attributes, inputs);
  const Shape from = builder.simplify(inputs[0]->tensor().shape);
  if (node.op_type == "Flatten") note_flattening(from, attributes);
  if (!is_reshape && node.op_type != "Resize") return;
  if (inputs.size() <= position || !is_tensor(inputs[position])) return;
  const std::optional<Shape> written = ops::symbolic_values({builder, inputs[position]});
  if (!written || std::ranges::none_of(from, [&](const Dim& dim) { return varies(dim); })) return;

  Shape target = builder.simplify(*written);
  if (is_reshape) {
    for (size_t axis = 0; axis < std::min(target.size(), from.size()); ++axis) {
      if (target[axis] == 0) target[axis] = from[axis];
    }
    target = retarget(from, target);
  } else {
    target = resized(from, target, attributes);
  }
  inputs[position] = ops::from_dims(builder, target, {std::ssize(target)}, DType::I64).var();
}

}  // namespace supple::importer
