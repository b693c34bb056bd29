#pragma once

#include <pybind11/numpy.h>

#include <string>
#include <string_view>

#include "supple/value.h"

/// Text to and from Python. A model's names and strings may be any bytes, and what is not UTF-8 is
/// carried as Python does in file names. All of it needs the GIL.
namespace supple::python {

pybind11::str to_text(std::string_view text);
std::string to_bytes(pybind11::handle text);

/// Whether each element is a string or bytes.
bool holds_strings(const pybind11::array& array);

/// Reads an array of NumPy's own strings, or of objects. As in ONNX Runtime, an object that is
/// neither `str` nor `bytes`, such as a NaN for a missing value, stands for what `str` makes of it.
Tensor to_strings(const pybind11::array& array);

/// An array of `str` objects.
pybind11::array to_objects(const Tensor& strings);

}  // namespace supple::python
