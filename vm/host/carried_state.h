#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "supple/signature.h"
#include "supple/value.h"

namespace supple::vm {

/// The outputs that a VM keeps, to be inputs of its next run. Nothing ever writes to their
/// elements, so a run that fails leaves them as they were. One thread at a time uses it.
class CarriedState {
 public:
  /// `bindings` has an output's name for an input's. Throws `Error` if a name is unknown, or if the
  /// output could never fit the input.
  CarriedState(const Signature& signature, const std::map<std::string, std::string>& bindings);

  bool keeps(size_t output) const { return kept_[output]; }
  /// The number of the output that is bound to an input, if there is one.
  std::optional<size_t> source_of(size_t input) const { return sources_[input]; }
  /// What the last run left for an input, or null.
  const Value* find(size_t input) const;
  /// Those in the device's memory, or in the host's.
  int64_t bytes(bool on_device) const;

  /// Takes the kept ones among the `outputs` of a run, and leaves empty optionals in their place.
  void advance(std::span<Value> outputs);
  void reset() { values_.reset(); }

 private:
  std::vector<std::optional<size_t>> sources_;
  std::vector<bool> kept_;
  bool is_bound_;
  /// By output. It is replaced in one step, so a child that is forked at any time finds it whole.
  std::unique_ptr<const std::vector<Value>> values_;
};

}  // namespace supple::vm
