// ONNX Runtime's rotary embedding for tokens that have three positions: in time, height and width.

#include <algorithm>

#include "nn/attention.h"
#include "onnx/operators/common.h"
#include "onnx/operators/decoders.h"

namespace supple::importer {
namespace {

/// Which of the three positions turns each of the `pairs`.
Tensor position_of_each(const Node& node, const Dim& pairs) {
  const Axes& listed = node.integers("mrope_section");
  if (listed.size() != 3 || std::ranges::min(listed) < 0) {
    throw Error("mrope_section must be three lengths");
  }
  const Shape sections = {bounded(listed[0]), bounded(listed[1]), bounded(listed[2])};
  node.builder().require(eq(sections[0] + sections[1] + sections[2], pairs),
                         message("mrope_section ", sections, " does not add up to ", pairs,
                                 ", the number of pairs that are rotated"));
  const Tensor pair = ops::iota(node.builder(), pairs);
  const auto is_from = [&](const Dim& first) { return pair >= number(pair, first); };
  const int64_t layout = node.integer("mrope_layout", 0);
  if (layout == 0) {
    const Tensor is_spatial = cast(is_from(sections[0]), DType::I64);
    return is_spatial + cast(is_from(sections[0] + sections[1]), DType::I64);
  }
  if (layout != 1) throw Error(str("mrope_layout is ", layout));
  // They take turns, and time takes those of one that has had its share.
  const Tensor turn = floor_mod(pair, 3);
  const Tensor share = take(ops::from_dims(node.builder(), sections, {3}), 0, turn);
  return where(pair < share * 3, turn, like(turn, 0));
}

Results import_multimodal_rotary_embedding(const Node& node) {
  refuse_other_than(node, "is_packed_batching", 0);
  const Tensor x = node.input_of_rank_at_least(0, 3);
  const Tensor ids = with_shape(node.input(1), {3, x.dim(0), x.dim(x.rank() - 2)}, "position_ids");
  const Shape tables = node.input(2, 2).shape();
  const Tensor rows = move_axis(take(ids, 0, position_of_each(node, tables[1])), 0, 2);
  const double scale = node.real("scale", 1);
  const auto looked_up = [&](int index, const char* name) {
    const Tensor table = with_shape(node.input(index), tables, name);
    return widened_float(gather(table, {rows, int64_t{2}}, rows.shape())) * scale;
  };
  const Tensor cosine = looked_up(2, "cos_cache");
  return nn::embed_rotary(x, cosine, looked_up(3, "sin_cache"),
                          {node.integer("num_heads", 0), node.integer("rotary_embedding_dim", 0),
                           node.flag("interleaved")});
}

}  // namespace

Table multimodal_rotary_operators() {
  return {{"com.microsoft.MRotaryEmbedding", import_multimodal_rotary_embedding}};
}

}  // namespace supple::importer
