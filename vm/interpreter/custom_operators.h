#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/custom_call.h"
#include "supple/custom_operator.h"
#include "vm/memory/heap.h"

namespace supple::vm {

/// Throws `Error` unless `operators` has one function for each of `calls`, with its signature.
void check_operators(std::span<const CustomCall> calls, std::span<const CustomOperator> operators);

/// A node's call of the host's operator, in one machine. It keeps its lists from call to call, so
/// the steady state allocates nothing. What it is given must outlive it.
class CustomCaller final : public OperatorCall {
 public:
  /// `operators` have passed `check_operators`.
  CustomCaller(const CustomCall& call, std::span<const CustomOperator> operators, Heap& heap);

  /// Gives a tuple of the outputs, which the caller owns. Errors name `origin`.
  Register run(std::string_view origin, std::span<const Register> operands,
               std::span<const int64_t> sizes);

  /// Forgets how large the outputs have been.
  void trim();

  std::string_view node() const override { return origin_; }
  const std::map<std::string, NodeAttribute>& attributes() const override { return attributes_; }
  size_t input_count() const override { return inputs_.size(); }
  size_t output_count() const override { return outputs_.size(); }
  bool has_input(size_t position) const override;
  TensorView input(size_t position) const override;
  TensorView output(size_t position) const override;
  TensorView resize(size_t position, std::span<const int64_t> shape) override;
  void assign(size_t position, const Tensor& value) override;

 private:
  struct Output {
    std::span<const int64_t> sizes;  ///< As the shape function gave them.
    int64_t room = 0;                ///< The bytes of its storage.
    bool is_settled = false;         ///< Whether it has its true shape.
    AllocationHint hint;
  };

  void take_operands(std::span<const Register> operands);
  void prepare_outputs(std::span<const int64_t> sizes);
  void release_outputs();
  void allocate(size_t position, std::span<const int64_t> shape);
  void require_position(std::string_view what, size_t position, size_t count) const;
  void require_allowed(size_t position, DType type, std::span<const int64_t> shape) const;
  /// "the custom operator 'NAME'".
  std::string subject() const;

  const CustomCall& call_;
  const CustomOperator& operator_;
  Heap& heap_;
  std::map<std::string, NodeAttribute> attributes_;
  std::string_view origin_;
  std::vector<Register> inputs_;
  std::vector<Output> outputs_;
  std::vector<Register> results_;  ///< A tensor for each output that has memory.
};

}  // namespace supple::vm
