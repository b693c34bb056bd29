#pragma once

#include "format/program.h"
#include "vm/loading/files.h"
#include "vm/loading/sections.h"

/// How a program is spread over the sections of a file. Failures throw `Error`.
namespace supple::vm {

void save_program(const Program& program, const FileSink& sink);

/// The constants of the result keep `file` alive. It is not verified yet.
Program load_program(const FileContent& file);

}  // namespace supple::vm
