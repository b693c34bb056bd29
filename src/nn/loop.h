#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ops/ops.h"

/// Loops, as tail-recursive functions.
namespace supple::nn {

using Values = std::vector<ir::Var>;

struct Loop {
  std::optional<Dim> limit;  ///< On the number of trips.
  Values initial;            ///< What the first trip is handed.
  Dim starts = 1;            ///< The condition for the first trip.
  /// For each output: the dims to assume where no trip runs and only a trip could tell. An entry
  /// of another rank, or none, stands for zeros.
  std::vector<Shape> fallback_shapes = {};
};

/// What one trip gives.
struct Trip {
  Values carried;
  Values outputs = {};  ///< Tensors, each of one shape in all trips.
  Dim continues = 1;
};

struct LoopResult {
  Values carried;
  Values stacked;  ///< Each output of all trips, along a new first axis.
};

/// Builds a trip from its number and what it is handed. It is called several times, until the types
/// of the carried values are wide enough to hold what it returns.
using Step = std::function<Trip(const Dim& number, const Values& carried)>;

LoopResult run_loop(ir::Builder& builder, const Loop& loop, const Step& step);

}  // namespace supple::nn
