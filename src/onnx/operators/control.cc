// If, Loop and Scan.

#include <algorithm>

#include "nn/loop.h"
#include "onnx/operators/common.h"
#include "onnx/ranks.h"

namespace supple::importer {
namespace {

/// `value`, a tensor of any rank that must have one element, as a scalar.
Tensor only_element(ir::Builder& builder, const ir::Var& value, const std::string& what) {
  const Tensor x = flattened_if_unranked(builder, unwrap_optional(builder, value), what);
  builder.require(eq(x.size(), 1),
                  message(what, " must have one element, but has shape ", x.shape()));
  return reshape(x, {});
}

Dim truth(ir::Builder& builder, const ir::Var& condition) {
  return read_values(cast(only_element(builder, condition, "a condition"), DType::Bool)).front();
}

/// The positions of the inputs of `body` that `count` arguments go to. Before IR version 4, a graph
/// had to list its initializers as inputs too, and those take no arguments.
std::vector<size_t> parameters_of(const Graph& body, size_t count) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    const bool is_constant =
        count < body.inputs.size() && body.initializers.contains(body.inputs[i].name);
    if (!is_constant) positions.push_back(i);
  }
  if (positions.size() == count) return positions;
  throw Error(str("its body takes ", positions.size(), " inputs, but is given ", count));
}

Values run_body(const Node& node, const Graph& body, const Values& arguments) {
  const std::vector<size_t> positions = parameters_of(body, arguments.size());
  Values all(body.inputs.size());
  for (size_t i = 0; i < positions.size(); ++i) all[positions[i]] = arguments[i];
  return node.run(body, all);
}

