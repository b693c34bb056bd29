#include "vm/loading/derived_constants.h"

#include <algorithm>
#include <utility>

#include "format/shapes.h"
#include "supple/error.h"
#include "supple/value.h"

namespace supple::vm {
namespace {

/// So a small file cannot claim much memory.
constexpr int64_t kMostGrowth = 36;

void require(bool fits) {
  if (!fits) throw Error("the file is damaged: a derived constant does not fit its source");
}

int64_t count_of(const Constant& constant) {
  return byte_size(constant.type, constant.shape) / size_of(DType::F32);
}

}  // namespace

bool is_derived(const Program& program, size_t number) {
  return std::ranges::any_of(program.derivations, [&](const Derivation& derivation) {
    return std::cmp_equal(derivation.result, number);
  });
}

void derive_constants(Program& program) {
  const auto constant = [&](int32_t number) -> Constant& {
    require(number >= 0 && number < std::ssize(program.constants) &&
            program.constants[number].type == DType::F32);
    return program.constants[number];
  };
  const auto elements = [&](int32_t number) {
    const Constant& given = constant(number);
    require(!is_derived(program, number) && count_of(given) > 0 &&
            reinterpret_cast<uintptr_t>(given.data.get()) % alignof(float) == 0);
    return std::span(reinterpret_cast<const float*>(given.data.get()), count_of(given));
  };
  for (const Derivation& each : program.derivations) {
    if (constant(each.result).data) continue;
    const std::span source = elements(each.source);
    const std::span matrix = elements(each.matrix);
    const std::vector<int64_t>& sizes = constant(each.matrix).shape;
    require(sizes.size() == 2 && sizes[0] <= kMostGrowth * sizes[1]);
    const int64_t slices = std::ssize(source) / sizes[1];
    Constant& result = constant(each.result);
    require(each.length > 0 && std::ssize(source) % sizes[1] == 0 && slices % each.length == 0 &&
            count_of(result) == slices * sizes[0]);
    const Tensor memory = Tensor::empty(DType::F32, result.shape);
    derive(source, matrix, sizes[1], each.length, memory.data<float>());
    result.data = memory.memory();
  }
}

}  // namespace supple::vm
