#pragma once

#include <dlpack/dlpack.h>

#include <optional>

#include "supple/value.h"
#include "supple/versioned_tensor.h"

namespace supple::vm {

/// Nothing for the types that DLPack cannot hold.
std::optional<DLDataType> dlpack_type(DType type);

/// Describes `tensor`, and points into it. Throws `Error` if DLPack cannot hold its elements.
DLTensor dlpack_view(const Tensor& tensor);

}  // namespace supple::vm
