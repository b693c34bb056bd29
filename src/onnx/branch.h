#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

/// Branches with several results, in which an arm that cannot be built fails only if it runs.
namespace supple::importer {

using Values = std::vector<ir::Var>;

/// The values of one of two arms. An arm that throws `Error` becomes a run-time failure; where no
/// arm is left, the error is passed on.
Values branch(ir::Builder& builder, const Dim& condition, const std::function<Values()>& yes,
              const std::function<Values()>& no);

/// The same with an arm for each of `options`. Any other `value` fails with `otherwise`.
Values switch_on(ir::Builder& builder, const Dim& value, std::span<const int64_t> options,
                 const ir::Message& otherwise, const std::function<Values(int64_t)>& arm);

}  // namespace supple::importer
