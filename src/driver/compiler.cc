// The compiler's public entry points.

#include "supple/compiler.h"

#include "driver/modules/model.h"
#include "driver/reporting_errors.h"
#include "onnx/import.h"
#include "onnx/reader/outline.h"

namespace supple {

std::shared_ptr<const Executable> compile(const std::filesystem::path& model,
                                          const CompileOptions& options) {
  return driver::compile_source(model, options);
}

std::shared_ptr<const Executable> compile_onnx(std::string_view bytes,
                                               const CompileOptions& options) {
  return driver::compile_source(driver::OnnxBytes{bytes}, options);
}

std::shared_ptr<const Executable> compile_text(std::string_view text,
                                               const CompileOptions& options) {
  return driver::compile_source(driver::Text{text}, options);
}

std::vector<std::string> external_data_locations(const std::filesystem::path& model) try {
  const std::set<std::string> locations = importer::outline_file(model).weight_files;
  return {locations.begin(), locations.end()};
} catch (const Error&) {
  return {};
}

std::map<std::string, std::string> refused_nodes(std::string_view bytes,
                                                 const CompileOptions& options) {
  return driver::reporting_errors(options, [&] {
    return importer::refused_nodes(bytes, options, [&](const ir::Module& module) {
      return passes::resolve_hints(module, options);
    });
  });
}

std::vector<std::string> supported_operators() { return importer::supported_operators(); }

}  // namespace supple
