// A loop becomes
//
//   fn loop<trip, going>(carried..., sequences...) =
//     if (going and trip < limit) loop<trip + 1, continues>(carried'..., appended...)
//     else (carried..., sequences...)
//
// Its signature comes from building the step on trial, and widening each carried type by what the
// step returns, until nothing changes.

#include "nn/loop.h"

#include <algorithm>
#include <unordered_set>

#include "ir/traverse.h"
#include "nn/unsupported.h"

namespace supple::nn {
namespace {

using ir::Primitive;
using ir::Type;

/// A carried value that takes more ranks than this is taken to gain an axis in every trip.
constexpr size_t kMostRanks = 9;

/// The types of what a step returns, in terms of symbols from outside the loop.
struct TripTypes {
  std::vector<Type> carried;
  std::vector<Type> outputs;
  bool always_continues = true;
  std::vector<Type> first_outputs;  ///< Before the carried types are widened.
};

/// `next`, written with the dims of `previous` where the builder knows that they are the same.
Type aligned(const ir::Builder& builder, Type next, const Type& previous) {
  auto* tensor = std::get_if<ir::TensorType>(&next);
  const auto* old_tensor = previous.as<ir::TensorType>();
  if (tensor != nullptr && old_tensor != nullptr &&
      tensor->shape.size() == old_tensor->shape.size()) {
    for (size_t i = 0; i < tensor->shape.size(); ++i) {
      const Dim& old = old_tensor->shape[i];
      if (builder.simplify(tensor->shape[i]) == builder.simplify(old)) tensor->shape[i] = old;
    }
  }
  auto* sequence = std::get_if<ir::SequenceType>(&next);
  if (const auto* old = previous.as<ir::SequenceType>(); sequence != nullptr && old != nullptr) {
    sequence->element[0] = aligned(builder, sequence->element[0], old->element[0]);
  }
  return next;
}

Values make_parameters(const std::vector<Type>& types) {
  Values parameters;
  for (const Type& type : types) parameters.push_back(ir::make_parameter(type));
  return parameters;
}

Trip take_step(ir::Builder& builder, const Step& step, const Dim& number, Values carried) {
  for (ir::Var& value : carried) value = builder.match_shape(value);
  return step(number, carried);
}

/// Builds the step for carried values of `types`, and throws the code away.
TripTypes try_step(ir::Builder& builder, const Step& step, const Dim& number,
                   const std::vector<Type>& types) {
  TripTypes result;
  const ir::Block block = builder.block([&] {
    const Trip trip = take_step(builder, step, number, make_parameters(types));
    for (size_t i = 0; i < types.size(); ++i) {
      result.carried.push_back(aligned(builder, trip.carried.at(i)->type, types[i]));
    }
    for (const ir::Var& output : trip.outputs) result.outputs.push_back(output->type);
    result.always_continues = builder.knows(trip.continues);
    return builder.tuple({});
  });

  std::unordered_set<Dim> local = {number};
  for (const ir::Var& var : block.bindings) {
    for (const Dim& symbol : ir::bound_symbols(var)) local.insert(symbol);
  }
  const auto from_outside = [&](const Dim& dim) {
    const auto is_local = [&](const Dim& symbol) { return local.contains(symbol); };
    return std::ranges::any_of(symbols(dim), is_local) ? ir::unknown_dim() : dim;
  };
  for (Type& type : result.carried) type = map_dims(type, from_outside);
  for (Type& type : result.outputs) type = map_dims(type, from_outside);
  return result;
}

Type widened(const Type& type, const Type& next, size_t position) {
  const std::optional<Type> both = join(type, next);
  if (!both) throw Error(str("carried value ", position, " changes from ", type, " to ", next));
  const Type* inner = &*both;
  while (const auto* sequence = inner->as<ir::SequenceType>()) inner = sequence->element.data();
  if (const auto* any = inner->as<ir::AnyRankType>(); any && any->ranks.size() > kMostRanks) {
    throw Unsupported(str("the rank of carried value ", position, " grows without a bound"));
  }
  return *both;
}

TripTypes find_types(ir::Builder& builder, const Loop& loop, const Step& step, const Dim& number) {
  std::vector<Type> types;
  for (const ir::Var& value : loop.initial) types.push_back(value->type);
  std::optional<std::vector<Type>> first_outputs;
  while (true) {
    TripTypes next = try_step(builder, step, number, types);
    if (!first_outputs) first_outputs = next.outputs;
    next.first_outputs = *first_outputs;
    for (size_t i = 0; i < types.size(); ++i) {
      next.carried[i] = widened(types[i], next.carried[i], i);
    }
    if (next.carried == types) return next;
    types = next.carried;
  }
}

/// The shape of one trip's output of `type`, for a loop that makes no trip.
ir::TensorType assumed_type(const Type& type, const std::optional<Shape>& fallback) {
  ir::TensorType result;
  if (const auto* tensor = type.as<ir::TensorType>()) {
    result = *tensor;
  } else if (const auto* any = type.as<ir::AnyRankType>()) {
    const bool is_possible = fallback && std::ranges::count(any->ranks, fallback->size()) > 0;
    result = {any->dtype, Shape(is_possible ? fallback->size() : any->ranks[0], ir::unknown_dim())};
  } else {
    throw Error(str("a scan output must be a tensor, but is ", type));
  }
  const bool has_fallback = fallback && fallback->size() == result.shape.size();
  for (size_t i = 0; i < result.shape.size(); ++i) {
    if (result.shape[i] == ir::unknown_dim()) result.shape[i] = has_fallback ? (*fallback)[i] : 0;
  }
  return result;
}

/// The `count` tensors of `sequence`, which have the type `element`, along a new first axis.
ir::Var stack(ir::Builder& builder, const ir::Var& sequence, const Type& element, const Dim& count,
              const std::optional<Shape>& fallback) {
  ir::TensorType empty = assumed_type(element, fallback);
  empty.shape.insert(empty.shape.begin(), 0);
  ir::Var joined = builder.branch(
      eq(count, 0), [&] { return ops::full(builder, empty.dtype, empty.shape, int64_t{0}).var(); },
      [&] { return builder.builtin(Primitive::SequenceConcat, {sequence}, {0, 1}); });
  const auto* known = element.as<ir::TensorType>();
  if (known == nullptr) return joined;

  const ops::Tensor stacked(builder, joined);
  Shape shape = {count};
  for (int64_t axis = 1; axis < stacked.rank(); ++axis) {
    const Dim& dim = known->shape[axis - 1];
    shape.push_back(dim == ir::unknown_dim() ? stacked.dim(axis) : dim);
  }
  return reshape(stacked, shape).var();
}

/// Makes the loop's function and calls it. Gives the carried values, then a sequence an output.
Values call_loop(ir::Builder& builder, const Loop& loop, const Step& step, const Dim& number,
                 const TripTypes& types) {
  std::vector<Type> state = types.carried;
  for (const Type& output : types.outputs) state.emplace_back(ir::SequenceType{{output}});
  const auto carried_count = std::ssize(types.carried);
  const Dim going = types.always_continues ? loop.starts : Dim::symbol("going", {0, 1});
  const auto dims_for = [&](const Dim& trip, const Dim& condition) {
    return types.always_continues ? Shape{trip} : Shape{trip, condition};
  };

  ir::Function function{.name = builder.unused_function_name("loop"),
                        .dims = dims_for(number, going),
                        .parameters = make_parameters(state),
                        .result = ir::TupleType{state}};
  const Values& parameters = function.parameters;
  builder.module().functions[function.name] = function;
  const auto next_trip = [&] {
    const Trip trip =
        take_step(builder, step, number, {parameters.begin(), parameters.begin() + carried_count});
    Values arguments = trip.carried;
    for (const ir::Var& output : trip.outputs) {
      const ir::Var& sequence = parameters[arguments.size()];
      arguments.push_back(builder.builtin(Primitive::SequenceAppend, {sequence, output}));
    }
    return builder.call(function.name, dims_for(number + 1, trip.continues), arguments);
  };
  function.body = builder.block([&] {
    return builder.branch(loop.limit ? both(going, lt(number, *loop.limit)) : going, next_trip,
                          [&] { return builder.tuple(parameters); });
  });
  const ir::Builder::Lifted lifted = builder.lift(function);

  Shape dims = dims_for(0, loop.starts);
  dims.insert(dims.end(), lifted.dims.begin(), lifted.dims.end());
  Values arguments = loop.initial;
  while (arguments.size() < state.size()) {
    arguments.push_back(builder.builtin(Primitive::SequenceMake, {}));
  }
  arguments.insert(arguments.end(), lifted.captured.begin(), lifted.captured.end());
  const ir::Var result = builder.call(function.name, dims, arguments);
  Values fields;
  for (int i = 0; i < std::ssize(state); ++i) fields.push_back(builder.field(result, i));
  return fields;
}

}  // namespace

LoopResult run_loop(ir::Builder& builder, const Loop& loop, const Step& step) {
  const Dim number = Dim::symbol("trip");
  const TripTypes types = find_types(builder, loop, step, number);
  const Values state = call_loop(builder, loop, step, number, types);
  LoopResult result{{state.begin(), state.begin() + std::ssize(types.carried)}, {}};
  if (types.outputs.empty()) return result;

  Dim count;
  if (types.always_continues && loop.limit) {
    count = select(loop.starts, max(*loop.limit, 0), 0);
  } else {
    const ir::Var length = builder.builtin(Primitive::SequenceLength, {state.back()});
    count = clamp(builder.match_values(length).front(), 0, shape::kMaxExtent);
  }
  for (size_t i = 0; i < types.outputs.size(); ++i) {
    std::optional<Shape> fallback;
    if (i < loop.fallback_shapes.size()) fallback = loop.fallback_shapes[i];
    // The shape that a first trip would give says more than a declared one.
    if (types.first_outputs[i].as<ir::TensorType>()) {
      fallback = assumed_type(types.first_outputs[i], fallback).shape;
      for (Dim& dim : *fallback) dim = max(dim, 0);
    }
    result.stacked.push_back(
        stack(builder, state[types.carried.size() + i], types.outputs[i], count, fallback));
  }
  return result;
}

}  // namespace supple::nn
