#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "format/program.h"
#include "ir/ir.h"

/// Joins the programs for several levels of processor, so that they have one copy of the weights.
namespace supple::driver {

/// How the weights of contractions lie in their constants, by those constants' data.
using Layouts = std::map<const std::byte*, vm::PackedMatrix::Layout>;

/// For a module that has been optimized, and is not fused yet.
Layouts find_layouts(const ir::Module& module);

class Levels {
 public:
  /// Takes the next best level. It keeps the data of only those constants that are new.
  void add(vm::Program program, const Layouts& layouts);

  const std::vector<vm::Program>& programs() const { return programs_; }
  std::vector<vm::Program> finish() && { return std::move(programs_); }

 private:
  struct Matrix {
    vm::Constant constant;
    vm::PackedMatrix::Layout layout;
  };

  /// The number of the matrix that `constant` holds, with `layout`'s bias set to match it.
  std::optional<int32_t> find(const vm::Constant& constant, vm::PackedMatrix::Layout& layout) const;

  std::vector<vm::Program> programs_;
  std::vector<Matrix> matrices_;
  std::unordered_map<std::string_view, std::shared_ptr<const std::byte>> others_;  ///< By content.
};

}  // namespace supple::driver
