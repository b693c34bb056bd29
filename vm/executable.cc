#include "supple/executable.h"

#include "supple/error.h"
#include "vm/image.h"
#include "vm/program_file.h"

namespace supple {

std::shared_ptr<const Executable> vm::make_executable(Program program) {
  try {
    return std::make_shared<Executable>(std::make_unique<Image>(std::move(program)));
  } catch (const Error& error) {
    throw Error(str("internal error (a bug in Supple): invalid bytecode: ", error.what()));
  }
}

std::shared_ptr<const Executable> Executable::load(const std::filesystem::path& path) {
  try {
    return std::make_shared<Executable>(std::make_unique<vm::Image>(vm::load_program(path)));
  } catch (const std::exception& error) {
    throw Error(str("cannot load '", path.string(), "': ", error.what()));
  }
}

Executable::Executable(std::unique_ptr<const vm::Image> image) : image_(std::move(image)) {}

Executable::~Executable() = default;

void Executable::save(const std::filesystem::path& path) const {
  try {
    vm::save_program(image_->program(), path);
  } catch (const std::exception& error) {
    throw Error(str("cannot save '", path.string(), "': ", error.what()));
  }
}

const Signature& Executable::signature() const { return image_->program().signature; }

std::string Executable::disassemble() const { return vm::disassemble(image_->program()); }

}  // namespace supple
