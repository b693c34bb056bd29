#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "supple/signature.h"
#include "supple/value.h"
#include "vm/heap.h"

/// Conversions between the caller's values and a VM's. Neither recurses, so values may nest to any
/// depth.
namespace supple::vm {

/// Checks `inputs` against the signature and appends them to `result`, in its order. The result
/// borrows their memory. Throws `Error` with the input's name, what was expected and what came.
void import_inputs(const Signature& signature, const std::map<std::string, Value>& inputs,
                   std::span<const Register> constants, Heap& heap, HeldList& result);

/// Converts the tuple that the entry function returns. It takes the storage of the tensors where it
/// can, so afterwards `tuple` may only be released.
std::vector<Value> export_outputs(const Signature& signature, Register tuple, MemoryPool& memory);

/// The constructors of a data type, whose definition the verifier has found.
inline const std::vector<DataDefinition::Constructor>& constructors_of(const Signature& signature,
                                                                       const ValueType& type) {
  return std::ranges::find(signature.data_types, type.name, &DataDefinition::name)->constructors;
}

}  // namespace supple::vm
