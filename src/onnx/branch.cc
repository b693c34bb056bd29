#include "onnx/branch.h"

#include <optional>

#include "onnx/model.h"

namespace supple::importer {

Values branch(ir::Builder& builder, const Dim& condition, const std::function<Values()>& yes,
              const std::function<Values()>& no) {
  if (builder.knows(condition)) return yes();
  if (builder.knows(negate(condition))) return no();

  std::optional<size_t> count;
  std::optional<Error> fault;
  const auto guarded = [&](const std::function<Values()>& arm) {
    return [&]() -> ir::Var {
      Values values;
      try {
        values = arm();
      } catch (const Unsupported&) {
        throw;
      } catch (const Error& error) {
        if (!fault) fault = error;
        return builder.fail(ir::message(error.what()));
      }
      if (count && *count != values.size()) {
        throw Error(str("one branch has ", *count, " outputs and the other ", values.size()));
      }
      count = values.size();
      return count == 1 ? values.front() : builder.tuple(std::move(values));
    };
  };
  const ir::Var result = builder.branch(condition, guarded(yes), guarded(no));
  if (!count) throw Error(fault.value());
  if (count == 1) return {result};
  Values values;
  for (size_t i = 0; i < *count; ++i) values.push_back(builder.field(result, static_cast<int>(i)));
  return values;
}

Values switch_on(ir::Builder& builder, const Dim& value, std::span<const int64_t> options,
                 const ir::Message& otherwise, const std::function<Values(int64_t)>& arm) {
  if (options.empty()) throw Error(otherwise.to_string());
  const Dim is_first = eq(value, options.front());
  if (options.size() == 1) {
    builder.require(is_first, otherwise);
    return arm(options.front());
  }
  return branch(
      builder, is_first, [&] { return arm(options.front()); },
      [&] { return switch_on(builder, value, options.subspan(1), otherwise, arm); });
}

}  // namespace supple::importer
