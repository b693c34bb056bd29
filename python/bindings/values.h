#pragma once

#include <pybind11/pybind11.h>

#include "python/bindings/arrays.h"
#include "python/bindings/strings.h"
#include "supple/signature.h"
#include "supple/value.h"

/// Values to and from Python's objects, at any depth. All of it needs the GIL.
namespace supple::python {

/// The result must be destroyed with the GIL held. An object that is no value throws `Error` with
/// a phrase that describes it.
Value to_value(pybind11::handle object, Stream stream = {});

/// Whether only `type` can tell what an object stands for: a dict, which may be empty, or a list
/// or an array whose objects are taken for strings.
bool guides_reading(const ValueType& type);
/// `to_value` for such a type.
Value to_value(pybind11::handle object, const ValueType& type);

pybind11::object to_object(const Value& value);

}  // namespace supple::python
