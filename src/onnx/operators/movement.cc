// Operators that reorder, repeat or join elements.

#include <algorithm>

#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

Results import_transpose(const Node& node) {
  const Tensor x = node.input(0);
  Axes reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  Axes permutation = node.integers("perm", reversed);
  for (int64_t& axis : permutation) axis = normalize_axis(axis, x.rank());
  return transpose(x, permutation);
}

Results import_concat(const Node& node) {
  // Asking for one rank keeps the choices for inputs of unknown rank from multiplying.
  std::vector<Tensor> parts = {node.input(0)};
  for (int i = 1; i < node.input_count(); ++i) parts.push_back(node.input(i, parts.front().rank()));
  return concat(parts, node.axis("axis", parts.front().rank()));
}

Results import_expand(const Node& node) {
  const Tensor x = node.input(0);
  const Shape shape = valid_shape(node, node.dims(1));
  return broadcast_to(x, ops::broadcast_shapes(node.builder(), x.shape(), shape));
}

/// Each repeated axis gets a new one in front of it, which is broadcast and then merged with it.
Results import_tile(const Node& node) {
  const Tensor x = node.input(0);
  const Shape repeats = node.dims(1, x.rank());
  const ir::Message otherwise = message("cannot repeat ", x.shape(), " by ", repeats);
  Shape spaced;
  Shape repeated;
  Shape merged;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim times = extent(node.builder(), repeats[axis], otherwise);
    const Dim length = x.dim(axis);
    if (times != 1 && length != 1) {
      spaced.emplace_back(1);
      repeated.push_back(times);
    }
    spaced.push_back(length);
    repeated.push_back(length == 1 ? times : length);
    merged.push_back(times * length);
  }
  return reshape(broadcast_to(reshape(x, spaced), repeated), merged);
}

int64_t block_size(const Node& node) {
  const int64_t size = node.integer("blocksize");
  if (size < 1) throw Error(str("the block size is ", size));
  return size;
}

Results import_depth_to_space(const Node& node) {
  const Tensor x = node.input(0, 4);
  const Dim block = block_size(node);
  const Dim n = x.dim(0);
  const Dim c = x.dim(1) / (block * block);
  const Dim h = x.dim(2);
  const Dim w = x.dim(3);
  node.builder().require(
      eq(x.dim(1) % (block * block), 0),
      message(x.dim(1), " channels do not make blocks of ", block, " by ", block));
  const Tensor blocks = node.option("mode", {"DCR", "CRD"}) == "DCR"
                            ? transpose(reshape(x, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2})
                            : transpose(reshape(x, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {n, c, h * block, w * block});
}

Results import_space_to_depth(const Node& node) {
  const Tensor x = node.input(0, 4);
  const Dim block = block_size(node);
  const Dim n = x.dim(0);
  const Dim c = x.dim(1);
  const Dim h = x.dim(2) / block;
  const Dim w = x.dim(3) / block;
  node.builder().require(both(eq(x.dim(2) % block, 0), eq(x.dim(3) % block, 0)),
                         message(x.shape(), " does not make blocks of ", block, " by ", block));
  const bool is_depth_first = node.option("mode", {"DCR", "CRD"}) == "DCR";
  const Tensor blocks = transpose(reshape(x, {n, c, h, block, w, block}),
                                  is_depth_first ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4});
  return reshape(blocks, {n, c * block * block, h, w});
}

Results import_trilu(const Node& node) {
  const Tensor x = node.input_of_rank_at_least(0, 2);
  const Tensor rows = ops::iota(node.builder(), x.dim(x.rank() - 2), 0, 2);
  const Tensor columns = ops::iota(node.builder(), x.dim(x.rank() - 1), 1, 2);
  const Tensor diagonal = columns - rows;
  const Tensor k = node.has_input(1) ? node.scalar(1) : like(diagonal, 0);
  return where(node.flag("upper", true) ? diagonal >= k : diagonal <= k, x, like(x, 0));
}

}  // namespace

Table movement_operators() {
  return {
      {"Concat", import_concat}, {"DepthToSpace", import_depth_to_space},
      {"Expand", import_expand}, {"SpaceToDepth", import_space_to_depth},
      {"Tile", import_tile},     {"Transpose", import_transpose},
      {"Trilu", import_trilu},
  };
}

}  // namespace supple::importer
