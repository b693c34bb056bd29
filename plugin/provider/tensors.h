#pragma once

#include "plugin/ort.h"
#include "supple/value.h"

/// Tensors to and from ONNX Runtime's. It packs elements that are narrower than a byte. Only
/// those, and strings, are copied.
namespace supple::plugin {

/// Whether both keep elements of `type` in the same way.
inline bool is_alike(DType type) { return info(type).bits >= 8 && type != DType::String; }

/// The result may borrow the memory of `value`.
Tensor to_tensor(const Ort::ConstValue& value);

/// Writes the elements of `tensor` to `value`, unless they lie there.
void store(const Tensor& tensor, Ort::UnownedValue value);

}  // namespace supple::plugin
