#pragma once

#include "format/program.h"
#include "vm/loading/files.h"
#include "vm/loading/sections.h"

/// How the programs of an executable are spread over the sections of a file. Failures throw
/// `Error`.
namespace supple::vm {

void save_levels(std::span<const Program> levels, const FileSink& sink);

/// At least one. Their constants keep `file` alive, and those that it does not store have no data.
/// They are not verified yet.
std::vector<Program> load_levels(const FileContent& file);

}  // namespace supple::vm
