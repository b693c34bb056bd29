// The compiler's public entry points: they read a model, check the options and report errors.

#include "supple/compiler.h"

#include <strings.h>

#include <sstream>

#include "driver/pipeline.h"
#include "driver/text_file.h"

#include "ir/text.h"
#include "onnx/import.h"
#include "onnx/reader/outline.h"
#include "ops/promises.h"
#include "shape/interruption.h"
#include "supple/vm.h"

namespace supple {
namespace {

/// Calls `work`, and turns what it throws into the public errors.
auto reporting_errors(const CompileOptions& options, const auto& work) try {
  const Interruptible interruptible(options.should_stop);
  return work();
} catch (const Error&) {
  throw;
} catch (const Interrupted&) {
  throw Cancelled("the compilation was cancelled");
} catch (const std::bad_alloc&) {
  throw Error("there is not enough memory to compile the model");
} catch (const std::exception& error) {
  throw InternalError(error.what());
}

/// A front end. One that needs the hinted sizes while it reads may ask for them.
using Reader = std::function<ir::Module(importer::Remarks&, const importer::RangeQuery&)>;

std::shared_ptr<const Executable> compile_from(const Reader& read, const CompileOptions& options) {
  return reporting_errors(options, [&] {
    driver::Settings settings = driver::settings_for(options);
    importer::Remarks remarks;
    std::optional<passes::AxisRanges> ranges;
    const auto resolve_hints = [&](const ir::Module& module) {
      if (!ranges) ranges = passes::resolve_hints(module, options);
      return *ranges;
    };
    ir::Module module = read(remarks, resolve_hints);
    settings.ranges = resolve_hints(module);
    return driver::build(std::move(module), settings, remarks);
  });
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

std::vector<std::string> external_data_locations(const std::filesystem::path& model) try {
  const std::set<std::string> locations = importer::outline_file(model).weight_files;
  return {locations.begin(), locations.end()};
} catch (const Error&) {
  return {};
}

std::map<std::string, std::string> refused_nodes(std::string_view bytes,
                                                 const CompileOptions& options) {
  return reporting_errors(options, [&] {
    return importer::refused_nodes(bytes, options, [&](const ir::Module& module) {
      return passes::resolve_hints(module, options);
    });
  });
}

std::vector<std::string> supported_operators() { return importer::supported_operators(); }

}  // namespace supple
