#include "python/bindings/maps.h"

#include "python/bindings/arrays.h"
#include "supple/error.h"

namespace py = pybind11;

namespace supple::python {
namespace {

/// NumPy would also take a string for a number, or a float for an integer.
bool fits(py::handle item, DType type) {
  if (type == DType::String) return PyUnicode_Check(item.ptr()) || PyBytes_Check(item.ptr());
  return (is_float(type) ? PyNumber_Check(item.ptr()) : PyIndex_Check(item.ptr())) != 0;
}

Tensor to_vector(const py::list& items, DType type) {
  for (const py::handle item : items) {
    if (!fits(item, type))
      throw Error(str("a dict that holds an object of type ", Py_TYPE(item.ptr())->tp_name));
  }
  return to_tensor(
      py::module_::import("numpy").attr("fromiter")(items, to_numpy(type), items.size()));
}

py::list to_list(const Tensor& tensor) { return to_array(tensor).attr("ravel")().attr("tolist")(); }

}  // namespace

Value to_map(py::handle dict, const ValueType& type) {
  return Value::map(to_vector(dict.attr("keys")(), type.elements[0].dtype),
                    to_vector(dict.attr("values")(), type.elements[1].dtype));
}

py::object to_dicts(const Value& map) {
  const std::vector<int64_t>& shape = map.elements()[1].tensor().shape();
  const py::list keys = to_list(map.elements()[0].tensor());
  const py::list values = to_list(map.elements()[1].tensor());
  auto value = values.begin();
  const auto next_dict = [&] {
    py::dict dict;
    for (const py::handle key : keys) dict[key] = *value++;
    return dict;
  };
  if (shape.size() == 1) return next_dict();
  py::list dicts(shape[0]);
  for (int64_t row = 0; row < shape[0]; ++row) dicts[row] = next_dict();
  return dicts;
}

}  // namespace supple::python
