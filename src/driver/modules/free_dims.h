#pragma once

#include <map>
#include <string>

#include "driver/modules/model.h"

namespace supple::driver {

/// Applies the hint `dynamic` to a module. Throws `Error` unless each axis is proved to be a batch.
void free_dims(Model& model, const std::map<std::string, std::string>& dynamic);

}  // namespace supple::driver
