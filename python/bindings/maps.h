#pragma once

#include <pybind11/pybind11.h>

#include "supple/signature.h"
#include "supple/value.h"

/// Maps to and from Python's dicts. All of it needs the GIL.
namespace supple::python {

/// A dict with other keys or values than `type` has throws `Error` with a phrase that describes it.
Value to_map(pybind11::handle dict, const ValueType& type);

/// A dict, or for a matrix of values a list with one for each row.
pybind11::object to_dicts(const Value& map);

}  // namespace supple::python
