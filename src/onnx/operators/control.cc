// If, Loop and Scan.

#include <algorithm>

#include "onnx/loop.h"
#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

/// Whether `x`, which has one element, is true.
Dim truth(const Tensor& x) {
  x.builder().require(eq(x.size(), 1),
                      message("a condition must have one element, but has shape ", x.shape()));
  return read_values(cast(reshape(x, {}), DType::Bool)).front();
}

Results import_if(const Node& node) {
  const Graph& yes = node.graph("then_branch");
  const Graph& no = node.graph("else_branch");
  return branch(
      node.builder(), truth(node.input(0)), [&] { return node.run(yes, {}); },
      [&] { return node.run(no, {}); });
}

/// The declared shapes of the outputs of `body` from `first` on, with 0 for dynamic dims.
std::vector<Shape> declared_shapes(const Graph& body, size_t first) {
  std::vector<Shape> shapes;
  for (size_t i = first; i < body.outputs.size(); ++i) {
    Shape& shape = shapes.emplace_back();
    const std::optional<ValueType>& type = body.outputs[i].type;
    if (!type || !type->shape) continue;
    for (const Axis& axis : *type->shape) shape.emplace_back(std::max<int64_t>(axis.size, 0));
  }
  return shapes;
}

void expect_outputs(const Graph& body, size_t least) {
  if (body.outputs.size() < least) {
    throw Error(str("its body has ", body.outputs.size(), " outputs, but needs ", least));
  }
}

/// The body's condition, which may have any rank.
Dim continues(ir::Builder& builder, const ir::Var& condition) {
  const auto* any = condition->type.as<ir::AnyRankType>();
  if (any == nullptr) return truth({builder, condition});
  const Dim rank = builder.match_values(builder.builtin(ir::Primitive::Rank, {condition})).front();
  const std::vector<int64_t> ranks(any->ranks.begin(), any->ranks.end());
  const Values scalar =
      switch_on(builder, rank, ranks, message("the condition has rank ", rank), [&](int64_t known) {
        const Tensor x(builder, builder.match_rank(condition, static_cast<int>(known)));
        return Values{ops::from_dim(builder, truth(x), DType::Bool).var()};
      });
  return truth({builder, scalar.front()});
}

/// The body's condition ends the loop even where the node has none of its own. The specification's
/// table says otherwise, but ONNX Runtime and ONNX's reference both do this.
Results import_loop(const Node& node) {
  ir::Builder& builder = node.builder();
  const Graph& body = node.graph("body");
  Loop loop{.initial = node.values(2)};
  if (node.has_input(0)) {
    const Dim limit = bounded(node.dim(0));
    if (!prove(ge(limit, shape::kMaxExtent))) loop.limit = limit;
  }
  if (node.has_input(1)) loop.starts = truth(node.input(1));
  const auto carried_count = std::ssize(loop.initial);
  expect_outputs(body, 1 + carried_count);
  loop.fallback_shapes = declared_shapes(body, 1 + carried_count);

  // Some exporters declare the trip's number and the condition as vectors of one element.
  const auto declared = [&](size_t input, const Tensor& scalar) {
    const bool is_vector = input < body.inputs.size() && body.inputs[input].type &&
                           body.inputs[input].type->shape &&
                           body.inputs[input].type->shape->size() == 1;
    return (is_vector ? unsqueeze(scalar, {0}) : scalar).var();
  };
  LoopResult result = run_loop(builder, loop, [&](const Dim& number, const Values& carried) {
    Values arguments = {declared(0, ops::from_dim(builder, number)),
                        declared(1, ops::from_dim(builder, 1, DType::Bool))};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const Values outputs = node.run(body, arguments);
    const auto first_scanned = outputs.begin() + 1 + carried_count;
    Trip trip{{outputs.begin() + 1, first_scanned},
              {first_scanned, outputs.end()},
              continues(builder, outputs.front())};
    for (size_t i = 0; i < carried.size(); ++i) {
      ir::Var& next = trip.carried[i];
      if (is_optional(next) == is_optional(carried[i])) continue;
      next = is_optional(next) ? unwrap_optional(builder, next) : make_optional(builder, next);
    }
    return trip;
  });
  result.carried.insert(result.carried.end(), result.stacked.begin(), result.stacked.end());
  return result.carried;
}

/// Runs the body over the first `length` rows of `inputs`, each forward or backward.
LoopResult scan(const Node& node, const Values& state, const std::vector<Tensor>& inputs,
                const Axes& directions, const Dim& length) {
  const Graph& body = node.graph("body");
  expect_outputs(body, state.size());
  const Loop loop{
      .limit = length, .initial = state, .fallback_shapes = declared_shapes(body, state.size())};
  return run_loop(node.builder(), loop, [&](const Dim& number, Values arguments) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      arguments.push_back(row(inputs[i], directions[i] == 0 ? number : length - 1 - number).var());
    }
    const Values outputs = node.run(body, arguments);
    const auto first_scanned = outputs.begin() + std::ssize(state);
    return Trip{{outputs.begin(), first_scanned}, {first_scanned, outputs.end()}};
  });
}

