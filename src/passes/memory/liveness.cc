#include "passes/memory/liveness.h"

namespace supple::passes {
namespace {

/// Of the storages of all moments together.
constexpr size_t kMostListed = size_t{1} << 20;

}  // namespace

Held LiveStorages::find(const ir::Node* value) const {
  const auto found = values_.find(value);
  return found == values_.end() ? Held{} : found->second;
}

void LiveStorages::bind(const ir::Node* value, Held held) {
  if (!scopes_.empty()) scopes_.back().emplace(value, std::nullopt);
  replace(value, std::move(held));
}

void LiveStorages::kill(const ir::Node* value) {
  const auto found = values_.find(value);
  if (found == values_.end()) return;
  if (!scopes_.empty()) scopes_.back().emplace(value, found->second);
  replace(value, std::nullopt);
}

void LiveStorages::replace(const ir::Node* value, std::optional<Held> held) {
  if (const auto old = values_.extract(value)) {
    for (const size_t storage : old.mapped().storages) {
      if (references_.at(storage) == 1) note_moment();
      if (--references_.at(storage) == 0) references_.erase(storage);
    }
  }
  if (!held) return;
  for (const size_t storage : held->storages) ++references_[storage];
  values_.emplace(value, std::move(*held));
}

void LiveStorages::enter(const Dim& condition) {
  note_moment();
  scopes_.emplace_back();
  conditions_.push_back(condition);
}

std::set<const ir::Node*> LiveStorages::leave() {
  note_moment();
  std::set<const ir::Node*> killed;
  for (auto& [value, before] : scopes_.back()) {
    if (before) killed.insert(value);
    replace(value, std::move(before));
  }
  scopes_.pop_back();
  conditions_.pop_back();
  return killed;
}

void LiveStorages::note_moment() {
  if (!std::exchange(has_grown_, false)) return;
  listed_ += references_.size();
  if (listed_ > kMostListed) return;
  Footprint::Moment& moment = moments_.emplace_back(Footprint::Moment{{}, conditions_});
  std::erase(moment.conditions, Dim(1));
  for (const auto& [storage, count] : references_) moment.storages.push_back(storage);
}

std::optional<std::vector<Footprint::Moment>> LiveStorages::finish() {
  note_moment();
  if (listed_ > kMostListed) return std::nullopt;
  return std::move(moments_);
}

}  // namespace supple::passes
