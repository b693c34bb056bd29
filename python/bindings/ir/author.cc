// Building, for a function or for a rule.

#include "driver/modules/author.h"

#include "driver/modules/rewriting.h"
#include "driver/modules/views.h"
#include "python/bindings/arrays.h"
#include "python/bindings/gil.h"
#include "python/bindings/ir/handles.h"

namespace py = pybind11;

namespace supple::python {
namespace {

using driver::Author;
using Value = const ValueHandle&;
using Values = std::vector<ValueHandle>;
using Parameters = std::vector<std::pair<std::string, std::variant<TypeHandle, Dim>>>;

struct AuthorHandle {
  std::shared_ptr<Author> author = std::make_shared<Author>();
  std::shared_ptr<const Vocabulary> vocabulary = Vocabulary::of(author->module());

  Author* operator->() const { return author.get(); }
  ValueHandle out(ir::Var var) const { return {std::move(var), vocabulary}; }
  Values out(const std::vector<ir::Var>& vars) const {
    Values all;
    for (const ir::Var& var : vars) all.push_back(out(var));
    return all;
  }

  /// Another module numbers its strings in its own way.
  ir::Var in(Value value) const {
    const auto* tensor = value.var->type.as<ir::TensorType>();
    const bool is_foreign_text = value.var->as<ir::Constant>() && tensor->dtype == DType::String &&
                                 value.vocabulary->strings != vocabulary->strings;
    if (!is_foreign_text) return value.var;
    return author->constant(driver::elements_of(value.var, *value.vocabulary->strings));
  }
  std::vector<ir::Var> in(const Values& values) const {
    std::vector<ir::Var> all;
    for (Value value : values) all.push_back(in(value));
    return all;
  }
  ir::Var in(const py::object& result) const { return in(result.cast<ValueHandle>()); }
};

using Self = const AuthorHandle&;

Author::Signature to_signature(const Parameters& parameters,
                               const std::optional<TypeHandle>& result = {}) {
  Author::Signature signature;
  for (const auto& [name, declared] : parameters) {
    auto& made = signature.parameters.emplace_back(name, ir::Type()).second;
    if (const auto* type = std::get_if<TypeHandle>(&declared)) made.emplace<ir::Type>(type->type);
    if (const auto* dim = std::get_if<Dim>(&declared)) made.emplace<Dim>(*dim);
  }
  if (result) signature.result = result->type;
  return signature;
}

void define_type(AuthorHandle& self, const std::string& name,
                 const std::vector<std::pair<std::string, std::vector<TypeHandle>>>& constructors) {
  ir::DataDefinition definition{name, {}};
  for (const auto& [constructor, fields] : constructors) {
    definition.constructors.push_back({constructor, {}});
    for (const TypeHandle& field : fields)
      definition.constructors.back().fields.push_back(field.type);
  }
  self->define_type(std::move(definition));
  self.vocabulary = Vocabulary::of(self->module());
}

void define_function(Self self, const std::string& name, const Parameters& parameters,
                     const std::optional<TypeHandle>& result, const py::function& body) {
  self->define_function(name, to_signature(parameters, result), [&](const auto& arguments) {
    py::list given;
    for (const Author::Argument& argument : arguments) {
      const auto* dim = std::get_if<Dim>(&argument);
      given.append(dim ? py::cast(*dim) : py::cast(self.out(std::get<ir::Var>(argument))));
    }
    return self.in(body(given));
  });
}

ModelHandle finish(Self self, const Parameters& parameters, const py::function& body) {
  return {self->finish(to_signature(parameters), [&](const std::vector<ir::Var>& inputs) {
    Author::Outputs outputs;
    using Named = std::vector<std::pair<std::string, ValueHandle>>;
    for (const auto& [name, value] : body(self.out(inputs)).cast<Named>())
      outputs.emplace_back(name, self.in(value));
    return outputs;
  })};
}

ValueHandle call(Self self, const std::string& function, const py::list& given) {
  std::vector<Author::Argument> arguments;
  for (const py::handle each : given) {
    if (py::isinstance<Dim>(each)) {
      arguments.emplace_back(each.cast<Dim>());
    } else {
      arguments.emplace_back(self.in(each.cast<ValueHandle>()));
    }
  }
  return self.out(self->call(function, arguments));
}

void bind_dim_methods(py::class_<AuthorHandle>& author) {
  author.def("is_in_scope", [](Self self, Value value) { return self->is_in_scope(value.var); })
      .def("resolve", [](Self self, const Dim& dim) { return self->resolve(dim); })
      .def("knows", [](Self self, const Dim& condition) { return self->knows(condition); })
      .def("require",
           [](Self self, const Dim& condition,
              const std::vector<std::variant<std::string, Dim>>& parts) {
             self->require(condition, driver::make_message(parts));
           })
      .def("with_known_shape",
           [](Self self, Value x) { return self.out(self->with_known_shape(self.in(x))); })
      .def("match_shape",
           [](Self self, Value x, const Shape& shape) {
             return self.out(self->match_shape(self.in(x), shape));
           })
      .def("match_values", [](Self self, Value x) { return self->match_values(self.in(x)); })
      .def("conform", [](Self self, Value x, const TypeHandle& type, const std::string& what) {
        return self.out(self->conform(self.in(x), type.type, what));
      });
}

void bind_value_methods(py::class_<AuthorHandle>& author) {
  using Attributes = std::map<std::string, std::variant<std::string, Shape>>;
  author.def("set_origin", [](Self self, const std::string& origin) { self->set_origin(origin); })
      .def("atomically",
           [](Self self, const py::function& build) {
             return self.out(self->atomically([&] { return self.in(build()); }));
           })
      .def("constant",
           [](Self self, const py::object& array) {
             return self.out(self->constant(to_tensor(array)));
           })
      .def("apply",
           [](Self self, const std::string& name, const Values& operands, const Attributes& given) {
             ir::Attributes attributes;
             for (const auto& entry : given)
               std::visit([&](const auto& held) { attributes.emplace(entry.first, held); },
                          entry.second);
             return self.out(self->apply(name, self.in(operands), std::move(attributes)));
           })
      .def("take", [](Self self, Value x, int64_t axis,
                      Value at) { return self.out(self->take(self.in(x), axis, self.in(at))); })
      .def("strided_slice",
           [](Self self, Value x, const Shape& starts, const Shape& ends, const Shape& steps) {
             return self.out(self->strided_slice(self.in(x), starts, ends, steps));
           })
      .def("tuple",
           [](Self self, const Values& fields) { return self.out(self->tuple(self.in(fields))); })
      .def("field",
           [](Self self, Value x, int index) { return self.out(self->field(x.var, index)); })
      .def("construct",
           [](Self self, const std::string& type, int constructor, const Values& fields) {
             return self.out(self->construct(type, constructor, self.in(fields)));
           })
      .def("call", call)
      .def("branch",
           [](Self self, const Dim& condition, const py::function& yes, const py::function& no) {
             return self.out(self->branch(
                 condition, [&] { return self.in(yes()); }, [&] { return self.in(no()); }));
           })
      .def("match", [](Self self, Value x, const py::function& arm) {
        return self.out(self->match(x.var, [&](int constructor, const Author::Values& fields) {
          return self.in(arm(constructor, self.out(fields)));
        }));
      });
}

}  // namespace

void bind_author(py::module_& module) {
  py::class_<AuthorHandle> author(module, "IrAuthor");
  author.def(py::init<>())
      .def("define_type", define_type)
      .def("function_name",
           [](Self self, const std::string& wish) { return self->function_name(wish); })
      .def("define_function", define_function)
      .def("finish", finish);
  bind_dim_methods(author);
  bind_value_methods(author);
}

std::vector<driver::InsertedPass> to_rewrites(const py::list& rewrites) {
  std::vector<driver::InsertedPass> all;
  for (const py::handle entry : rewrites) {
    const auto [name, after, function] =
        entry.cast<std::tuple<std::string, std::string, py::handle>>();
    const auto rule = [callback = function](const std::shared_ptr<Author>& author,
                                            const ir::Var& var) {
      const Relocked relocked;
      try {
        const AuthorHandle self{author};
        const py::object answer = call_back(callback, py::make_tuple(self, self.out(var)));
        return answer.is_none() ? ir::Var() : self.in(answer);
      } catch (const std::exception&) {
        throw Raised{std::current_exception()};
      }
    };
    all.push_back(driver::make_rewrite(name, after, rule));
  }
  return all;
}

}  // namespace supple::python
