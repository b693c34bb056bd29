#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "ir/text.h"
#include "ir/verify.h"

namespace supple::ir::toy {

/// `add(a, b)` takes equal shapes, `fill(shape=, dtype=)` is shaped by its attributes, and
/// `filter(x)` has only a bound on its length.
inline const Operator* find(std::string_view name) {
  using Types = std::span<const TensorType>;
  static const std::vector<Operator> all = {
      {"add",
       [](Types x, const Attributes&) {
         const Message otherwise = message("cannot add ", x[0].shape, " and ", x[1].shape);
         if (x[0].shape.size() != x[1].shape.size()) throw Error(otherwise.to_string());
         InferredShape inferred{x[0]};
         for (size_t i = 0; i < x[0].shape.size(); ++i) {
           inferred.checks.push_back({eq(x[0].shape[i], x[1].shape[i]), otherwise});
         }
         return inferred;
       }},
      {"fill",
       [](Types, const Attributes& given) {
         return InferredShape{{*dtype_named(given.text("dtype")), given.dims("shape")}};
       }},
      {"filter", [](Types x, const Attributes&) { return InferredShape{x[0]}; },
       ShapeKind::UpperBound},
  };
  const auto found = std::ranges::find(all, name, &Operator::name);
  return found == all.end() ? nullptr : &*found;
}

/// The message of the `Error` that `action` throws.
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace supple::ir::toy
