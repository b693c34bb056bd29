#pragma once

#include "plugin/ort.h"
#include "supple/value.h"

/// Tensors to and from ONNX Runtime's. It packs elements that are narrower than a byte, and only
/// those are copied.
namespace supple::plugin {

inline bool is_packed(DType type) { return info(type).bits < 8; }

/// The result may borrow the memory of `value`.
Tensor to_tensor(const Ort::ConstValue& value);

/// Writes the elements of `tensor` to `memory`, unless they lie there.
void store(const Tensor& tensor, void* memory);

}  // namespace supple::plugin
