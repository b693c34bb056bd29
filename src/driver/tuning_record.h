#pragma once

#include <filesystem>

#include "schedule/tuning.h"

namespace supple::driver {

/// Reads what `supple tune` wrote; docs/tuning.md gives the format. Throws `Error` with the cause.
schedule::Tuning read_tuning_record(const std::filesystem::path& path);

}  // namespace supple::driver
