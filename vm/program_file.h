#pragma once

#include <filesystem>

#include "vm/program.h"

/// How a program is spread over the sections of a file. Failures throw `Error`.
namespace supple::vm {

void save_program(const Program& program, const std::filesystem::path& path);

/// The constants of the result keep the file mapped. It is not verified yet.
Program load_program(const std::filesystem::path& path);

}  // namespace supple::vm
