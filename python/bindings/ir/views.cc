// Dims, types and values.

#include "driver/modules/views.h"

#include "python/bindings/arrays.h"
#include "python/bindings/ir/handles.h"
#include "python/bindings/strings.h"

namespace py = pybind11;

namespace supple::python {
namespace {

TypeHandle checked(ir::Type type) {
  driver::check_type_size(type);
  return {std::move(type)};
}

std::vector<ValueHandle> handles(const std::vector<ir::Var>& vars, const ValueHandle& beside) {
  std::vector<ValueHandle> all;
  all.reserve(vars.size());
  for (const ir::Var& var : vars) all.push_back({var, beside.vocabulary});
  return all;
}

/// Its operator, its operands, its attributes, and the bindings and the result of each block.
py::tuple describe(const ValueHandle& self) {
  const driver::Description found = driver::describe(self.var, self.vocabulary->data_types);
  py::dict attributes;
  for (const auto& [name, value] : found.attributes) {
    const auto* text = std::get_if<std::string>(&value);
    attributes[to_text(name)] = text ? py::object(to_text(*text)) : py::cast(value);
  }
  py::list blocks;
  for (const ir::Block* block : found.blocks) {
    blocks.append(py::make_tuple(handles(block->bindings, self),
                                 ValueHandle{block->result, self.vocabulary}));
  }
  return py::make_tuple(found.op, handles(found.operands, self), attributes, blocks);
}

std::vector<std::string> constructors(const ValueHandle& self) {
  const auto* data = self.var->type.as<ir::DataType>();
  if (!data) throw Error("cannot match on a value of type " + driver::text_of(self.var->type));
  std::vector<std::string> names;
  for (const ir::DataDefinition& definition : self.vocabulary->data_types) {
    if (definition.name != data->name) continue;
    for (const auto& constructor : definition.constructors) names.push_back(constructor.name);
  }
  return names;
}

void bind_dims(py::module_& module) {
  py::class_<Dim>(module, "IrDim")
      .def(py::init<int64_t>())
      .def_static("symbol", driver::make_symbol)
      .def_static("unknown", [] { return driver::unknown_dim(); })
      .def("constant", &Dim::constant)
      .def("is_same", [](const Dim& a, const Dim& b) { return a == b; })
      .def("combine", [](const Dim& a, std::string_view operation,
                         const Dim& b) { return driver::combine(operation, a, b); })
      .def("with_sizes", driver::with_sizes)
      .def("symbols", driver::symbols_of)
      .def("range",
           [](const Dim& self) {
             return std::pair(driver::range_of(self).min, driver::range_of(self).max);
           })
      .def("hash", driver::hash_of)
      .def("text", [](const Dim& self) { return to_text(driver::text_of(self)); });
}

}  // namespace

void bind_dims_and_types(py::module_& module) {
  bind_dims(module);
  using Self = const TypeHandle&;
  py::class_<TypeHandle>(module, "IrType")
      .def_static("tensor",
                  [](const std::string& dtype, const Shape& shape) {
                    const std::optional<DType> type = dtype_named(dtype);
                    if (!type) throw Error("no tensor can hold " + dtype);
                    return checked(ir::TensorType{*type, shape});
                  })
      .def_static("tuple",
                  [](const std::vector<TypeHandle>& fields) {
                    ir::TupleType tuple;
                    for (Self field : fields) tuple.fields.push_back(field.type);
                    return checked(std::move(tuple));
                  })
      .def_static("sequence",
                  [](Self element) { return checked(ir::SequenceType{{element.type}}); })
      .def_static("data", [](const std::string& name) { return TypeHandle{ir::DataType{name}}; })
      .def("dtype",
           [](Self self) -> py::object {
             if (const auto* any = self.type.as<ir::AnyRankType>()) return to_numpy(any->dtype);
             const auto* tensor = self.type.as<ir::TensorType>();
             return tensor ? py::object(to_numpy(tensor->dtype)) : py::none();
           })
      .def("shape",
           [](Self self) {
             const auto* tensor = self.type.as<ir::TensorType>();
             return tensor ? std::optional(tensor->shape) : std::nullopt;
           })
      .def("fields",
           [](Self self) -> py::object {
             const auto* tuple = self.type.as<ir::TupleType>();
             if (!tuple) return py::none();
             py::list fields;
             for (const ir::Type& field : tuple->fields) fields.append(TypeHandle{field});
             return fields;
           })
      .def("is_same", [](Self a, Self b) { return driver::are_equal(a.type, b.type); })
      .def("text", [](Self self) { return to_text(driver::text_of(self.type)); });
}

void bind_values(py::module_& module) {
  using Self = const ValueHandle&;
  py::class_<ValueHandle>(module, "IrValue")
      .def("address", [](Self self) { return reinterpret_cast<uintptr_t>(self.var.get()); })
      .def("type", [](Self self) { return TypeHandle{self.var->type}; })

      .def("origins",
           [](Self self) {
             py::list origins;
             for (const std::string& origin : self.var->origins) origins.append(to_text(origin));
             return origins;
           })
      .def("describe", describe)
      .def("constructors", constructors)
      .def("elements", [](Self self) {
        return to_array(driver::elements_of(self.var, *self.vocabulary->strings));
      });
  module.def("public_operators", [] {
    std::map<std::string, std::optional<std::string_view>> kinds;
    for (const auto& [name, kind] : driver::public_operators())
      kinds[name] = kind ? std::optional(driver::text_of(*kind)) : std::nullopt;
    return kinds;
  });
}

}  // namespace supple::python
