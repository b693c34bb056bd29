// The compiler's public entry points: they read a model, check the options and report errors.

#include "supple/compiler.h"

#include <strings.h>

#include <sstream>

#include "driver/pipeline.h"
#include "driver/text_file.h"
#include "driver/tuning_record.h"
#include "ir/text.h"
#include "onnx/import.h"
#include "ops/promises.h"
#include "shape/interruption.h"
#include "supple/vm.h"

namespace supple {
namespace {

std::optional<DType> weight_type(const std::string& name, const target::Target& target) {
  if (name.empty()) return std::nullopt;
  if (name != "float16" && name != "int8" && name != "int4") {
    throw Error(str("unknown form of weights '", name, "': expected float16, int8 or int4"));
  }
  if (target.gpu) throw Error("the option weights is for the CPU; a GPU has the option precision");
  return dtype_named(name);
}

std::optional<bool> rounds_activations(const std::string& name, const target::Target& target) {
  if (name.empty()) return std::nullopt;
  if (name != "int8" && name != "float32")
    throw Error(str("unknown form of activations '", name, "': expected int8 or float32"));
  if (target.gpu && name == "int8")
    throw Error("int8 activations are for the CPU; a GPU has the option precision");
  return name == "int8";
}

target::Target target_for(const CompileOptions& options) {
  target::Target target = target::parse(options.target);
  const std::string& name = options.precision;
  if (name == "float32") return target;
  if (name != "bfloat16" && name != "tf32" && name != "float16")
    throw Error(str("unknown precision '", name, "': expected float32, bfloat16, tf32 or float16"));
  if (name == "bfloat16") {
    if (target.gpu)
      throw Error("the precision bfloat16 needs a CPU target; a GPU has tf32 and float16");
    return target;
  }
  if (!target.gpu) {
    throw Error(str("the precision ", name, " needs a GPU target; the CPU has bfloat16"));
  }
  // TF32 has the digits of float16, so it serves the products that need more range.
  target.gpu->tf32 = true;
  return target;
}

/// A front end. One that needs the hinted sizes while it reads may ask for them.
using Reader = std::function<ir::Module(importer::Remarks&, const importer::RangeQuery&)>;

std::shared_ptr<const Executable> compile_from(const Reader& read, const CompileOptions& options) {
  try {
    const Interruptible interruptible(options.should_stop);
    if (options.residue_variants.value_or(0) < 0)
      throw Error("residue_variants must not be negative");
    target::parse(options.target);
    importer::Remarks remarks;
    std::optional<passes::AxisRanges> ranges;
    const auto resolve_hints = [&](const ir::Module& module) {
      if (!ranges) ranges = passes::resolve_hints(module, options);
      return *ranges;
    };
    ir::Module module = read(remarks, resolve_hints);
    driver::Settings settings{options, target_for(options)};
    if (!options.tuning.empty()) settings.tuning = driver::read_tuning_record(options.tuning);
    settings.weights = weight_type(options.weights, settings.target);
    settings.rounds_activations = rounds_activations(options.activations, settings.target);
    settings.ranges = resolve_hints(module);
    return driver::build(std::move(module), std::move(settings), std::move(remarks));
  } catch (const Error&) {
    throw;
  } catch (const Interrupted&) {
    throw Cancelled("the compilation was cancelled");
  } catch (const std::bad_alloc&) {
    throw Error("there is not enough memory to compile the model");
  } catch (const std::exception& error) {
    throw InternalError(error.what());
  }
}

ir::Module read_text(std::string_view text, const CompileOptions& options) {
  if (!options.dynamic.empty()) throw Error("dims can be made dynamic only in an ONNX model");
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
        [&](auto&... more) { return importer::import_file(model, options, more...); }, options);
  }
  return compile_text(driver::read_text_file(model), options);
}

std::shared_ptr<const Executable> compile_onnx(std::string_view bytes,
                                               const CompileOptions& options) {
  return compile_from(
      [&](auto&... more) { return importer::import_bytes(bytes, options, more...); }, options);
}

std::shared_ptr<const Executable> compile_text(std::string_view text,
                                               const CompileOptions& options) {
  return compile_from([&](auto&...) { return read_text(text, options); }, options);
}

std::vector<std::string> supported_operators() { return importer::supported_operators(); }

}  // namespace supple
