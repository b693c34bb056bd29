#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "passes/memory/footprint.h"

namespace supple::passes {

/// What an abstract run knows of a value.
struct Held {
  std::set<size_t> storages = {};  ///< Those that it may keep alive.
  Shape shape = {};                ///< At most this, with `?` where nothing is known. May be empty.
  std::vector<Held> fields = {};   ///< Of a tuple. May be empty.
};

/// Counts the references to storages, and notes those that are alive each time that their number
/// is about to fall. Its work does not grow with the number of values that are alive.
class LiveStorages {
 public:
  Held find(const ir::Node* value) const;
  void bind(const ir::Node* value, Held held);
  void kill(const ir::Node* value);
  /// Says that the next storage to be bound is a new one.
  void grow() { has_grown_ = true; }

  /// Starts an arm of a branch, which runs if `condition` holds, or a call.
  void enter(const Dim& condition);
  /// Undoes all since `enter`, and gives the earlier values that were killed.
  std::set<const ir::Node*> leave();

  /// Nothing, if listing them would take too much memory.
  std::optional<std::vector<Footprint::Moment>> finish();

 private:
  void replace(const ir::Node* value, std::optional<Held> held);
  void note_moment();

  std::unordered_map<const ir::Node*, Held> values_;
  std::map<size_t, int> references_;
  /// For each scope that is open: what the values that it has changed were before.
  std::vector<std::unordered_map<const ir::Node*, std::optional<Held>>> scopes_;
  Shape conditions_;
  bool has_grown_ = false;
  size_t listed_ = 0;
  std::vector<Footprint::Moment> moments_;
};

}  // namespace supple::passes
