#include "onnx/results.h"

namespace supple::importer {

void NodeResults::note(const std::string& origin, size_t position, const std::string& name,
                       const ir::Type& type) {
  std::vector<Result>& all = results_[origin];
  if (all.size() <= position) all.resize(position + 1);
  Result& result = all[position];
  if (result.name.empty()) {
    result = {name, type};
  } else if (result.type) {
    // Two nodes may have one name, and then nothing says which is meant.
    result.type = result.name == name ? join(*result.type, type) : std::nullopt;
  }
}

std::vector<NodeResults::Result> NodeResults::of(const std::string& origin) const {
  const auto found = results_.find(origin);
  return found == results_.end() ? std::vector<Result>{} : found->second;
}

void NodeResults::substitute(const shape::Substitution& symbols) {
  const auto replaced = [&](const Dim& dim) { return shape::substitute(dim, symbols); };
  for (auto& [origin, all] : results_) {
    for (Result& result : all) {
      if (result.type) result.type = map_dims(*result.type, replaced);
    }
  }
}

}  // namespace supple::importer
