#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "driver/modules/model.h"

namespace supple::driver {

/// The shape function of a whole function: its result's sizes as formulas of its parameters' sizes.
struct ShapeSummary {
  /// A number that the parameters' shapes do not give.
  struct Learned {
    Dim symbol;
    std::string origin;
    std::optional<Dim> bound = {};  ///< Where the operator that finds it declares one.
  };
  struct Condition {
    Dim holds;
    std::string origin;
  };

  ir::ShapeKind kind = ir::ShapeKind::DataIndependent;
  Shape dims;                      ///< Those that callers supply.
  std::vector<std::string> names;  ///< Of the parameters.
  std::vector<ir::Type> parameters;
  ir::Type result;
  std::vector<Learned> learned;       ///< Those that the result depends on, the earliest first.
  std::vector<Condition> conditions;  ///< What the parameters' shapes must meet.
};

/// What is known of the arguments of one call.
struct ShapeQuery {
  struct Argument {
    std::vector<int64_t> shape;
    std::optional<Tensor> elements = {};
  };
  std::vector<std::optional<Argument>> arguments;  ///< For each parameter.
  std::map<std::string, int64_t> dims;             ///< By their names.
};

/// No kernel runs. With a query, the formulas come out as numbers wherever they can, and a check
/// that fails throws the `Error` that a run would.
SUPPLE_API ShapeSummary summarize_shapes(const Model& model, const std::string& function,
                                         const std::optional<ShapeQuery>& query = {});

}  // namespace supple::driver
