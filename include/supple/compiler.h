#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supple/custom_operator.h"
#include "supple/export.h"
#include "supple/value.h"

namespace supple {

class Executable;

/// The sizes that a dim may have, both ends included.
struct DimBounds {
  int64_t min = 0;
  int64_t max = INT64_MAX;
};

struct CompileOptions {
  /// "cpu" is this processor; "cpu:NAME" is a level such as x86-64, x86-64-v3 or aarch64.
  /// "cpu:x86-64-any" has kernels for several levels, and a VM takes the best that it can.
  std::string target = "cpu";
  /// Fixes dynamic dims to numbers. A key is a dim's name in the model, or "INPUT:AXIS".
  std::map<std::string, int64_t> dims;
  /// A record from `supple tune`. Contractions that it does not list keep their usual schedules.
  std::filesystem::path tuning;
  /// A folder that receives the IR after each pass, the kernels, the assembly and the bytecode.
  std::filesystem::path dump;
  /// When false, each operator is a kernel of its own, scheduled plainly. For finding faults.
  bool optimize = true;
  /// When false, each tensor has storage of its own, so a checked VM can guard every one.
  bool share_storage = true;
  /// Whether convolutions may use Winograd's algorithm. It is up to three times as fast, rounds
  /// differently, and keeps a second form of small layers' weights in memory.
  bool winograd = true;
  /// How many residues of a tiled extent get code of their own. The default is all of them. With
  /// 0, one bounds-checked tile serves every size.
  std::optional<int> residue_variants;
  /// "float16", "int8" or "int4" rounds the float32 weights of matrix products to that form. It
  /// loses accuracy, and speeds up what is bound by reading them. Empty keeps them as they are.
  std::string weights;
  /// Limits dims, named as in `dims`. The compiler relies on the bounds, and a run refuses other
  /// sizes. With all dims bounded, the report states the peak memory, and a VM can reserve it.
  std::map<std::string, DimBounds> bounds;
  /// Sizes for some or all dims, named as in `dims`. Each entry gets code of its own, which shares
  /// the weights with the code for all other sizes.
  std::vector<std::map<std::string, int64_t>> preferred;
  /// Makes dynamic the axes that the model fixes. A key is "INPUT:AXIS", and its value the new
  /// dim's name. It is an error if the model relies on the old size in a way that cannot be undone.
  std::map<std::string, std::string> dynamic;
  /// Leaves out unsupported nodes and all that depend on them, and lists them in the report. The
  /// outputs are those that remain, and then the values that the nodes left out would read.
  bool skip_unsupported = false;
  /// The operators of an ONNX model that the host computes. Each VM must be given them too.
  std::vector<CustomOperator> custom_operators = {};
  /// What the operands of float32 products and convolutions may be rounded to: "float32" (not at
  /// all), "bfloat16" on a CPU, or "tf32" or "float16" on a GPU. Sums are float32 in each.
  std::string precision = "float32";
  /// True ends the compilation with `Cancelled`. It is asked very often and from several threads,
  /// so it should only read an atomic flag, which stays set. It must not throw.
  std::function<bool()> should_stop = {};
  /// Also skips padded tokens where an output has a row for each token. Those rows are then zeros.
  bool skip_padding = false;
  /// Outputs of [batch, positions, ...] of which only the last position is wanted, such as a
  /// language model's logits. They have one position, and the others are not computed.
  std::vector<std::string> last_position = {};
  /// "int8" rounds what 4-bit and 8-bit weights multiply, which is faster and less accurate.
  /// "float32" never does. Empty leaves it to each node's `accuracy_level`.
  std::string activations = {};
  /// Values for an ONNX model's initializers of these names, whose own data is then not read. Each
  /// has its initializer's type and shape. Names that the model lacks are ignored.
  std::map<std::string, Tensor> initializers = {};
};

/// Changes `options` by the names of its members and their values as text, such as "dims" and
/// "batch=1,length=128". docs/plugin.md lists the forms. Throws `Error` if one is wrong.
SUPPLE_API CompileOptions parse_options(const std::map<std::string, std::string>& texts,
                                        CompileOptions options = {});

/// Compiles an ONNX file, or a file in the IR's text form if its name ends in ".sir". Like the
/// functions below, it throws `Error` and may be called from several threads. It needs no
/// writable folder, and the executable keeps nothing of the model's files.
SUPPLE_API std::shared_ptr<const Executable> compile(const std::filesystem::path& model,
                                                     const CompileOptions& options = {});

/// Compiles a serialized ONNX model that has no external data.
SUPPLE_API std::shared_ptr<const Executable> compile_onnx(std::string_view bytes,
                                                          const CompileOptions& options = {});

/// Compiles a module in the IR's text form.
SUPPLE_API std::shared_ptr<const Executable> compile_text(std::string_view text,
                                                          const CompileOptions& options = {});

enum class CacheEvent : uint8_t {
  Compiling,  ///< The cache does not have the model.
  Warning,    ///< The cache cannot be used or written, and the model is compiled all the same.
};
using CacheLog = std::function<void(CacheEvent, const std::string& message)>;

/// As `compile`, through the cache on disk that all processes share; docs/onnxruntime.md describes
/// it. A model that is given `initializers` is not all on a disk, and by default is not cached.
SUPPLE_API std::shared_ptr<const Executable> compile_cached(const std::filesystem::path& model,
                                                            const CompileOptions& options = {},
                                                            const CacheLog& log = {});

/// The same for `compile_onnx`. By default it caches only a model that was made from the file
/// `origin`, so that one which is on no disk stays off it.
SUPPLE_API std::shared_ptr<const Executable> compile_onnx_cached(
    std::string_view bytes, const CompileOptions& options = {}, const CacheLog& log = {},
    const std::filesystem::path& origin = {});

/// The files in which an ONNX file keeps weights, as it names them; none if it cannot be read.
SUPPLE_API std::vector<std::string> external_data_locations(const std::filesystem::path& model);

/// The nodes of a serialized ONNX model's main graph that Supple refuses: the reason for each, by
/// the name of its first output. The nodes behind a refused one are tried too, if the model
/// declares the types of its outputs. It compiles nothing, and throws `Error` if the fault lies in
/// no node.
SUPPLE_API std::map<std::string, std::string> refused_nodes(std::string_view bytes,
                                                            const CompileOptions& options = {});

/// The ONNX operators that can be compiled, in alphabetical order. Those outside the default domain
/// are named as "com.microsoft.Attention".
SUPPLE_API std::vector<std::string> supported_operators();

}  // namespace supple