/// The number of scanned inputs, which come last, after the first `skipped` inputs and the state.
int count_scanned(const Node& node, int skipped) {
  const int64_t count = node.integer("num_scan_inputs");
  if (count < 1 || count > node.input_count() - skipped) {
    throw Error(str("num_scan_inputs is ", count, ", but it has ", node.input_count(), " inputs"));
  }
  return static_cast<int>(count);
}

void require_same_length(const std::vector<Tensor>& tensors, int64_t axis, const char* what) {
  for (const Tensor& each : tensors) {
    each.builder().require(eq(each.dim(axis), tensors.front().dim(axis)),
                           message("the inputs differ in ", what, ": ", tensors.front().dim(axis),
                                   " and ", each.dim(axis)));
  }
}

/// In version 8 all inputs have a batch axis, and each row of it may have a length of its own.
Results import_batched_scan(const Node& node) {
  ir::Builder& builder = node.builder();
  const int scanned = count_scanned(node, 1);
  const int state_count = node.input_count() - 1 - scanned;
  const Axes directions = node.integers("directions", Axes(scanned, 0));
  std::vector<Tensor> all;
  for (int i = 1; i < node.input_count(); ++i) {
    all.push_back(node.input_of_rank_at_least(i, i > state_count ? 2 : 1));
  }
  require_same_length(all, 0, "batch size");
  require_same_length({all.begin() + state_count, all.end()}, 1, "length");
  const Dim batch = all.back().dim(0);
  const Dim longest = all.back().dim(1);
  std::optional<Tensor> lengths;
  if (node.has_input(0)) lengths = with_shape(node.input(0), {batch}, "sequence_lens");

  const auto scan_row = [&](const Dim& number, const Values&) {
    Values state;
    std::vector<Tensor> inputs;
    for (int i = 0; i < std::ssize(all); ++i) {
      const Tensor own = row(all[i], number);
      i < state_count ? state.push_back(own.var()) : inputs.push_back(own);
    }
    const Dim given = lengths ? bounded(read_values(row(*lengths, number)).front()) : longest;
    builder.require(both(ge(given, 0), le(given, longest)),
                    message("a length of ", given, " is not from 0 to ", longest));
    LoopResult result = scan(node, state, inputs, directions, max(given, 0));
    for (const ir::Var& stacked : result.stacked) {
      const Tensor y(builder, stacked);
      Shape after(y.rank(), 0);
      after[0] = longest - y.dim(0);
      result.carried.push_back(pad(y, Shape(y.rank(), 0), after, like(y, 0)).var());
    }
    return Trip{{}, result.carried};
  };
  return run_loop(builder, {.limit = batch}, scan_row).stacked;
}

Results import_scan(const Node& node) {
  if (node.opset() < 9) return import_batched_scan(node);
  const int scanned = count_scanned(node, 0);
  const int state_count = node.input_count() - scanned;
  const Axes input_axes = node.integers("scan_input_axes", Axes(scanned, 0));
  std::vector<Tensor> inputs = node.inputs(state_count);
  for (int i = 0; i < scanned; ++i) {
    inputs[i] = move_axis(inputs[i], normalize_axis(input_axes[i], inputs[i].rank()), 0);
  }
  require_same_length(inputs, 0, "length");
  Values state = node.values();
  state.resize(state_count);

  LoopResult result =
      scan(node, state, inputs, node.integers("scan_input_directions", Axes(scanned, 0)),
           inputs.front().dim(0));
  const Axes zeros(result.stacked.size(), 0);
  const Axes output_axes = node.integers("scan_output_axes", zeros);
  const Axes directions = node.integers("scan_output_directions", zeros);
  for (size_t i = 0; i < result.stacked.size(); ++i) {
    ir::Var& output = result.carried.emplace_back(result.stacked[i]);
    if (output_axes[i] == 0 && directions[i] == 0) continue;
    const Tensor y = node.tensor(output, str("scan output ", i));
    const int64_t axis = normalize_axis(output_axes[i], y.rank());
    output = move_axis(directions[i] == 0 ? y : flipped(y, 0), 0, axis).var();
  }
  return result.carried;
}

}  // namespace

Table control_operators() {
  return {
      {"If", import_if},
      {"Loop", import_loop},
      {"Scan", import_scan},
  };
}

}  // namespace supple::importer
