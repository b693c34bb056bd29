#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>

#include "driver/modules/model.h"

/// The IR, for python/supple/ir/, which checks the arguments and documents the interface.
namespace supple::python {

/// What the numbers in a module's values refer to.
struct Vocabulary {
  std::shared_ptr<const vm::StringTable> strings;
  std::vector<ir::DataDefinition> data_types;

  static std::shared_ptr<const Vocabulary> of(const ir::Module& module) {
    return std::make_shared<const Vocabulary>(Vocabulary{module.strings, module.data_types});
  }
};

// pybind11 holds no pointer to const, and would take a variant apart.

struct ValueHandle {
  ir::Var var;
  std::shared_ptr<const Vocabulary> vocabulary;
};
struct TypeHandle {
  ir::Type type;
};
struct ModelHandle {
  driver::SharedModel model;
};

/// Carries what a user's callback has raised through the compiler, which catches all that is an
/// `std::exception`.
struct Raised {
  std::exception_ptr error;
};

void bind_dims_and_types(pybind11::module_& module);
void bind_values(pybind11::module_& module);
void bind_author(pybind11::module_& module);
void bind_models(pybind11::module_& module);

/// The passes for a list of (name, after, rule). The list must outlive them, and they must be run
/// under an `Unlocked`.
std::vector<driver::InsertedPass> to_rewrites(const pybind11::list& rewrites);

}  // namespace supple::python
