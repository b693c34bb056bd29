#include "supple/executable.h"

#include "supple/error.h"
#include "supple/value.h"
#include "vm/loading/image.h"
#include "vm/loading/program_file.h"

namespace supple {
namespace {

std::shared_ptr<const Executable> read(const vm::FileContent& file) {
  return std::make_shared<Executable>(std::make_unique<vm::Image>(vm::load_levels(file)));
}

std::shared_ptr<const Executable> open(
    const std::filesystem::path& path,
    vm::FileContent (*content_of)(const std::filesystem::path&)) {
  try {
    return read(content_of(path));
  } catch (const std::exception& error) {
    throw Error(str("cannot load '", path.string(), "': ", error.what()));
  }
}

}  // namespace

std::shared_ptr<const Executable> vm::make_executable(Program program) {
  std::vector<Program> levels;
  levels.push_back(std::move(program));
  return make_executable(std::move(levels));
}

std::shared_ptr<const Executable> vm::make_executable(std::vector<Program> levels) {
  try {
    return std::make_shared<Executable>(std::make_unique<Image>(std::move(levels)));
  } catch (const Error& error) {
    throw InternalError(str("invalid bytecode: ", error.what()));
  }
}

std::shared_ptr<const Executable> Executable::load(const std::filesystem::path& path) {
  return open(path, vm::read_file);
}

std::shared_ptr<const Executable> Executable::map(const std::filesystem::path& path) {
  return open(path, vm::map_file);
}

std::shared_ptr<const Executable> Executable::from_bytes(std::string_view bytes) {
  try {
    const Tensor aligned = Tensor::empty(DType::U8, {std::ssize(bytes)});
    bytes.copy(aligned.data<char>(), bytes.size());
    return read({aligned.memory(), {aligned.data<char>(), bytes.size()}});
  } catch (const std::exception& error) {
    throw Error(str("cannot load an executable from ", bytes.size(), " bytes: ", error.what()));
  }
}

Executable::Executable(std::unique_ptr<const vm::Image> image) : image_(std::move(image)) {}

Executable::~Executable() = default;

void Executable::save(const std::filesystem::path& path) const {
  try {
    vm::save_levels(image_->levels(), [&](auto pieces) { vm::replace_file(path, pieces); });
  } catch (const std::exception& error) {
    throw Error(str("cannot save '", path.string(), "': ", error.what()));
  }
}

std::string Executable::to_bytes() const {
  std::string bytes;
  vm::save_levels(image_->levels(), [&](auto pieces) {
    size_t size = 0;
    for (const std::string_view piece : pieces) size += piece.size();
    bytes.reserve(size);
    for (const std::string_view piece : pieces) bytes += piece;
  });
  return bytes;
}

const Signature& Executable::signature() const { return image_->program().signature; }

const std::vector<std::string>& Executable::levels() const { return image_->level_names(); }

const std::string& Executable::level() const { return levels()[image_->chosen()]; }

bool Executable::uses_cuda() const { return !image_->program().ptx.empty(); }

const std::string& Executable::report() const { return image_->program().report; }

std::string Executable::disassemble() const { return vm::disassemble(image_->program()); }

}  // namespace supple
