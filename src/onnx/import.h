#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"
#include "onnx/results.h"
#include "supple/compiler.h"

namespace supple::importer {

/// An axis that the model fixes and the user has made dynamic.
struct FreedAxis {
  std::string key;  ///< "INPUT:AXIS".
  int64_t exported_size;
  bool is_batch;  ///< It is proved that each entry along it gets what it would get alone.
};

/// The sizes that dynamic axes may have, by "INPUT:AXIS".
using AxisRanges = std::map<std::string, shape::Range>;

/// Gives those for a module whose `main` has only its parameters so far. The importer asks before
/// it builds the body, since a known size can settle a rank, a branch or a constant that an ONNX
/// operator needs.
using RangeQuery = std::function<AxisRanges(const ir::Module&)>;

/// What an import has found out, and the module does not say.
struct Remarks {
  /// What `skip_unsupported` has left out, with the nodes that need each thing.
  std::map<std::string, std::vector<std::string>> unsupported;
  int64_t skipped_nodes = 0;  ///< Those, and the nodes that depend on them.
  std::vector<FreedAxis> freed;
  NodeResults results;
};

/// Reads an ONNX file, with its external data. Throws `Error`.
ir::Module import_file(const std::filesystem::path& path, const CompileOptions& options,
                       Remarks& remarks, const RangeQuery& ranges = {});

/// Reads a serialized model. Throws `Error`.
ir::Module import_bytes(std::string_view bytes, const CompileOptions& options, Remarks& remarks,
                        const RangeQuery& ranges = {});

/// As `supple::refused_nodes`.
std::map<std::string, std::string> refused_nodes(std::string_view bytes,
                                                 const CompileOptions& options,
                                                 const RangeQuery& ranges);

/// The operators that have an importer or a function body in ONNX, in alphabetical order. Those
/// outside the default domain are named as "com.microsoft.Attention".
std::vector<std::string> supported_operators();

}  // namespace supple::importer
