#include "python/bindings/strings.h"

#include <algorithm>

#include "supple/error.h"

namespace py = pybind11;

namespace supple::python {
namespace {

py::object checked(PyObject* made) {
  if (made == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

void append(std::string& bytes, py::handle object) {
  if (PyBytes_Check(object.ptr())) {
    bytes += object.cast<std::string_view>();
  } else if (!PyUnicode_Check(object.ptr())) {
    append(bytes, py::str(object));
  } else if (PyUnicode_IS_ASCII(object.ptr())) {
    bytes.append(static_cast<const char*>(PyUnicode_DATA(object.ptr())),
                 PyUnicode_GET_LENGTH(object.ptr()));
  } else {
    append(bytes, checked(PyUnicode_AsEncodedString(object.ptr(), "utf-8", "surrogateescape")));
  }
}

/// NumPy fills up its fixed-width strings with zeros. ASCII needs no Python object on the way.
void append(std::string& bytes, std::u32string_view text) {
  text = text.substr(0, text.find_last_not_of(U'\0') + 1);
  if (std::ranges::all_of(text, [](char32_t code) { return code < 0x80; })) {
    for (const char32_t code : text) bytes += static_cast<char>(code);
  } else {
    append(bytes,
           checked(PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, text.data(), std::ssize(text))));
  }
}

}  // namespace

py::str to_text(std::string_view text) {
  return checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<py::ssize_t>(text.size()), "surrogateescape"));
}

std::string to_bytes(py::handle text) {
  PyObject* encoded = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape");
  if (encoded != nullptr) return py::reinterpret_steal<py::bytes>(encoded);
  PyErr_Clear();
  throw Error(str(std::string(py::repr(text)), " is not a valid name"));
}

bool holds_strings(const py::array& array) {
  const char kind = array.dtype().kind();
  if (kind != 'O') return kind == 'U' || kind == 'S' || kind == 'T';
  const py::list objects = array.attr("flat");
  return std::all_of(objects.begin(), objects.end(), [](py::handle object) {
    return PyUnicode_Check(object.ptr()) || PyBytes_Check(object.ptr());
  });
}

Tensor to_strings(const py::array& array) {
  std::string bytes;
  std::vector<size_t> ends;
  ends.reserve(array.size());
  const bool is_plain = array.dtype().kind() == 'U' && array.dtype().byteorder() != '>' &&
                        (array.flags() & py::array::c_style) != 0 &&
                        reinterpret_cast<uintptr_t>(array.data()) % alignof(char32_t) == 0;
  if (is_plain) {
    const size_t width = array.itemsize() / sizeof(char32_t);
    const auto* next = static_cast<const char32_t*>(array.data());
    for (py::ssize_t left = array.size(); left > 0; --left, next += width) {
      append(bytes, std::u32string_view(next, width));
      ends.push_back(bytes.size());
    }
  } else {
    for (const py::handle object : py::list(array.attr("flat"))) {
      append(bytes, object);
      ends.push_back(bytes.size());
    }
  }
  std::vector<std::string_view> strings;
  strings.reserve(ends.size());
  size_t start = 0;
  for (const size_t end : ends) {
    strings.emplace_back(bytes.data() + start, end - start);
    start = end;
  }
  return Tensor::of_strings({array.shape(), array.shape() + array.ndim()}, strings);
}

py::array to_objects(const Tensor& strings) {
  py::array array(py::dtype("O"), strings.shape());
  auto* objects = static_cast<PyObject**>(array.mutable_data());
  for (py::ssize_t i = 0, count = array.size(); i < count; ++i)
    Py_XSETREF(objects[i], to_text(strings.string(i)).release().ptr());
  return array;
}

}  // namespace supple::python
