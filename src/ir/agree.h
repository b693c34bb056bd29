#pragma once

#include "ir/type.h"

namespace supple::ir {

/// Like `fits`, but two dims differ only if both are numbers, since a check can have made any
/// others equal. A `?` still agrees only with a `?`.
bool agrees(const Type& value, const Type& expected);

}  // namespace supple::ir
