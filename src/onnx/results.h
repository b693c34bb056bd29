#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/type.h"

namespace supple::importer {

/// What each node gives, in the model's own names and layout, which no pass keeps.
class NodeResults {
 public:
  struct Result {
    std::string name;
    std::optional<ir::Type> type;
  };

  /// A node may be imported several times, as in a loop. Its type then has what all times share.
  void note(const std::string& origin, size_t position, const std::string& name,
            const ir::Type& type);

  /// Of the node that errors name `origin`. It may use symbols that the module has lost.
  std::vector<Result> of(const std::string& origin) const;

  /// For a module whose symbols are replaced.
  void substitute(const shape::Substitution& symbols);

 private:
  std::unordered_map<std::string, std::vector<Result>> results_;
};

}  // namespace supple::importer
