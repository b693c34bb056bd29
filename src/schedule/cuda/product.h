#pragma once

#include <functional>

#include "schedule/cuda/tile.h"

namespace supple::schedule::cuda {

/// A contraction as a batch of matrix products, however their operands come about.
struct Product {
  DType type;  ///< Of the operands.
  Shape batch;
  Dim rows, columns, depth;
  /// The right one may go on beyond `columns`, with zeros.
  std::function<Operand(const Shape& batch)> left, right;
  /// Whether the products lie side by side along the last axis, as a convolution's groups do.
  bool is_grouped = false;
};

/// A batch that has one right operand becomes the rows of one product.
Product matmul_product(const Elements& elements, const ir::Var& var);

/// An implicit GEMM: a row of the left operand is the input under one output pixel's window.
Product conv_product(const Elements& elements, const ir::Var& var);

/// Where a result of `product` is in the contraction: its row over all leading axes, and its
/// column.
std::pair<Dim, Dim> place_of(const Product& product, const Shape& batch, const Dim& row,
                             const Dim& column);

/// Stores the element of the kernel's value at `place`, given the `sum` that `anchor` has there.
void write_epilogue(const Kernel& kernel, const ir::Var& anchor, const std::pair<Dim, Dim>& place,
                    const Expr& sum);

/// Whether the run has at most `most_rows`, and such other sizes that `write_one_row` is best.
Dim suits_one_row(const Grid& grid, const Product& product, int64_t most_rows);
void write_one_row(Grid& grid, const ir::Var& anchor, const Product& product);

}  // namespace supple::schedule::cuda
