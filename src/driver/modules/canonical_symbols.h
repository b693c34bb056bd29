#pragma once

#include "driver/modules/model.h"

namespace supple::driver {

/// `model` with new symbols, the same whether it was imported, built or read from text.
///
/// Those of a function have the names that its text shows. These differ from each other, so a
/// formula can be read on its own. A dim that every call supplies with one symbol becomes that
/// symbol, as in an imported loop, so that proofs about it reach into the function.
Model with_canonical_symbols(Model model);

}  // namespace supple::driver
