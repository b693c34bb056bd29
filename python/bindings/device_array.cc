#include "python/bindings/device_array.h"

#include <dlpack/dlpack.h>
#include <pybind11/stl.h>

#include <optional>
#include <string>

#include "python/bindings/arrays.h"
#include "python/bindings/gil.h"
#include "supple/error.h"
#include "supple/versioned_tensor.h"

namespace py = pybind11;

namespace supple::python {
namespace {

py::tuple dlpack_device(const Tensor& tensor) { return py::make_tuple(+kDLCUDA, tensor.device()); }

/// `tensor` for a consumer that uses it in DLPack's `stream`, and may drop it before that is done.
Tensor lent_to(const Tensor& tensor, std::optional<intptr_t> stream) {
  // -1 is no stream, and those up to 2 are default ones.
  if (stream.value_or(0) <= 2) return tensor;
  void* handle = reinterpret_cast<void*>(*stream);  // NOLINT(performance-no-int-to-ptr)
  const auto give_back = [tensor, handle](std::byte*) {
    try {
      tensor.keep_for_stream(handle);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is then never reused
    }
  };
  return {tensor.dtype(),
          tensor.shape(),
          {tensor.data<std::byte>(), give_back},
          tensor.device().value_or(0)};
}

/// A consumer takes the tensor over by renaming the capsule.
template <typename Managed>
py::capsule wrap(Managed* managed) {
  static constexpr const char* kName =
      std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";
  return py::capsule(managed, kName, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kName) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName));
    unused->deleter(unused);
  });
}

/// The elements are complete, so no stream needs to wait for them.
py::capsule to_capsule(const Tensor& tensor, std::optional<intptr_t> stream,
                       std::optional<std::pair<int64_t, int64_t>> max_version, py::handle device,
                       std::optional<bool> copy) {
  if (copy.value_or(false) || !(device.is_none() || dlpack_device(tensor).equal(device))) {
    py::set_error(PyExc_BufferError,
                  "a DeviceArray is only shared, where it is; numpy() copies it");
    throw py::error_already_set();
  }
  const Tensor lent = lent_to(tensor, stream);
  if (!max_version || max_version->first < VersionedTensor::kMajor) return wrap(lent.to_dlpack());
  return wrap(VersionedTensor::of(lent.to_dlpack_versioned()));
}

py::array copy_to_host(const Tensor& tensor) {
  return to_array([&] {
    const Unlocked unlocked;
    return tensor.to_host();
  }());
}

py::tuple shape_of(const Tensor& tensor) { return py::cast(tensor.shape()); }

}  // namespace

void bind_device_array(py::module_& module) {
  py::class_<Tensor>(module, "DeviceArray",
                     "An output on a GPU. It is a DLPack producer, and serves as an input too.")
      .def_property_readonly("shape", shape_of)
      .def_property_readonly("dtype", [](const Tensor& self) { return to_numpy(self.dtype()); })
      .def_property_readonly("device", &Tensor::device, "The number of its CUDA device.")
      .def("numpy", copy_to_host, "A copy in the host's memory.")
      .def("__dlpack_device__", dlpack_device)
      .def("__dlpack__", to_capsule, py::kw_only(), py::arg("stream") = py::none(),
           py::arg("max_version") = py::none(), py::arg("dl_device") = py::none(),
           py::arg("copy") = py::none())
      .def("__repr__",
           [](const Tensor& self) {
             return str("DeviceArray(", self.dtype(),
                        ", shape=", std::string(py::repr(shape_of(self))),
                        ", device=", self.device().value_or(0), ")");
           })
      .attr("__module__") = "supple";
}

}  // namespace supple::python
