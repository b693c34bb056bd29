#include "vm/host/carried_state.h"

#include <algorithm>
#include <utility>

#include "supple/error.h"
#include "supple/executable.h"
#include "vm/host/boundary.h"

namespace supple::vm {
namespace {

using Kind = ValueType::Kind;

/// Whether some value has both types. Each run checks the value itself.
bool may_fit(const ValueType& first, const ValueType& second) {
  if (first.kind == Kind::Optional) return may_fit(first.elements[0], second);
  if (second.kind == Kind::Optional) return may_fit(first, second.elements[0]);
  if (first.kind != second.kind || first.name != second.name) return false;
  if (first.kind != Kind::Tensor)
    return std::ranges::equal(first.elements, second.elements, may_fit);
  if (first.dtype != second.dtype) return false;
  return !first.shape || !second.shape ||
         std::ranges::equal(*first.shape, *second.shape, [](const Axis& a, const Axis& b) {
           return a.size < 0 || b.size < 0 || a.size == b.size;
         });
}

}  // namespace

CarriedState::CarriedState(const Signature& signature,
                           const std::map<std::string, std::string>& bindings)
    : sources_(signature.inputs.size()),
      kept_(signature.outputs.size()),
      is_bound_(!bindings.empty()) {
  for (const auto& [input_name, output_name] : bindings) {
    const size_t input = input_number(signature, input_name);
    const size_t output = output_number(signature, output_name);
    const ValueType& taken = signature.inputs[input].type;
    const ValueType& given = signature.outputs[output].type;
    if (!may_fit(taken, given)) {
      throw Error(str("output '", output_name, "' cannot be the state of input '", input_name,
                      "': it is ", to_string(given), ", and the input is ", to_string(taken)));
    }
    sources_[input] = output;
    kept_[output] = true;
  }
}

const Value* CarriedState::find(size_t input) const {
  return values_ && sources_[input] ? &(*values_)[*sources_[input]] : nullptr;
}

int64_t CarriedState::bytes(bool on_device) const {
  int64_t total = 0;
  if (!values_) return total;
  for (const Value& value : *values_) {
    for_each_tensor(value, [&](const Tensor& tensor) {
      if (tensor.device().has_value() == on_device) total += tensor.bytes();
    });
  }
  return total;
}

void CarriedState::advance(std::span<Value> outputs) {
  if (!is_bound_) return;
  auto next = std::make_unique<std::vector<Value>>(outputs.size());
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (kept_[output]) std::swap((*next)[output], outputs[output]);
  }
  values_ = std::move(next);
}

}  // namespace supple::vm
