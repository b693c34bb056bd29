#pragma once

#include <forward_list>
#include <map>
#include <string>
#include <vector>

#include "supple/vm.h"
#include "vm/host/carried_state.h"
#include "vm/interpreter/output_memory.h"

namespace supple::vm {

/// The memory that the caller provides for outputs, before a run or when it is asked. It tells
/// `caches` of theirs. What it is given must outlive it.
class OutputBuffers final : public OutputMemory {
 public:
  /// Throws `Error` for a buffer that cannot serve its output, or that overlaps an input or another
  /// buffer.
  OutputBuffers(const Program& program, const RunOptions& request,
                const std::map<std::string, Value>& inputs, const CarriedState& state,
                std::span<CacheUse> caches);

  const Tensor* find(size_t output) const override {
    return output < matched_.size() ? matched_[output] : nullptr;
  }
  bool wants_shapes() const override { return request_.buffer_for != nullptr; }
  void learn_shape(size_t output, std::span<const int64_t> shape) override;

  /// The buffer for each output, or null; nothing at all if the caller provides none.
  std::span<const Tensor* const> all() const { return matched_; }
  /// Restores the pasts that a failed run has overwritten.
  void roll_back() { undo_.roll_back(); }

 private:
  const Tensor* past_in(size_t output, const Tensor& buffer) const;
  std::string overlapped(size_t output, const Tensor& buffer) const;
  void use(size_t output, const Tensor& buffer);

  const Program& program_;
  const RunOptions& request_;
  const std::map<std::string, Value>& inputs_;
  const CarriedState& state_;
  std::span<CacheUse> caches_;
  std::vector<const Tensor*> matched_;
  std::forward_list<Tensor> provided_;  ///< By `buffer_for`.
  UndoLog undo_;
};

}  // namespace supple::vm
