#include "emit/tables.h"

#include <utility>

namespace supple::emit {

int32_t Tables::constant(const ir::Var& var) {
  const auto [entry, is_new] = constants_.emplace(var, count(out.program.constants));
  const int32_t number = entry->second;
  if (!is_new) return number;
  const ir::Constant& given = *var->as<ir::Constant>();
  vm::Constant made{var->tensor().dtype, {}, given.data};
  for (const Dim& dim : var->tensor().shape) made.shape.push_back(dim.constant().value_or(0));
  const std::vector<int64_t> shape = out.program.constants.emplace_back(std::move(made)).shape;
  if (given.source) {
    out.program.derivations.push_back(
        {number, constant(given.source), constant(given.matrix), shape.back()});
  }
  return number;
}

int32_t Tables::kernel(const std::string& name) {
  const auto [entry, is_new] = kernel_numbers_.emplace(name, count(out.program.kernels));
  if (is_new) out.program.kernels.push_back(name);
  return entry->second;
}

int32_t Tables::custom_call(int64_t number) {
  const auto [entry, is_new] = custom_calls_.emplace(number, count(out.program.custom_calls));
  if (is_new) out.program.custom_calls.push_back(*module.custom_calls.at(number));
  return entry->second;
}

int32_t Tables::add_site(std::string origin, std::string message) {
  out.program.sites.push_back({std::move(origin), std::move(message)});
  return count(out.program.sites) - 1;
}

int32_t Tables::site(const ir::Var& var, std::string message) {
  return add_site(origin_of(var), std::move(message));
}

int32_t Tables::kernel_sites(const ir::Var& invoke) {
  const std::string& name = invoke->as<ir::Invoke>()->function;
  const KernelInfo& info = kernels.at(name);
  const std::vector<std::string>& failures = info.failures;
  const auto origin = [&](size_t i) {
    return i < invoke->origins.size() ? invoke->origins[i] : "";
  };
  // Unless the first site has a failure, it stands for the kernel.
  const int32_t first = add_site(origin(failures[0].empty() ? info.principal : 0), failures[0]);
  out.program.work.push_back(work_at(first, invoke->origins, module.functions.at(name), info));
  size_t used = failures.size();
  while (used > 1 && failures[used - 1].empty()) --used;
  for (size_t i = 1; i < used; ++i) add_site(failures[i].empty() ? "" : origin(i), failures[i]);
  return first;
}

int32_t Tables::shape_sites(const ir::ShapeFunction& function) {
  if (function.checks.empty() && function.sizes.empty()) return add_site("", "");
  const int32_t first = count(out.program.sites);
  for (const auto& step : function.checks) add_site(step.origin, step.check.message.text);
  for (const auto& size : function.sizes) {
    const Shape any(size.type.shape.size(), ir::unknown_dim());
    add_site(size.origin, ir::message("a tensor of shape ", any, " is too large").text);
  }
  return first;
}

}  // namespace supple::emit
