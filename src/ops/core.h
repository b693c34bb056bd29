#pragma once

#include "ops/handle.h"
#include "ops/packing.h"

/// The core operators and their attributes. docs/ir.md says what each computes.
namespace supple::ops {

// Element-wise.

struct ExpAttributes {
  bool underflows_gradually = false;
  void fields(Fields& f) { f.flag("underflow", underflows_gradually, "gradual"); }
};

struct CastAttributes {
  DType dtype;
  bool is_implicit = false;  ///< A front end's own step to or from 16 bits, which need not round.
  void fields(Fields& f) { f("dtype", dtype), f.flag("implicit", is_implicit); }
};

inline constexpr Op<> kNeg{"neg"}, kAbs{"abs"}, kNot{"not"}, kFloor{"floor"}, kCeil{"ceil"},
    kRound{"round"}, kSqrt{"sqrt"}, kLog{"log"}, kErf{"erf"}, kTanh{"tanh"}, kSigmoid{"sigmoid"},
    kSin{"sin"}, kCos{"cos"}, kTan{"tan"}, kAsin{"asin"}, kAcos{"acos"}, kAtan{"atan"},
    kSinh{"sinh"}, kCosh{"cosh"}, kAsinh{"asinh"}, kAcosh{"acosh"}, kAtanh{"atanh"},
    kExpm1{"expm1"}, kLog1p{"log1p"}, kGelu{"gelu"};
inline constexpr Op<> kAdd{"add"}, kSub{"sub"}, kMul{"mul"}, kDiv{"div"}, kRem{"rem"}, kPow{"pow"},
    kMin{"min"}, kMax{"max"}, kAnd{"and"}, kOr{"or"}, kXor{"xor"}, kShiftLeft{"shift_left"},
    kShiftRight{"shift_right"}, kEqual{"equal"}, kLess{"less"}, kLessEqual{"less_equal"};
inline constexpr Op<> kWhere{"where"}, kToHalf{"to_half"}, kFromHalf{"from_half"};
inline constexpr Op<> kLookup{"lookup"};
inline constexpr Op<ExpAttributes> kExp{"exp"};
inline constexpr Op<CastAttributes> kCast{"cast"}, kBitcast{"bitcast"};

// Sources.

struct FromDimsAttributes {
  Shape values, shape;
  DType dtype;
  void fields(Fields& f) { f("values", values), f("shape", shape), f("dtype", dtype); }
};

struct IotaAttributes {
  Shape shape;
  int64_t axis;
  void fields(Fields& f) { f("shape", shape), f("axis", axis); }
};

struct EmptyAttributes {
  Shape shape;
  DType dtype;
  bool on_device = false;
  void fields(Fields& f) {
    f("shape", shape), f("dtype", dtype), f.flag("memory", on_device, "device");
  }
};

inline constexpr Op<FromDimsAttributes> kFromDims{"from_dims"};
inline constexpr Op<IotaAttributes> kIota{"iota"};
inline constexpr Op<EmptyAttributes> kEmpty{"empty"};

// Movement.

struct ShapeAttributes {
  Shape shape;
  void fields(Fields& f) { f("shape", shape); }
};

struct TransposeAttributes {
  Axes permutation;
  void fields(Fields& f) { f("permutation", permutation); }
};

struct SliceAttributes {
  Shape starts, steps, shape;
  void fields(Fields& f) { f("starts", starts), f("steps", steps), f("shape", shape); }
};

struct PadAttributes {
  Shape before, shape;
  void fields(Fields& f) { f("before", before), f("shape", shape); }
};

struct ExtendAttributes {
  Shape before, shape;
  std::string mode;  ///< "edge", "reflect" or "wrap".
  void fields(Fields& f) { f("before", before), f("shape", shape), f("mode", mode); }
};
struct ConcatAttributes {
  int64_t axis;
  void fields(Fields& f) { f("axis", axis); }
};

struct RepeatAttributes {
  int64_t axis, block;
  Dim length;
  void fields(Fields& f) { f("axis", axis), f("block", block), f("length", length); }
};

struct InsertAttributes {
  Shape starts;
  void fields(Fields& f) { f("starts", starts); }
};

struct OverwriteAttributes {
  int64_t axis;
  Dim length;
  bool clears = false;  ///< What follows the new positions becomes zeros.
  bool wraps = false;   ///< New positions beyond the end go on from the start.
  void fields(Fields& f) {
    f("axis", axis), f("length", length), f.flag("clears", clears), f.flag("wraps", wraps);
  }
};

inline constexpr Op<ShapeAttributes> kReshape{"reshape"}, kBroadcast{"broadcast"};
inline constexpr Op<TransposeAttributes> kTranspose{"transpose"};
inline constexpr Op<SliceAttributes> kSlice{"slice"};
inline constexpr Op<PadAttributes> kPad{"pad"};
inline constexpr Op<ExtendAttributes> kExtend{"extend"};
inline constexpr Op<ConcatAttributes> kConcat{"concat"};
inline constexpr Op<RepeatAttributes> kRepeat{"repeat"};
inline constexpr Op<InsertAttributes> kInsert{"insert"};
inline constexpr Op<OverwriteAttributes> kOverwrite{"overwrite"};

// Indexing. `follows` has an entry for each axis of the indexed tensor: the axis of the iteration
// space that it follows, or -1 where the next index operand gives the position.

struct GatherAttributes {
  Axes follows;
  Shape shape;
  void fields(Fields& f) { f("follows", follows), f("shape", shape); }
};

struct ScatterAttributes {
  Axes follows;
  std::optional<BinaryOp> combine;
  void fields(Fields& f) { f("follows", follows), f("combine", combine); }
};

inline constexpr Op<GatherAttributes> kGather{"gather"};
inline constexpr Op<ScatterAttributes> kScatter{"scatter"};

/// The `follows` of a gather or a scatter. Empty for any other value.
Axes follows_of(const ir::Var& var);

// Reductions.

struct ReduceAttributes {
  BinaryOp by;
  Axes axes;
  std::optional<DType> dtype = {};
  void fields(Fields& f) { f("by", by), f("axes", axes), f("dtype", dtype); }
};

struct CumulateAttributes {
  BinaryOp by;
  int64_t axis;
  void fields(Fields& f) { f("by", by), f("axis", axis); }
};

inline constexpr Op<ReduceAttributes> kReduce{"reduce"};
inline constexpr Op<CumulateAttributes> kCumulate{"cumulate"};

// Contractions and windows. With `widens`, the result has the type that its sums have.

void window_fields(Fields& f, Window& window);

struct MatmulAttributes {
  bool widens = false;
  bool may_round = false;  ///< Quantized weights may multiply the left operand rounded to 8 bits.
  void fields(Fields& f) { f.flag("widens", widens), f.flag("may_round", may_round); }
};

struct UnpackAttributes {
  Packing packing;
  Shape shape;  ///< Of the matrix: its depth and its columns.
  void fields(Fields& f) { packing.fields(f), f("shape", shape); }
};

struct PackedMatmulAttributes {
  Packing packing;
  Dim columns;  ///< How many of the panels' columns are real.
  bool widens = false;
  void fields(Fields& f) { packing.fields(f), f("columns", columns), f.flag("widens", widens); }
};

struct ConvAttributes {
  Window window;
  int64_t groups;
  bool widens = false;
  /// The packing pass has found that one vector holds whole groups, and so needs no panels.
  bool is_depthwise = false;
  void fields(Fields& f) {
    window_fields(f, window), f("groups", groups);
    f.flag("widens", widens), f.flag("depthwise", is_depthwise);
  }
};

struct PackedConvAttributes {
  Packing packing;
  Shape weights;  ///< Their shape before packing.
  ConvAttributes conv;
  void fields(Fields& f) { packing.fields(f), f("weights", weights), conv.fields(f); }
};

struct PoolAttributes {
  BinaryOp by;
  Shape taps;
  Window window;
  void fields(Fields& f) { f("by", by), f("taps", taps), window_fields(f, window); }
};

inline constexpr Op<MatmulAttributes> kMatmul{"matmul"};
inline constexpr Op<PackedMatmulAttributes> kPackedMatmul{"matmul_packed"};
inline constexpr Op<UnpackAttributes> kUnpack{"unpack"};
inline constexpr Op<ConvAttributes> kConv{"conv"};
inline constexpr Op<PackedConvAttributes> kPackedConv{"conv_packed"};
inline constexpr Op<PoolAttributes> kPool{"pool"};

// Ensembles of decision trees. ops/trees.h describes the operands.

struct TreesAttributes {
  BinaryOp by;
  int64_t targets;
  void fields(Fields& f) { f("by", by), f("targets", targets); }
};

inline constexpr Op<TreesAttributes> kTrees{"trees"};

// The VM's routines.

struct TopKAttributes {
  Dim k;
  bool largest;
  void fields(Fields& f) { f("k", k), f("largest", largest); }
};

struct SuppressionAttributes {
  Dim limit;
  void fields(Fields& f) { f("limit", limit); }
};

struct FourierAttributes {
  std::optional<Dim> bins = {};  ///< How many of the first frequencies to give, if not all.
  void fields(Fields& f) { f("bins", bins); }
};
struct RandomKeyAttributes {
  bool is_seeded;
  void fields(Fields& f) { f("seeded", is_seeded); }
};

inline constexpr Op<> kSortRows{"sort_rows"}, kNonzero{"nonzero"}, kDeterminant{"determinant"},
    kInverse{"inverse"};
inline constexpr Op<FourierAttributes> kFourier{"fourier"};
inline constexpr Op<TopKAttributes> kTopK{"top_k"};
inline constexpr Op<SuppressionAttributes> kNonMaxSuppression{"non_max_suppression"};
inline constexpr Op<RandomKeyAttributes> kRandomKey{"random_key"};

// Those on strings.

struct PrintAttributes {
  bool is_fixed = false;
  void fields(Fields& f) { f.flag("fixed", is_fixed); }
};

struct ParseAttributes {
  DType dtype;
  void fields(Fields& f) { f("dtype", dtype); }
};

struct CountPiecesAttributes {
  int64_t most;
  void fields(Fields& f) { f("most", most); }
};

struct SplitStringsAttributes {
  int64_t most;
  Dim width;
  void fields(Fields& f) { f("most", most), f("width", width); }
};

inline constexpr Op<> kJoinStrings{"join_strings"}, kTranslateStrings{"translate_strings"},
    kRankStrings{"rank_strings"};
inline constexpr Op<PrintAttributes> kPrintNumbers{"print_numbers"};
inline constexpr Op<ParseAttributes> kParseNumbers{"parse_numbers"};
inline constexpr Op<CountPiecesAttributes> kCountPieces{"count_pieces"};
inline constexpr Op<SplitStringsAttributes> kSplitStrings{"split_strings"};

}  // namespace supple::ops
