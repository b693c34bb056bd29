// The compiler's public entry points: they read a model and report errors.

#include "supple/compiler.h"

#include <strings.h>

#include <sstream>

#include "driver/pipeline.h"
#include "driver/text_file.h"
#include "ir/text.h"
#include "onnx/import.h"
#include "ops/promises.h"
#include "shape/interruption.h"
#include "supple/vm.h"

namespace supple {
namespace {

std::shared_ptr<const Executable> compile_from(
    const std::function<ir::Module(importer::Remarks&)>& read, const CompileOptions& options) {
  try {
    const Interruptible interruptible(options.should_stop);
    if (options.residue_variants.value_or(0) < 0)
      throw Error("residue_variants must not be negative");
    target::parse(options.target);
    importer::Remarks remarks;
    ir::Module module = read(remarks);
    return driver::build(std::move(module), options, std::move(remarks));
  } catch (const Error&) {
    throw;
  } catch (const Interrupted&) {
    throw Cancelled("the compilation was cancelled");
  } catch (const std::bad_alloc&) {
    throw Error("there is not enough memory to compile the model");
  } catch (const std::exception& error) {
    throw Error(
        str("internal error: ", error.what(), ". This is a bug in Supple, not in the model."));
  }
}

ir::Module read_text(std::string_view text, const CompileOptions& options) {
  if (!options.dims.empty()) throw Error("dims can be fixed only in an ONNX model");
  if (!options.bounds.empty() || !options.dynamic.empty())
    throw Error("dims can be bounded or made dynamic only in an ONNX model");
  ir::Module module =
      ir::parse(text, ops::find, {.allows_lowered = false, .promises = ops::promises});
  if (!module.functions.contains("main")) throw Error("the module has no function @main");
  return module;
}

}  // namespace

std::shared_ptr<const Executable> compile(const std::filesystem::path& model,
                                          const CompileOptions& options) {
  if (strcasecmp(model.extension().c_str(), ".sir") != 0) {
    return compile_from(
        [&](auto& remarks) { return importer::import_file(model, options, remarks); }, options);
  }
  return compile_text(driver::read_text_file(model), options);
}

std::shared_ptr<const Executable> compile_onnx(std::string_view bytes,
                                               const CompileOptions& options) {
  return compile_from(
      [&](auto& remarks) { return importer::import_bytes(bytes, options, remarks); }, options);
}

std::shared_ptr<const Executable> compile_text(std::string_view text,
                                               const CompileOptions& options) {
  return compile_from([&](auto&) { return read_text(text, options); }, options);
}

std::vector<std::string> supported_operators() { return importer::supported_operators(); }

}  // namespace supple
