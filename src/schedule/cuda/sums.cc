// With tensor cores, each warp has a rectangle of the tile, in the pieces of 16 x 8 that the
// instruction takes. Without, each thread has up to 8 x 8 sums, and so loads 16 values for 64
// multiply-adds. Its rows and columns are chosen so that it loads vectors, free of bank conflicts.

#include "schedule/cuda/sums.h"

#include <algorithm>

namespace supple::schedule::cuda {
namespace {

constexpr int kFragment = 16;  ///< The rows or columns that one load of matrices serves.
constexpr int kWarpColumns = 32;
constexpr int kThreadsAcross = 16;
constexpr int kMostEachWay = 8;

/// The positions along the outer axis of `tile` for thread `number` of `count`.
Shape positions_of_thread(const Tile& tile, const Dim& number, int count) {
  const int own = tile.outer / count;
  const int run = tile.along_depth ? 1 : std::min(own, kLanes);
  Shape positions;
  for (int i = 0; i < own; ++i) positions.push_back((i / run * count + number) * run + i % run);
  return positions;
}

}  // namespace

Arithmetic::Arithmetic(const Grid& grid, const ir::Var& var) {
  const DType type = operand(var, 0)->tensor().dtype;
  tile_type = is_half(type) ? type : compute_type(type);
  uses_tensor_cores = is_half(type) || (type == DType::F32 && grid.gpu().tf32);
}

Results::Results(ThreadBlock& block, DType type, int rows, int columns)
    : stride(columns + 8), buffer(block.shared("results", type, int64_t{rows} * stride)) {}

Sums::Sums(ThreadBlock& block, const Arithmetic& arithmetic, const Tile& a, const Tile& b)
    : block_(block),
      builder_(block.builder),
      arithmetic_(arithmetic),
      height_(a.outer),
      width_(b.outer) {
  if (arithmetic.uses_tensor_cores) {
    const int warps = block.threads / gpu::kWarp;
    const int across = std::clamp(warps * kFragment / height_, width_ / kWarpColumns, warps);
    const int rows = height_ * across / warps;
    const int columns = width_ / across;
    const Dim warp = block.thread / gpu::kWarp;
    const Dim lane = block.thread % gpu::kWarp;
    warp_row_ = builder_.let("warp_row", warp / across) * rows;
    warp_column_ = builder_.let("warp_column", warp % across) * columns;
    for (int i = 0; i < rows; i += 8) rows_.push_back(warp_row_ + i + lane / 4);
    for (int j = 0; j < columns; j += 8) {
      for (const int next : {0, 1}) columns_.push_back(warp_column_ + j + lane % 4 * 2 + next);
    }
  } else {
    const bool has_most = height_ * width_ >= block.threads * kMostEachWay * kMostEachWay;
    const int across = std::min(kThreadsAcross, width_ / (has_most ? kMostEachWay : kLanes));
    rows_ = positions_of_thread(a, block.thread / across, block.threads / across);
    columns_ = positions_of_thread(b, block.thread % across, across);
  }
  const Expr zero = kernel::constant(compute_type(arithmetic.tile_type), 0);
  sums_.resize(rows_.size() * columns_.size());
  for (kernel::Variable& one : sums_) one = builder_.declare("sum", zero);
}

void Sums::add_product(const Tile& a, const Tile& b) const {
  arithmetic_.uses_tensor_cores ? add_by_warps(a, b) : add_by_threads(a, b);
}

void Sums::add_by_threads(const Tile& a, const Tile& b) const {
  // Code generation joins the loads of neighbouring elements, along whichever axis they lie.
  builder_.loop("k", a.depth / kLanes, [&](const Dim& step) {
    for (int next = 0; next < kLanes; ++next) {
      const auto values = [&](const Tile& tile, const Shape& positions) {
        std::vector<Expr> loaded;
        for (const Dim& i : positions) {
          const Expr value = load(tile.buffer, tile.at(i, step * kLanes + next));
          loaded.push_back(read(builder_.declare("value", value)));
        }
        return loaded;
      };
      const std::vector<Expr> left = values(a, rows_);
      const std::vector<Expr> right = values(b, columns_);
      for (size_t i = 0; i < left.size(); ++i) {
        for (size_t j = 0; j < right.size(); ++j) {
          builder_.assign(sum(i, j), mul_add(left[i], right[j], read(sum(i, j))));
        }
      }
    }
  });
}

/// This thread's part of 16 outer positions, for one instruction's depth: four quarters, in the
/// order of the registers that the instruction takes. Any other order would cost moves.
std::vector<kernel::Variable> Sums::fragment(const Tile& tile, const Dim& first, const Dim& k,
                                             bool is_left) const {
  const Dim lane = block_.thread % gpu::kWarp;
  const bool is_single = tile.buffer->type == DType::F32;
  // A float32 passes for a pair of halves, unless they would be transposed.
  const bool loads_matrices = !is_single || tile.along_depth;
  const int half = vector_of(tile.buffer->type);
  const auto corner = [&](const Dim& quarter) {
    const Dim outer = is_left ? quarter % 2 : quarter / 2;
    const Dim deep = is_left ? quarter / 2 : quarter % 2;
    return tile.at(first + outer * 8, k + deep * half);
  };
  std::vector<kernel::Variable> parts(4);
  for (int i = 0; i < 4; ++i) {
    const Dim own = corner(i) + lane / 4 + lane % 4 * tile.stride;
    const Expr unset = kernel::constant(is_single ? DType::F32 : DType::U32, 0);
    parts[i] = builder_.declare("part", loads_matrices ? unset : load(tile.buffer, own));
  }
  if (!loads_matrices) return parts;
  const Dim matrix = corner(lane / 8);
  builder_.add(gpu::stmt(
      gpu::LoadMatrices{parts, {tile.buffer, matrix + lane % 8 * tile.stride}, !tile.along_depth}));
  return parts;
}

void Sums::add_by_warps(const Tile& a, const Tile& b) const {
  const DType type = arithmetic_.tile_type;
  for (int k = 0; k < a.depth; k += type == DType::F32 ? 8 : 16) {
    std::vector<std::vector<kernel::Variable>> right;  // For each eight columns.
    for (int64_t j = 0; j < std::ssize(columns_) / 4; ++j) {
      const std::vector<kernel::Variable> parts =
          fragment(b, warp_column_ + j * kFragment, k, false);
      right.insert(right.end(), {{parts[0], parts[1]}, {parts[2], parts[3]}});
    }
    for (int64_t i = 0; i < std::ssize(rows_); i += 2) {
      const std::vector<kernel::Variable> left = fragment(a, warp_row_ + i * 8, k, true);
      for (size_t j = 0; j < columns_.size(); j += 2) {
        builder_.add(gpu::stmt(
            gpu::MultiplyMatrices{type,
                                  {sum(i, j), sum(i, j + 1), sum(i + 1, j), sum(i + 1, j + 1)},
                                  left,
                                  right[j / 2]}));
      }
    }
  }
}

void Sums::update(const std::function<Expr(const Dim&, const Expr&)>& change) const {
  for (size_t i = 0; i < sums_.size(); ++i) {
    builder_.assign(sums_[i], change(rows_[i / columns_.size()], read(sums_[i])));
  }
}

void Sums::store(const Results& results) const {
  for (size_t i = 0; i < rows_.size(); ++i) {
    for (size_t j = 0; j < columns_.size(); ++j) {
      builder_.store(results.buffer, results.at(rows_[i], columns_[j]), read(sum(i, j)));
    }
  }
}

/// Neighbouring threads have neighbouring elements.
Dim Sums::left_at(const Dim& slot, size_t number) const {
  return slot * height_ * width_ + static_cast<int64_t>(number) * block_.threads + block_.thread;
}

void Sums::leave(const kernel::Buffer& memory, const Dim& slot, const Dim& rows) const {
  builder_.when(lt(rows_[0], rows), [&] {
    for (size_t i = 0; i < sums_.size(); ++i)
      builder_.store(memory, left_at(slot, i), read(sums_[i]));
  });
}

void Sums::gather(const kernel::Buffer& memory, const Dim& first, const Dim& count, const Dim& rows,
                  const std::function<Expr(const Dim&, const Dim&)>& weight) const {
  update([](const Dim&, const Expr& sum) { return kernel::constant(sum.type(), 0); });
  builder_.loop("part", select(lt(rows_[0], rows), count, 0), [&](const Dim& part) {
    for (size_t i = 0; i < sums_.size(); ++i) {
      const Expr left = load(memory, left_at(first + part, i));
      const Expr sum = read(sums_[i]);
      builder_.assign(sums_[i], weight
                                    ? mul_add(left, weight(rows_[i / columns_.size()], part), sum)
                                    : sum + left);
    }
  });
}

// Passing through shared memory makes the stores coalesce, and the epilogue's code exist only once.
void Sums::hand_over(const Dim& rows, const Dim& columns, int lanes,
                     const std::function<void(const Dim&, const Dim&, const Expr&)>& finish) const {
  block_.reuse_shared();
  const Results results(block_, sums_[0]->type, height_, width_);
  store(results);
  block_.barrier();
  const int per_row = width_ / lanes;
  const Dim vectors = let_size(builder_, "vectors", min(rows, height_) * per_row);
  for_each_strided(builder_, block_.thread, block_.threads, vectors, [&](const Dim& vector) {
    const Dim row = builder_.let("row", vector / per_row);
    const Dim first = block_.thread % per_row * lanes;  // The threads fill whole rows.
    builder_.when(lt(first, columns), [&] {
      builder_.lanes(lanes, [&](const Dim& lane) {
        finish(row, first + lane, load(results.buffer, results.at(row, first + lane)));
      });
    });
  });
}

}  // namespace supple::schedule::cuda
