#include "python/bindings/values.h"

#include <pybind11/gil_safe_call_once.h>

#include <iterator>
#include <unordered_set>

#include "python/bindings/arrays.h"
#include "python/bindings/maps.h"
#include "supple/error.h"

namespace py = pybind11;

namespace supple::python {
namespace {

const py::object& data_class() {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<py::object> stored;
  return stored
      .call_once_and_store_result([] { return py::module_::import("supple._data").attr("Data"); })
      .get_stored();
}

/// Converts an object in post-order, with its path on the heap.
class ObjectReader {
 public:
  explicit ObjectReader(Stream stream) : stream_(stream) {}

  Value read(py::handle root) {
    visit(root);
    while (!path_.empty()) {
      Parent& parent = path_.back();
      if (parent.visited < parent.children.size()) {
        visit(parent.children[parent.visited++]);
      } else {
        finish(parent);
        path_.pop_back();
      }
    }
    return std::move(done_.back());
  }

 private:
  struct Parent {
    py::handle object;
    Value::Kind kind;
    py::tuple children;  ///< A snapshot, since a producer's code may change a list.
    size_t visited = 0;
  };

  void visit(py::handle object) {
    const auto open = [&](Value::Kind kind, const py::object& children) {
      if (!on_path_.insert(object.ptr()).second) throw Error("a value that contains itself");
      path_.push_back({object, kind, py::tuple(children)});
    };
    if (object.is_none()) {
      done_.emplace_back();
    } else if (py::isinstance<py::list>(object)) {
      open(Value::Kind::Sequence, py::reinterpret_borrow<py::object>(object));
    } else if (py::isinstance<py::tuple>(object)) {
      open(Value::Kind::Tuple, py::reinterpret_borrow<py::object>(object));
    } else if (py::isinstance(object, data_class())) {
      open(Value::Kind::Data, object.attr("fields"));
    } else {
      done_.emplace_back(to_tensor(object, stream_));
    }
  }

  void finish(const Parent& parent) {
    on_path_.erase(parent.object.ptr());
    const auto first = done_.end() - static_cast<ptrdiff_t>(parent.visited);
    std::vector<Value> children(std::make_move_iterator(first),
                                std::make_move_iterator(done_.end()));
    done_.erase(first, done_.end());
    if (parent.kind == Value::Kind::Sequence) {
      done_.push_back(Value::sequence(std::move(children)));
    } else if (parent.kind == Value::Kind::Tuple) {
      done_.push_back(Value::tuple(std::move(children)));
    } else {
      done_.push_back(
          Value::data(to_bytes(parent.object.attr("constructor")), std::move(children)));
    }
  }

  Stream stream_;
  std::vector<Parent> path_;
  std::unordered_set<PyObject*> on_path_;
  std::vector<Value> done_;
};

py::object wrap(const Tensor& tensor) {
  return tensor.device() ? py::cast(tensor) : to_array(tensor);
}

py::object assemble(const Value& value, const py::list& children) {
  switch (value.kind()) {
    case Value::Kind::Tensor:
      return wrap(value.tensor());
    case Value::Kind::Sequence:
      return children;
    case Value::Kind::Tuple:
      return py::tuple(children);
    case Value::Kind::Data:
      return data_class()(to_text(value.constructor()), *children);
    case Value::Kind::Map:
      return to_dicts(value);
    case Value::Kind::None:
      break;
  }
  return py::none();
}

}  // namespace

Value to_value(py::handle object, Stream stream) {
  if (py::isinstance<py::array>(object)) return to_tensor(object);
  return ObjectReader(stream).read(object);
}

bool guides_reading(const ValueType& type) {
  return type.kind == ValueType::Kind::Map ||
         (type.kind == ValueType::Kind::Tensor && type.dtype == DType::String);
}

Value to_value(py::handle object, const ValueType& type) try {
  if (type.kind == ValueType::Kind::Map) {
    if (py::isinstance<py::list>(object)) throw Error("a list: a run takes one dict");
    return py::isinstance<py::dict>(object) ? to_map(object, type) : to_value(object);
  }
  if (py::isinstance<py::array>(object)) {
    const auto array = py::reinterpret_borrow<py::array>(object);
    return array.dtype().kind() == 'O' ? to_strings(array) : to_tensor(array);
  }
  if (!py::isinstance<py::list>(object) && !py::isinstance<py::str>(object))
    return to_value(object);
  const py::array array = py::module_::import("numpy").attr("array")(object, "O");
  // Lists of different lengths have become objects themselves, and this refuses them.
  if (!holds_strings(array)) throw Error("a list that is uneven or has more than strings");
  return to_strings(array);
} catch (const py::error_already_set& error) {
  refuse_object(object, error);
}

py::object to_object(const Value& value) {
  if (value.kind() == Value::Kind::Tensor) return wrap(value.tensor());
  std::vector<std::pair<const Value*, py::list>> path;
  path.emplace_back(&value, py::list());
  while (true) {
    const auto& [parent, children] = path.back();
    if (parent->kind() != Value::Kind::Map && children.size() < parent->elements().size()) {
      path.emplace_back(&parent->elements()[children.size()], py::list());
      continue;
    }
    py::object whole = assemble(*parent, children);
    path.pop_back();
    if (path.empty()) return whole;
    path.back().second.append(whole);
  }
}

}  // namespace supple::python
