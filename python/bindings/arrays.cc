#include "python/bindings/arrays.h"

#include <dlpack/dlpack.h>

#include <unordered_map>

#include <algorithm>
#include "python/bindings/strings.h"
#include "supple/error.h"
#include "supple/versioned_tensor.h"

namespace py = pybind11;

namespace supple::python {
namespace {

DType from_numpy(const py::dtype& dtype) {
  // A dtype's name is computed in Python, and takes longer than a small model's whole run.
  static std::unordered_map<int, DType> by_number;
  if (const auto known = by_number.find(dtype.num()); known != by_number.end())
    return known->second;
  const std::optional<DType> type = dtype_named(dtype.attr("name").cast<std::string>());
  if (!type) throw Error(str("an array of ", std::string(py::str(dtype))));
  return by_number[dtype.num()] = *type;
}

/// `object` as a C-contiguous array in this machine's byte order.
py::array densify(py::handle object) {
  const py::object native = object.attr("dtype").attr("newbyteorder")("=");
  return py::module_::import("numpy").attr("asarray")(object, native, "C");
}

Tensor from_array(py::array array) {
  if (holds_strings(array)) return to_strings(array);
  const DType type = from_numpy(array.dtype());
  if ((array.flags() & py::array::c_style) == 0 || array.dtype().byteorder() == '>') {
    array = densify(array);
  }
  auto* first = static_cast<std::byte*>(const_cast<void*>(array.data()));
  return {type,
          {array.shape(), array.shape() + array.ndim()},
          {std::make_shared<py::object>(array), first}};
}

py::object request_capsule(py::handle producer, Stream stream) {
  py::dict options;
  if (stream && py::hasattr(producer, "__dlpack_device__") &&
      py::int_(producer.attr("__dlpack_device__")()[py::int_(0)]).equal(py::int_(+kDLCUDA))) {
    options["stream"] = *stream;
  }
  try {
    return producer.attr("__dlpack__")(py::arg("max_version") = py::make_tuple(1, 0), **options);
  } catch (const py::error_already_set& error) {
    // The protocol's way to tell a producer from before DLPack 1.
    if (!error.matches(PyExc_TypeError)) throw;
    return producer.attr("__dlpack__")(**options);
  }
}

/// The capsule stays unconsumed, so it releases the producer's tensor when it dies itself.
Tensor from_producer(py::handle producer, Stream stream) {
  py::object capsule = request_capsule(producer, stream);
  const bool versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0;
  void* content =
      PyCapsule_GetPointer(capsule.ptr(), versioned ? "dltensor_versioned" : "dltensor");
  if (content == nullptr) throw py::error_already_set();
  VersionedTensor own;
  if (!versioned) {
    own.dl_tensor = static_cast<DLManagedTensor*>(content)->dl_tensor;
  } else if (const auto* given = static_cast<const VersionedTensor*>(content); given->is_known()) {
    own = *given;
  } else {
    throw Error("its version of DLPack is not supported");
  }
  own.manager_ctx = capsule.release().ptr();
  own.deleter = [](VersionedTensor* self) {
    // An output in a buffer can reach a consumer who releases it on any thread.
    const py::gil_scoped_acquire locked;
    Py_DECREF(self->manager_ctx);
    delete self;
  };
  return Tensor::from_dlpack_versioned((new VersionedTensor(own))->handle());
}

Error refusal(py::handle object, std::string_view reason) {
  return Error(str("an object of type ", Py_TYPE(object.ptr())->tp_name, ": ", reason));
}

}  // namespace

void refuse_object(py::handle object, const py::error_already_set& error) {
  if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
  if (!error.matches(PyExc_Exception)) throw error;
  throw refusal(object, std::string(py::repr(error.value())));
}

Tensor to_tensor(py::handle object, Stream stream) {
  try {
    if (py::isinstance<py::array>(object))
      return from_array(py::reinterpret_borrow<py::array>(object));
    if (py::isinstance(object, py::module_::import("numpy").attr("generic"))) {
      return from_array(densify(object));
    }
    if (py::isinstance<Tensor>(object)) return object.cast<Tensor>();
    if (!py::hasattr(object, "__dlpack__"))
      throw refusal(object, "pass a NumPy array or a DLPack tensor");
    try {
      return from_producer(object, stream);
    } catch (const Error& error) {
      throw refusal(object, error.what());
    }
  } catch (const py::error_already_set& error) {
    refuse_object(object, error);
  }
}

py::array to_array(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) return to_objects(tensor);
  using Memory = std::shared_ptr<std::byte>;
  auto memory = std::make_unique<Memory>(tensor.memory());
  const py::capsule owner(memory.get(), [](void* held) { delete static_cast<Memory*>(held); });
  std::ignore = memory.release();
  try {
    return {to_numpy(tensor.dtype()), tensor.shape(), tensor.data(), owner};
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw Error(str("NumPy cannot hold an output: ", std::string(py::str(error.value()))));
  }
}

py::dtype to_numpy(DType type) {
  if (type == DType::String) return py::dtype("O");
  // The references are never dropped, since statics are destroyed after the interpreter.
  static std::array<py::handle, 256> known;
  py::handle& dtype = known[static_cast<size_t>(type)];
  if (!dtype) {
    // Importing it teaches NumPy the names of the narrow types.
    if (compute_type(type) != type && type != DType::F16) py::module_::import("ml_dtypes");
    dtype = py::dtype(std::string(info(type).name)).release();
  }
  return py::reinterpret_borrow<py::dtype>(dtype);
}

}  // namespace supple::python
