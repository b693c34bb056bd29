#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "format/program.h"
#include "supple/vm.h"

/// Programs and values for tests that have no compiler.
namespace supple::vm::test {

/// A program with inputs "a", "b" and so on, and outputs "out0", "out1" and so on.
///
/// `text` has an instruction on each line, much as the disassembler prints it; "!N" is its site.
/// "def PARAMETERS SLOT_PARAMETERS" starts the next function. Each has 16 registers and 16 slots.
/// Sites 0 and 1 belong to node 'first' and node 'second', and site 2 has no origin. The kernels
/// are those of assembler.cc.
Program assemble(const std::vector<ValueType>& inputs, const std::vector<ValueType>& outputs,
                 std::string_view text);

/// A tensor of any rank.
ValueType any(DType dtype = DType::I64);
ValueType sequence_of(ValueType element);

/// The data type List, of `Nil()` and `Cons(int64, List)`, which every assembled program defines.
ValueType list_type();

/// The message of the `Error` that `action` throws.
std::string error_of(const std::function<void()>& action);

template <typename T = int64_t>
Tensor tensor(std::vector<int64_t> shape, const std::vector<T>& values, DType dtype = DType::I64) {
  Tensor result = Tensor::empty(dtype, std::move(shape));
  std::ranges::copy(values, result.data<T>());
  return result;
}

inline Tensor scalar(int64_t value) { return tensor({}, {value}); }

inline Constant constant(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), tensor.memory()};
}

template <typename T = int64_t>
std::vector<T> values_of(const Value& value) {
  const T* first = value.tensor().data<T>();
  return {first, first + value.tensor().size()};
}

inline Tensor strings(const std::vector<std::string_view>& texts) {
  return Tensor::of_strings({std::ssize(texts)}, texts);
}

using Strings = std::vector<std::string>;

inline Strings strings_of(const Value& value) {
  Strings texts;
  for (int64_t i = 0; i < value.tensor().size(); ++i) texts.emplace_back(value.tensor().string(i));
  return texts;
}

using Ints = std::vector<int64_t>;

}  // namespace supple::vm::test
