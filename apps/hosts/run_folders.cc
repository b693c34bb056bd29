// Runs an executable on the inputs in each folder, and writes the outputs beside them. It is for
// trying a cross-compiled model on a device that has no Python.

#include <iostream>
#include <span>

#include "folders.h"
#include "supple/vm.h"

int main(int argc, char** argv) try {
  std::span<char*> arguments(argv + 1, argv + argc);
  const bool checked = !arguments.empty() && std::string_view(arguments[0]) == "--checked";
  if (checked) arguments = arguments.subspan(1);
  if (arguments.size() < 2) {
    std::cerr << "usage: run_folders [--checked] MODEL.supple FOLDER...\n";
    return 2;
  }

  const auto executable = supple::Executable::load(arguments[0]);
  supple::VM vm(executable, {.checked = checked});
  std::cout << "kernels for " << executable->level() << "\n";
  int status = 0;
  for (const char* folder : arguments.subspan(1)) {
    try {
      hosts::write_outputs(folder, vm.run(hosts::read_inputs(folder, executable->signature())));
    } catch (const supple::Error& error) {
      std::cerr << folder << ": " << error.what() << "\n";
      status = 1;
    }
  }
  return status;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