Results import_if(const Node& node) {
  const Graph& yes = node.graph("then_branch");
  const Graph& no = node.graph("else_branch");
  return branch(
      node.builder(), truth(node.builder(), node.value(0)), [&] { return run_body(node, yes, {}); },
      [&] { return run_body(node, no, {}); });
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

/// The body's condition ends the loop even where the node has none of its own. The specification's
/// table says otherwise, but ONNX Runtime and ONNX's reference both do this.
Results import_loop(const Node& node) {
  ir::Builder& builder = node.builder();
  const Graph& body = node.graph("body");
  nn::Loop loop{.initial = node.values(2)};
  if (node.has_input(0)) {
    const Tensor count = only_element(builder, node.value(0), "the number of trips");
    if (is_float(count.dtype())) throw Error(str("the number of trips is ", count.dtype()));
    const Dim limit = bounded(builder.simplify(read_values(count).front()));
    if (!prove(ge(limit, shape::kMaxExtent))) loop.limit = limit;
  }
  if (node.has_input(1)) loop.starts = truth(builder, node.value(1));
  const auto carried_count = std::ssize(loop.initial);
  expect_outputs(body, 1 + carried_count);
  loop.fallback_shapes = declared_shapes(body, 1 + carried_count);

  // Some exporters declare the trip's number and the condition as vectors of one element.
  const std::vector<size_t> parameters = parameters_of(body, 2 + carried_count);
  const auto declared = [&](size_t input, const Tensor& scalar) {
    const std::optional<ValueType>& type = body.inputs[parameters[input]].type;
    const bool is_vector = type && type->shape && type->shape->size() == 1;
    return (is_vector ? unsqueeze(scalar, {0}) : scalar).var();
  };
  auto result = nn::run_loop(builder, loop, [&](const Dim& number, const Values& carried) {
    Values arguments = {declared(0, ops::from_dim(builder, number)),
                        declared(1, ops::from_dim(builder, 1, DType::Bool))};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const Values outputs = run_body(node, body, arguments);
    const auto first_scanned = outputs.begin() + 1 + carried_count;
    nn::Trip trip{{outputs.begin() + 1, first_scanned},
                  {first_scanned, outputs.end()},
                  truth(builder, outputs.front())};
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
nn::LoopResult scan(const Node& node, const Values& state, const Values& inputs,
                    const Axes& directions, const Dim& length) {
  const Graph& body = node.graph("body");
  expect_outputs(body, state.size());
  const nn::Loop loop{
      .limit = length, .initial = state, .fallback_shapes = declared_shapes(body, state.size())};
  return nn::run_loop(node.builder(), loop, [&](const Dim& number, Values arguments) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Dim position = directions[i] == 0 ? number : length - 1 - number;
      const auto take_row = [&](const Tensor& x) { return Values{row(x, position).var()}; };
      arguments.push_back(
          for_each_rank(node.builder(), inputs[i], "a scan input", take_row).front());
    }
    const Values outputs = run_body(node, body, arguments);
    const auto first_scanned = outputs.begin() + std::ssize(state);
    return nn::Trip{{outputs.begin(), first_scanned}, {first_scanned, outputs.end()}};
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
    Values inputs;
    for (int i = 0; i < std::ssize(all); ++i) {
      (i < state_count ? state : inputs).push_back(row(all[i], number).var());
    }
    const Dim given = lengths ? bounded(read_values(row(*lengths, number)).front()) : longest;
    builder.require(both(ge(given, 0), le(given, longest)),
                    message("a length of ", given, " is not from 0 to ", longest));
    nn::LoopResult result = scan(node, state, inputs, directions, max(given, 0));
    for (const ir::Var& stacked : result.stacked) {
      const Tensor y(builder, stacked);
      Shape after(y.rank(), 0);
      after[0] = longest - y.dim(0);
      result.carried.push_back(pad(y, Shape(y.rank(), 0), after, like(y, 0)).var());
    }
    return nn::Trip{{}, result.carried};
  };
  return nn::run_loop(builder, {.limit = batch}, scan_row).stacked;
}

Results import_scan(const Node& node) {
  if (node.opset() < 9) return import_batched_scan(node);
  ir::Builder& builder = node.builder();
  const int scanned = count_scanned(node, 0);
  const int state_count = node.input_count() - scanned;
  const Axes input_axes = node.integers("scan_input_axes", Axes(scanned, 0));
  // Each input has branches of its own for its ranks, so the body is imported only once.
  Values inputs;
  Shape lengths;
  for (int i = 0; i < scanned; ++i) {
    const ir::Var given = unwrap_optional(builder, node.value(state_count + i));
    const Values moved = for_each_rank(builder, given, str("scan input ", i), [&](const Tensor& x) {
      const int64_t axis = normalize_axis(input_axes[i], x.rank());
      return Values{move_axis(x, axis, 0).var(), ops::from_dim(builder, x.dim(axis)).var()};
    });
    inputs.push_back(builder.match_shape(moved[0]));
    const Dim length =
        inputs[i]->type.as<ir::TensorType>() != nullptr
            ? Tensor(builder, inputs[i]).dim(0)
            : clamp(read_values(Tensor(builder, moved[1])).front(), 0, shape::kMaxExtent);
    lengths.push_back(length);
    builder.require(eq(length, lengths.front()),
                    message("the inputs differ in length: ", lengths.front(), " and ", length));
  }
  Values state = node.values();
  state.resize(state_count);

  nn::LoopResult result =
      scan(node, state, inputs, node.integers("scan_input_directions", Axes(scanned, 0)),
           builder.simplify(lengths.front()));
  const Axes zeros(result.stacked.size(), 0);
  const Axes output_axes = node.integers("scan_output_axes", zeros);
  const Axes directions = node.integers("scan_output_directions", zeros);
  for (size_t i = 0; i < result.stacked.size(); ++i) {
    ir::Var& output = result.carried.emplace_back(result.stacked[i]);
    if (output_axes[i] == 0 && directions[i] == 0) continue;
    const auto arrange = [&](const Tensor& y) {
      const int64_t axis = normalize_axis(output_axes[i], y.rank());
      return Values{move_axis(directions[i] == 0 ? y : flipped(y, 0), 0, axis).var()};
    };
    output = for_each_rank(builder, output, str("scan output ", i), arrange).front();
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
