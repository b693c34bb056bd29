#pragma once

#include "ir/ir.h"

namespace supple::driver {

/// `module` in which the symbols of a function have the names that its text shows. Those differ
/// from each other, so a formula can be read on its own.
ir::Module with_distinct_names(ir::Module module);

}  // namespace supple::driver
