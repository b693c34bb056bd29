#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "ops/handle.h"
#include "target/target.h"

/// How the weights of a contraction are stored, and which micro-kernel reads them.
///
/// A packed matrix is [..., panels, steps, elements]. Column j lies in panel j / width, and zeros
/// fill the last panel. A micro-kernel takes one *step* down a panel at a time.
namespace supple::ops {

using kernel::Expr;

/// How the weights of a panel lie in its elements. micro_kernels.cc defines them all.
struct WeightFormat {
  enum class Kind : uint8_t {
    Plain,     ///< One number of any type in each element.
    Scaled,    ///< Integers that stand for (weight - zero) * scale, by which floats are multiplied.
    Integer,   ///< Integers by which 8-bit integers are multiplied, exactly, into int32.
    Rounded,   ///< Like `Scaled`, but the floats are first rounded to 8 bits, a block at a time.
    BFloat16,  ///< Floats in bfloat16, by which floats are multiplied once they are rounded to it.
    Words,     ///< Int16, by which int16 are multiplied: Winograd's form of `Integer`.
  };

  Kind kind;
  std::string_view name = {};  ///< Of its integers.
  int bits = 0;                ///< Of each of them.
  int least = 0;               ///< The lowest that it can store.
  /// An element holds either so many consecutive positions of the depth, or so many columns, which
  /// lie evenly apart in the panel. The first is in its lowest bits.
  int positions = 1, columns = 1;
  /// Packs [..., k, n], whose integers are in the format's range.
  Tensor (*pack)(const WeightFormat&, const Tensor& matrix, int64_t width);
  /// Weight number `field` of an element.
  Expr (*unpack)(const WeightFormat&, const Expr& element, const Dim& field);

  /// The zero point of scaled weights that come without one.
  int middle() const { return least + (1 << bits) / 2; }
};

/// The innermost loop of a GEMM on the CPU. It keeps a tile of results in registers.
struct MicroKernel {
  std::string_view name;
  const WeightFormat& format;
  /// The parts of each lane of its dot product, for which it moves the left operand into their
  /// range. Without them, it multiplies and adds in the type of the sums.
  std::optional<DType> left = {};
  std::string_view feature = {};  ///< The extension of the instruction set that it needs, if any.
  /// Its largest tile. More rows would not fit the ways of the first-level cache when their stride
  /// is a power of two.
  int rows = 6;
  std::array<int, 2> panels = {1, 2};  ///< With 16 vector registers and with 32; powers of two.
  int vectors = 2;                     ///< In the width of a panel.
};

std::span<const MicroKernel> micro_kernels();

/// The first that `target` can run, for weights of this `kind` that have so many `bits`, in panels
/// of so many `vectors`. Where no `Rounded` one suits, it is a `Scaled` one.
const MicroKernel& choose_micro_kernel(const target::Target& target, WeightFormat::Kind kind,
                                       int bits = 0, int vectors = 2);
bool has_micro_kernel(const target::Target& target, WeightFormat::Kind kind);

/// The right operand of a packed contraction, and the operands that come with it.
struct Packing {
  /// The operands that may follow the panels, in their order.
  enum class Extra : uint8_t {
    Scales,          ///< [panels, blocks, width], with a row for each `block` of the depth.
    Zeros,           ///< Likewise.
    Fill,            ///< The scalar that a convolution's taps outside the image read, if not 0.
    WinogradPanels,  ///< The same weights in Winograd's form. Without them, a run transforms them.
    ChannelPeaks,    ///< For Winograd's guard: the size of each input channel's largest weight.
  };

  const MicroKernel* kernel = nullptr;  ///< Null for plain weights that a GPU reads.
  int64_t width = 0;                    ///< Columns in a panel.
  std::optional<int64_t> block = {};    ///< Positions of the depth that share a scale.
  bool has_zeros = false, has_fill = false;
  bool has_winograd = false;  ///< A schedule may use Winograd's algorithm.
  bool has_winograd_panels = false;

  void fields(Fields& f);

  const WeightFormat& format() const;
  bool is_integer() const { return format().kind == WeightFormat::Kind::Integer; }
  bool rounds_left() const { return format().kind == WeightFormat::Kind::Rounded; }
  /// Its position among the contraction's operands, if it is there.
  std::optional<size_t> position(Extra extra) const;
  size_t operand_count() const;

  Tensor pack(const Tensor& matrix) const { return format().pack(format(), matrix, width); }
  /// The weight in `column` of a panel at position `k` of the depth. `element` reads the panel.
  Expr weight(const std::function<Expr(const Dim& step, const Dim& element)>& element, const Dim& k,
              const Dim& column) const;
};

/// The packing of `var`, if it is a packed contraction.
std::optional<Packing> packing_of(const ir::Var& var);

/// What is added to an 8-bit integer of `type` to move it into the range of `part`.
inline int64_t offset_into(DType part, DType type) {
  return size_of(part) > 1 || part == type ? 0 : is_signed(type) ? 128 : -128;
}

/// The 8-bit integer `x`, moved into the range of `part`.
Expr moved_into(DType part, const Expr& x);

/// `x` with zeros after `axis`, up to a multiple of `unit`, and that axis split into [n, unit].
Tensor split_axis(const Tensor& x, int64_t axis, int64_t unit);

/// [..., k, n] as [..., panels, k, width].
Tensor in_panels(const Tensor& matrix, int64_t width);

}  // namespace supple::ops
