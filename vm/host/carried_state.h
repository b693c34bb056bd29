#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/program.h"
#include "supple/value.h"
#include "vm/interpreter/caches.h"

namespace supple::vm {

/// The outputs that a VM keeps, to be inputs of its next run. Only key/value caches are ever
/// written to, and that can be taken back, so a run that fails leaves all as it was. One thread at
/// a time uses it.
class CarriedState {
 public:
  /// `bindings` has an output's name for an input's. Throws `Error` if a name is unknown, or if the
  /// output could never fit the input. With `grows_in_place`, so do the caches that it can.
  CarriedState(const Program& program, const std::map<std::string, std::string>& bindings,
               bool grows_in_place);

  bool keeps(size_t output) const { return kept_[output]; }
  /// The number of the output that is bound to an input, if there is one.
  std::optional<size_t> source_of(size_t input) const { return sources_[input]; }
  /// What the last run left for an input, or null. A cache may have room between its lines, so
  /// only the program may read its elements.
  const Value* find(size_t input) const;
  /// The same as any other value, in the host's memory. An empty optional if there is none.
  Value dense(size_t input) const;
  /// Those in the device's memory, or in the host's.
  int64_t bytes(bool on_device) const;

  /// For each of the program's caches, in a run that is given `inputs`.
  std::vector<CacheUse> cache_uses(const std::map<std::string, Value>& inputs);
  /// Takes back what a run has written without coming to `advance`: it failed, or it is the
  /// parent's of a forked child. Whoever reads the state calls this first.
  void recover() { undo_.roll_back(); }

  /// Takes the kept ones among the `outputs` of a run, and leaves empty optionals in their place.
  void advance(std::span<Value> outputs, std::span<const CacheUse> caches);
  /// As `VM::truncate_state`.
  void truncate(int64_t length, int64_t axis, const std::vector<std::string>& inputs);
  void reset();

 private:
  struct Entry {
    Value value;
    const Cache* cache = nullptr;  ///< If it grows in place.
    CacheLayout layout = {};
  };

  bool grows(const Cache& cache) const;
  const Entry* entry(size_t input) const;
  Entry truncated(size_t input, int64_t length, int64_t axis) const;

  const Program& program_;
  std::vector<std::optional<size_t>> sources_;
  std::vector<bool> kept_;
  bool is_bound_;
  bool grows_in_place_;
  /// By output. It is replaced in one step, so a child that is forked at any time finds it whole.
  std::unique_ptr<const std::vector<Entry>> entries_;
  UndoLog undo_;
};

}  // namespace supple::vm
