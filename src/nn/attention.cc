#include "nn/attention.h"

#include <limits>

namespace supple::nn {
namespace {

/// `x` with each of its heads repeated, to match the heads of `other`.
Tensor shared_heads(const Tensor& x, const Tensor& other) {
  const Dim heads = other.dim(1);
  x.builder().require(eq(x.dim(0), other.dim(0)),
                      message("the batch sizes ", other.dim(0), " and ", x.dim(0), " differ"));
  if (x.dim(1) == heads) return x;
  x.builder().require(eq(heads % x.dim(1), 0),
                      message(heads, " query heads cannot share ", x.dim(1), " heads"));
  const Shape copies = {x.dim(0), x.dim(1), heads / max(x.dim(1), 1), x.dim(2), x.dim(3)};
  return reshape(broadcast_to(unsqueeze(x, {2}), copies), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

/// `mask`, which must broadcast to `scores`, with their dims in place of its own but for those
/// of 1. So the scores keep their shape, and with it their place in the attention's kernel.
Tensor fitted(const Tensor& mask, const Tensor& scores) {
  Shape shape = broadcastable_to(mask, scores.shape()).shape();
  for (int64_t back = 1; back <= mask.rank(); ++back) {
    if (shape.end()[-back] != Dim(1)) shape.end()[-back] = scores.dim(scores.rank() - back);
  }
  return broadcast_to(mask, shape);
}

}  // namespace

Tensor split_heads(const Tensor& x, const Dim& heads) {
  x.builder().require(both(gt(heads, 0), eq(x.dim(2) % heads, 0)),
                      message(x.dim(2), " features do not make ", heads, " heads"));
  return move_axis(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / max(heads, 1)}), 2, 1);
}

Tensor merge_heads(const Tensor& x) {
  return reshape(move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Tensor attention_scores(const Tensor& query, const Tensor& key, std::optional<double> scale) {
  const Tensor scores = wide_product(query, move_axis(shared_heads(key, query), 2, 3));
  return scores * (scale ? like(scores, *scale) : 1 / sqrt(number(scores, query.dim(3))));
}

Tensor soft_capped(const Tensor& scores, double cap) {
  return cap > 0 ? cap * tanh(scores / cap) : scores;
}

Tensor biased(const Tensor& scores, const Tensor& bias) {
  return scores + fitted(cast(bias, scores.dtype()), scores);
}

Tensor masked(const Tensor& scores, const Tensor& is_seen) {
  const double hidden = -std::numeric_limits<double>::infinity();
  return where(fitted(is_seen, scores), scores, like(scores, hidden));
}

Tensor key_position(const Tensor& scores) { return ops::iota(scores.builder(), scores.dim(3)); }

Tensor query_position(const Tensor& scores) {
  return ops::iota(scores.builder(), scores.dim(2), 0, 2);
}

Tensor causal(const Tensor& scores, const Dim& past) {
  const Tensor query = query_position(scores);
  const Tensor last = query + number(query, past);
  return masked(scores, key_position(scores) <= last);
}

Tensor within_window(Tensor scores, const KeyWindow& window, const Tensor& offset) {
  const auto edge = [&](int64_t shift) {
    return query_position(scores) + (offset + number(offset, shift));
  };
  if (window.left) scores = masked(scores, key_position(scores) >= edge(-*window.left));
  if (window.right) scores = masked(scores, key_position(scores) <= edge(*window.right));
  return scores;
}

Tensor weighted_values(const Tensor& weights, const Tensor& value) {
  const DType type = value.dtype();
  const Tensor wide = cast(weights, compute_type(type));
  return cast(
      wide_product(is_half(type) ? narrowed(wide, type) : wide, shared_heads(value, weights)),
      type);
}

Tensor rotate(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool is_interleaved) {
  const int64_t last = x.rank() - 1;
  const Dim pairs = cosine.dim(cosine.rank() - 1);
  const Dim rest = extent(x.builder(), x.dim(last) - 2 * pairs,
                          message("cannot rotate ", pairs, " pairs in a head of ", x.dim(last)));
  const Shape outer = part(x.shape(), 0, last);
  const Shape half = joined({outer, {pairs}});
  const Tensor c = widened(broadcastable_to(cosine, half));
  const Tensor s = widened(with_shape(sine, cosine.shape(), "the sines"));
  const auto member = [&](int64_t which) {
    return widened_float(slice(x,
                               joined({Shape(last, 0), {is_interleaved ? which : which * pairs}}),
                               joined({Shape(last, 1), {is_interleaved ? 2 : 1}}), half));
  };
  const Tensor a = member(0);
  const Tensor b = member(1);
  const Shape each = is_interleaved ? joined({half, {1}}) : half;
  const Tensor first = reshape(a * c - b * s, each);
  const Tensor both = ops::concat({first, reshape(a * s + b * c, each)}, first.rank() - 1);
  Tensor turned = cast(reshape(both, joined({outer, {2 * pairs}})), x.dtype());
  if (rest != 0) turned = ops::concat({turned, slice(x, last, 2 * pairs, rest)}, last);
  return reshape(turned, x.shape());
}

Tensor embed_rotary(const Tensor& x, const Tensor& cosine, const Tensor& sine,
                    const RotaryOptions& options) {
  if (x.rank() != 3 && x.rank() != 4) throw Error(str("the input has shape ", x.shape()));
  const Tensor split = x.rank() == 3 ? split_heads(x, options.heads) : x;
  const Dim turned = options.features > 0 ? options.features : split.dim(3);
  x.builder().require(eq(2 * cosine.dim(2), turned),
                      message(cosine.dim(2), " cosines cannot rotate ", turned, " features"));
  const Tensor c = unsqueeze(cosine, {1});
  const Tensor y = rotate(split, c, unsqueeze(sine, {1}), options.is_interleaved);
  return x.rank() == 3 ? reshape(merge_heads(y), x.shape()) : y;
}

}  // namespace supple::nn
