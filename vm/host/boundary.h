#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "supple/signature.h"
#include "supple/value.h"
#include "vm/host/carried_state.h"
#include "vm/memory/heap.h"

/// Conversions between the caller's values and a VM's. Neither recurses, so values may nest to any
/// depth.
namespace supple::vm {

/// The position of a port in the signature. Throws `Error` with the known names if there is none.
size_t input_number(const Signature& signature, const std::string& name);
size_t output_number(const Signature& signature, const std::string& name);

/// Why a VM with this heap cannot reach `tensor`; empty if it can.
std::string misplacement(const Tensor& tensor, const Heap& heap);

/// Checks `inputs`, and `state` for those that are left out, against the signature, and appends
/// them to `result` in its order. The result borrows their memory. Throws `Error` with the input's
/// name, what was expected and what came.
void import_inputs(const Signature& signature, const std::map<std::string, Value>& inputs,
                   const CarriedState& state, std::span<const Register> constants, Heap& heap,
                   HeldList& result);

/// The same for one value of the type of `port`.
void import_value(const Signature& signature, const Port& port, const Value& value, Heap& heap,
                  HeldList& result);

/// Converts the tuple that the entry function returns. It takes the storage of the tensors where it
/// can, so afterwards `tuple` may only be released. `buffers` is as `match_buffers` gives it. The
/// outputs that `state` keeps may share memory with each other and with the earlier state.
std::vector<Value> export_outputs(const Signature& signature, Register tuple,
                                  std::span<const Tensor* const> buffers, const CarriedState& state,
                                  Heap& heap);

/// The same for one value of the type of `port`, which then belongs to the caller.
Value export_value(const Signature& signature, const Port& port, Register value, Heap& heap);

/// `value` with each tensor that is on a device replaced by a copy.
Value copy_to_host(const Value& value);

template <typename Visit>
void for_each_tensor(const Value& root, Visit visit) {
  std::vector<const Value*> waiting;
  for (const Value* value = &root;; waiting.pop_back()) {
    if (value->kind() == Value::Kind::Tensor) visit(value->tensor());
    for (const Value& element : value->elements()) waiting.push_back(&element);
    if (waiting.empty()) return;
    value = waiting.back();
  }
}

/// The constructors of a data type, whose definition the verifier has found.
inline const std::vector<DataDefinition::Constructor>& constructors_of(const Signature& signature,
                                                                       const ValueType& type) {
  return std::ranges::find(signature.data_types, type.name, &DataDefinition::name)->constructors;
}

}  // namespace supple::vm
