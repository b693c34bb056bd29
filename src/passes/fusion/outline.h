#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/facts.h"
#include "passes/fusion/groups.h"

namespace supple::passes {

/// Makes kernel functions of groups of applications. Symbolic dims become parameters, so groups
/// that differ only in those, and in their weights, share one function.
class Outliner {
 public:
  explicit Outliner(ir::Module& module) : module_(module) {}

  /// A call that computes the result of `group`. `facts` hold where it runs.
  ir::Call outline(const Group& group, const ir::Facts& facts);

 private:
  ir::Module& module_;
  std::map<std::string, std::string> names_;  ///< Of the functions so far, by their text.
  std::map<std::string, int> alike_;  ///< How many have one text once their positions are hidden.
};

}  // namespace supple::passes
