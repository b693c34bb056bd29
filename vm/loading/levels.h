#pragma once

#include <map>
#include <memory>
#include <span>

#include "format/program.h"

/// An executable holds a program for each level of processor, the best first. Of the constants that
/// hold one packed matrix, it keeps the data of one, and makes the others from it when they are
/// needed. Failures throw `Error`.
namespace supple::vm {

/// The first that this processor runs, or else the last.
size_t best_level(std::span<const Program> levels);

/// A constant, and how it holds a matrix.
struct Holder {
  const Constant* constant;
  const PackedMatrix::Layout* layout;

  /// The data that it has if it is made from `source`.
  std::shared_ptr<const std::byte> made_from(const Holder& source) const;
};

Holder holder_of(const Program& program, const PackedMatrix& packed);

/// For each matrix, the first constant that has its data.
std::map<int32_t, Holder> resident_matrices(std::span<const Program> levels);

/// Gives every constant of the level `chosen` its data. The others give up the same matrices.
void make_resident(std::span<Program> levels, size_t chosen);

}  // namespace supple::vm
