// Fourier transforms and mel filters. The window functions come from ONNX's function bodies.

#include <bit>

#include "onnx/operators/common.h"
#include "ops/numerical.h"

namespace supple::importer {
namespace {

/// The real or complex [..., n, parts] as [..., length, wanted], cut short or padded with zeros.
Tensor signal(const Tensor& x, const Dim& length, const Dim& wanted) {
  const int64_t rank = x.rank();
  const Dim parts = x.dim(rank - 1);
  x.builder().require(either(eq(parts, 1), eq(parts, 2)),
                      message("the last axis must have length 1 or 2, but has ", parts));
  return pad(x, Shape(rank, 0),
             joined({Shape(rank - 2, 0), {length - x.dim(rank - 2), wanted - parts}}), like(x, 0));
}

Tensor conjugate(const Tensor& x) { return where(equal(ops::iota(x.builder(), 2), 0), x, -x); }

/// The spectrum of a real signal of `length`, from its first half.
Tensor mirrored(const Tensor& half, const Dim& length) {
  const Tensor bin = ops::iota(half.builder(), length);
  const Tensor source = min(bin, number(bin, length) - bin);
  const Tensor x = take(half, half.rank() - 2, source);
  return where(unsqueeze(equal(bin, source), {1}), x, conjugate(x));
}

Tensor spectrum(const Tensor& x, const Dim& length, bool is_onesided) {
  return ops::fourier(signal(x, length, x.dim(x.rank() - 1)),
                      is_onesided ? length / 2 + 1 : length);
}

Dim positive(const Node& node, const Dim& value, const char* what) {
  return extent(node.builder(), bounded(value) - 1, message(what, " cannot be ", value)) + 1;
}

Results import_dft(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 2);
  const int64_t last = given.rank() - 2;
  Dim named = node.integer("axis", node.opset() < 20 ? 1 : -2);
  if (node.has_input(2)) named = bounded(node.dim(2));
  const int64_t axis =
      node.choose("the axis", select(lt(named, 0), named + given.rank(), named), 0, last);
  const Tensor x = move_axis(widened_float(given), axis, last);
  const bool is_inverse = node.flag("inverse");
  const bool is_onesided = node.flag("onesided");
  const Dim natural = is_inverse && is_onesided ? 2 * (x.dim(last) - 1) : x.dim(last);
  const Dim length = positive(node, node.has_input(1) ? node.dim(1) : natural, "the length");
  const auto transformed = [&] {
    if (!is_inverse) return spectrum(x, length, is_onesided);
    const Tensor whole =
        is_onesided ? mirrored(signal(x, length / 2 + 1, 2), length) : signal(x, length, 2);
    const Tensor y = ops::fourier(conjugate(whole)) / number(x, length);
    return is_onesided ? slice(y, last + 1, 0, 1) : conjugate(y);
  };
  return cast(move_axis(transformed(), last, axis), given.dtype());
}

/// A vocoder takes the phase of each bin with the atan2 that PyTorch exports. Where the imaginary
/// part is exactly 0, as in bin 0, that gives -pi in place of the +pi with which the model was
/// trained, or NaN if the real part is 0 too. Such models work in ONNX Runtime because its rounding
/// leaves no exact 0 at lengths other than powers of two, and errs to the side of +pi in bin 0. So
/// this makes those parts positive, by far less than any rounding. A silent frame keeps its zeros.
Tensor off_the_branch_cut(const Tensor& bins, const Dim& length) {
  if (!length.constant() || std::has_single_bit(static_cast<uint64_t>(*length.constant())))
    return bins;
  const Tensor least = reduce(BinaryOp::Max, abs(bins), {2, 3}) * 0x1p-60;
  const Tensor is_imaginary = equal(ops::iota(bins.builder(), 2), 1);
  return where(is_imaginary, where(equal(bins, 0), least, bins), bins);
}

Results import_stft(const Node& node) {
  // PyTorch exports real signals without their last axis.
  const Tensor given = node.input(0).rank() == 2 ? unsqueeze(node.input(0), {2}) : node.input(0, 3);
  const Tensor x = widened_float(given);
  const Dim step = positive(node, node.dim(1), "the step");
  const Dim natural = node.has_input(2) ? node.input(2, 1).dim(0) : x.dim(1);
  const Dim length = positive(node, node.has_input(3) ? node.dim(3) : natural, "the frame length");
  const Dim spare =
      extent(node.builder(), x.dim(1) - length,
             message("a signal of ", x.dim(1), " is shorter than a frame of ", length));
  const Tensor frame = ops::iota(node.builder(), spare / step + 1, 0, 2);
  Tensor frames = take(x, 1, frame * number(frame, step) + ops::iota(node.builder(), length, 1, 2));
  if (node.has_input(2)) {
    frames = frames * unsqueeze(widened(with_shape(node.input(2), {length}, "the window")), {1});
  }
  const Tensor bins = spectrum(frames, length, node.flag("onesided", true));
  return cast(off_the_branch_cut(bins, length), given.dtype());
}

/// Triangles between bins that are evenly spaced in log(1 + hertz / 700).
Results import_mel_weight_matrix(const Node& node) {
  ir::Builder& builder = node.builder();
  const Dim filters = extent(builder, node.dim(0), message("the number of bins is not valid"));
  const Dim length = positive(node, node.dim(1), "the length");
  const auto real = [&](int index) { return cast(node.scalar(index), DType::F64); };
  const Tensor low = log(1 + real(3) / 700);
  const Tensor step = (log(1 + real(4) / 700) - low) / number(low, filters + 2);
  const auto corner = [&](double offset) {
    const Tensor point = cast(ops::iota(builder, filters), DType::F64) + offset;
    return floor(number(low, length + 1) * (700 * (exp(point * step + low) - 1)) / real(2));
  };
  const Tensor bin = cast(ops::iota(builder, length / 2 + 1, 0, 2), DType::F64);
  const Tensor peak = corner(1);
  const Tensor foot = where(bin < peak, corner(0), corner(2));
  const Tensor height = max(1 - abs(bin - peak) / abs(foot - peak), 0);
  return cast(where(equal(bin, peak), like(bin, 1), height),
              node.dtype("output_datatype", DType::F32));
}

}  // namespace

Table signal_operators() {
  return {
      {"DFT", import_dft},
      {"MelWeightMatrix", import_mel_weight_matrix},
      {"STFT", import_stft},
  };
}

}  // namespace supple::importer
