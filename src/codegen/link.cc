// The target's C library may not be on this machine, and the process that loads the kernels may
// not have libm in its global scope. So kernels are linked against a stand-in that has libm's name
// and empty functions. That leaves a DT_NEEDED entry, and the loader finds the real ones.

#include "codegen/link.h"

#include <dmlc/logging.h>
#include <lld/Common/Driver.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/FileOutputBuffer.h>
#include <llvm/Support/FileSystem.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "codegen/machine.h"
#include "supple/error.h"

LLD_HAS_DRIVER(elf)

namespace supple::codegen {
namespace {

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

/// LLD takes its inputs by path, so each is a file in memory that /proc names.
class Input {
 public:
  explicit Input(std::string_view bytes)
      : descriptor_(memfd_create("supple-object", MFD_CLOEXEC)),
        file_(descriptor_, /*shouldClose=*/true, /*unbuffered=*/true) {
    if (descriptor_ < 0) refuse({errno, std::generic_category()});
    file_ << bytes;
    if (const std::error_code error = file_.error()) {
      file_.clear_error();
      refuse(error);
    }
    if (const std::error_code error =
            llvm::sys::fs::access(path(), llvm::sys::fs::AccessMode::Exist)) {
      throw Error("cannot link the kernels: it needs /proc: " + error.message());
    }
  }

  std::string path() const { return str("/proc/self/fd/", descriptor_); }

 private:
  [[noreturn]] static void refuse(std::error_code error) {
    throw Error("cannot link the kernels: " + error.message());
  }

  int descriptor_;
  llvm::raw_fd_ostream file_;
};

/// What LLD has written last. `linker_mutex` guards it.
std::string linked;

class Output : public llvm::FileOutputBuffer {
 public:
  Output(llvm::StringRef path, size_t size) : FileOutputBuffer(path) { linked.assign(size, '\0'); }

  uint8_t* getBufferStart() const override { return reinterpret_cast<uint8_t*>(linked.data()); }
  uint8_t* getBufferEnd() const override { return getBufferStart() + linked.size(); }
  size_t getBufferSize() const override { return linked.size(); }
  llvm::Error commit() override { return llvm::Error::success(); }
};

std::mutex linker_mutex;

/// LLD has global state, so one link runs at a time, and a fork waits until it is over.
std::string run_linker(const std::vector<std::string>& arguments) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    const auto unlock = [] { linker_mutex.unlock(); };
    pthread_atfork([] { linker_mutex.lock(); }, unlock, unlock);
  });
  // A pool of threads would not survive a fork.
  std::vector<const char*> command{"ld.lld", "--threads=1", "-shared",  "-z",
                                   "defs",   "-o",          "/dev/null"};
  for (const std::string& argument : arguments) command.push_back(argument.c_str());

  std::string messages;
  llvm::raw_string_ostream out(messages);
  const std::scoped_lock lock(linker_mutex);
  const lld::Result result = lld::lldMain(command, out, out, {{lld::Gnu, &lld::elf::link}});
  CHECK_EQ(result.retCode, 0) << "linking the kernels failed: " << messages;
  return std::exchange(linked, {});
}

}  // namespace

bool is_library_function(std::string_view name) {
  return std::ranges::find(library_functions(), name) != library_functions().end();
}

std::string link_library(std::span<const std::string> objects, const target::Target& target) {
  const Input stand_in(compile_module(target, define_library_functions).bytes);
  const Input libm(run_linker({"-soname", "libm.so.6", stand_in.path()}));

  std::vector<std::string> arguments{"-z", "now"};
  std::list<Input> inputs;
  for (const std::string& object : objects) arguments.push_back(inputs.emplace_back(object).path());
  arguments.insert(arguments.end(), {"--as-needed", libm.path()});
  return run_linker(arguments);
}

}  // namespace supple::codegen

/// LLD gets the buffer for its output here. LLVM's own definition needs a writable folder for a
/// draft. It is alone in its member of the archive, so this one takes its place.
llvm::Expected<std::unique_ptr<llvm::FileOutputBuffer>> llvm::FileOutputBuffer::create(
    StringRef path, size_t size, unsigned /*flags*/) {
  return std::make_unique<supple::codegen::Output>(path, size);
}
