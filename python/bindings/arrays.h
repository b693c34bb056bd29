#pragma once

#include <pybind11/numpy.h>

#include "supple/value.h"

/// Tensors to and from Python's arrays. All of it needs the GIL.
namespace supple::python {

/// Nothing, for a VM without a device.
using Stream = std::optional<uintptr_t>;

/// Reads a NumPy array or scalar, or a DLPack producer. Only strings, and elements that are strided
/// or of the other byte order, are copied. The result must be destroyed with the GIL held. Anything
/// else throws `Error` with a phrase that describes it. A producer on a GPU is told of `stream`,
/// DLPack's number for the one that will read it.
Tensor to_tensor(pybind11::handle object, Stream stream = {});

/// Turns what Python has raised while reading `object` into such an `Error`.
[[noreturn]] void refuse_object(pybind11::handle object, const pybind11::error_already_set& error);

/// A writable array that shares the tensor's elements, unless they are strings.
pybind11::array to_array(const Tensor& tensor);

pybind11::dtype to_numpy(DType type);

}  // namespace supple::python
