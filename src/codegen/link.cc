// The target's C library may not be on this machine, and the process that loads the kernels may
// not have libm in its global scope. So kernels are linked against a stand-in that has libm's name
// and empty functions. That leaves a DT_NEEDED entry, and the loader finds the real ones.

#include "codegen/link.h"

#include <dmlc/logging.h>
#include <lld/Common/Driver.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <vector>

#include "codegen/machine.h"
#include "supple/error.h"

LLD_HAS_DRIVER(elf)

namespace supple::codegen {
namespace {

namespace fs = std::filesystem;

const std::vector<std::string>& library_functions() {
  static const std::vector<std::string> names = [] {
    // libm needs libc, so the loader finds these three as well.
    std::vector<std::string> all{"memcpy", "memmove", "memset"};
    for (const char* name : {"exp",  "log",   "erf",  "tanh",  "sin",   "cos",   "tan",   "asin",
                             "acos", "atan",  "sinh", "cosh",  "asinh", "acosh", "atanh", "pow",
                             "fmod", "floor", "ceil", "trunc", "rint",  "fma"}) {
      all.insert(all.end(), {name, str(name, "f")});
    }
    return all;
  }();
  return names;
}

void define_library_functions(llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  auto* signature = llvm::FunctionType::get(llvm::Type::getVoidTy(context), false);
  auto* empty = llvm::Function::Create(signature, llvm::Function::InternalLinkage, "empty", module);
  llvm::ReturnInst::Create(context, llvm::BasicBlock::Create(context, "", empty));
  for (const std::string& name : library_functions()) {
    llvm::GlobalAlias::create(llvm::Function::ExternalLinkage, name, empty);
  }
}

/// LLD reads and writes only real files.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code ignored;
    const fs::path parent = fs::temp_directory_path(ignored);
    std::string name = (parent.empty() ? "/tmp" : parent) / "supple-XXXXXX";
    if (!mkdtemp(name.data())) {
      throw Error(str("cannot create the temporary folder ", name, ": ", std::strerror(errno)));
    }
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  std::string path(const std::string& name) const { return path_ / name; }

  std::string write(const std::string& name, const std::string& bytes) const {
    std::ofstream file(path(name), std::ios::binary);
    if (!(file << bytes << std::flush)) throw Error(str("cannot write ", path(name)));
    return path(name);
  }

  std::string read(const std::string& name) const {
    return str(std::ifstream(path(name), std::ios::binary).rdbuf());
  }

 private:
  fs::path path_;
};

std::mutex linker_mutex;

/// LLD has global state, so one link runs at a time, and a fork waits until it is over.
void run_linker(const std::vector<std::string>& arguments) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    const auto unlock = [] { linker_mutex.unlock(); };
    pthread_atfork([] { linker_mutex.lock(); }, unlock, unlock);
  });
  // A pool of threads would not survive a fork.
  std::vector<const char*> command{"ld.lld", "--threads=1", "-shared", "-z", "defs"};
  for (const std::string& argument : arguments) command.push_back(argument.c_str());

  std::string messages;
  llvm::raw_string_ostream out(messages);
  const std::scoped_lock lock(linker_mutex);
  const lld::Result result = lld::lldMain(command, out, out, {{lld::Gnu, &lld::elf::link}});
  CHECK_EQ(result.retCode, 0) << "linking the kernels failed: " << messages;
}

}  // namespace

bool is_library_function(std::string_view name) {
  return std::ranges::find(library_functions(), name) != library_functions().end();
}

std::string link_library(std::span<const std::string> objects, const target::Target& target) {
  const TemporaryFolder folder;
  const Object stand_in = compile_module(target, define_library_functions);
  run_linker({"-soname", "libm.so.6", folder.write("libm.o", stand_in.bytes), "-o",
              folder.path("libm.so")});

  std::vector<std::string> arguments{"-z", "now", "-o", folder.path("kernels.so")};
  for (size_t i = 0; i < objects.size(); ++i) {
    arguments.push_back(folder.write(str(i, ".o"), objects[i]));
  }
  arguments.insert(arguments.end(), {"--as-needed", folder.path("libm.so")});
  run_linker(arguments);
  return folder.read("kernels.so");
}

}  // namespace supple::codegen
