#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "format/program.h"
#include "vm/loading/files.h"

/// Which constants a file stores, and where. It leaves out those that are derived, and has a packed
/// matrix only in the first constant that holds it. Failures throw `Error`.
namespace supple::vm {

/// A constant's entry in the file.
struct Placement {
  DType type = DType::F32;
  std::vector<int64_t> shape;
  uint64_t offset = 0;  ///< Into the weights.
};

struct StoredWeights {
  std::vector<std::vector<Placement>> placements;  ///< For each level.
  std::vector<std::string_view> pieces;
  std::vector<std::shared_ptr<const std::byte>> owners;  ///< Of the pieces.
};

StoredWeights store_weights(std::span<const Program> levels);

/// Gives each level its constants. Those that are stored keep `weights` alive.
void place_constants(std::span<Program> levels, std::vector<std::vector<Placement>> placements,
                     const FileContent& weights);

}  // namespace supple::vm
