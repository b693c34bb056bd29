#pragma once

#include <cstdint>
#include <string>
#include <vector>

/// The instruction set. A frame has *registers*, which hold values, and *slots*, which hold the
/// int64 results of shape arithmetic. A register with a *buffer* knows only an address and what
/// keeps it alive: its shape is in the slots. A *tensor* is a buffer that also carries its type
/// and shape, and serves wherever a buffer does. All enumerations here are append-only.
namespace supple::vm {

/// format/instruction_set.h has the operands and the effect of each.
enum class Opcode : uint8_t {
  Move,
  LoadConstant,
  AllocStorage,
  View,
  MakeTensor,
  MatchShape,
  MatchValues,
  CallShapes,
  CallKernel,
  CallRoutine,
  CallBuiltin,
  Call,
  TailCall,
  MakeClosure,
  CallClosure,
  TailCallClosure,
  MakeData,
  GetField,
  BranchIfZero,
  Switch,
  Jump,
  Return,
  Kill,
  Fail,
  LoadDeviceConstant,
  AllocDeviceStorage,
  ToDevice,
  ToHost,
  CallDeviceKernel,
  CallCustom,
};

/// Kernels that are written in C++. Each lists its buffers, then its scalars. Those with a `count`
/// fill only the first rows of `out`, and write how many to that int64.
enum class Routine : uint8_t {
  /// (x[rows, n], out int64[rows, k]; rows, n, k, element type, largest). The positions of the k
  /// largest or smallest of each row, best first and ties in order. NaN counts as largest.
  TopK,
  /// (x bool[n], out int64[n], count; n). The positions that are true.
  NonZero,
  /// (boxes float32[b, n, 4], scores float32[b, c, n], overlap float32[], least float32[],
  /// out int64[b * c * min(n, limit), 3], count; b, c, n, limit). ONNX's NonMaxSuppression, with
  /// boxes given by opposite corners. Only scores above `least` are candidates; NaN means all.
  NonMaxSuppression,
  /// (x[rows, width], out int64[rows]; rows, width, element type). The rows' positions in rising
  /// lexicographic order, ties in order. NaN counts as largest.
  SortRows,
  /// (x float64[rows, n, 2], out of the same type; rows, n). Each row's forward Fourier transform.
  Fourier,
  /// (x float64[matrices, n, n], out float64[matrices]; matrices, n).
  Determinant,
  /// (x float64[matrices, n, n], out of the same type; matrices, n).
  Inverse,
  /// (seed int64[], out uint64[]; seeded). A hash of the number of keys drawn from its series, and
  /// of the seed or, if `seeded` is 0, of the VM's seed or the system's entropy.
  RandomKey,
  /// (x[rows, n, parts], out[rows, bins, 2]; rows, n, parts, bins, bytes). `Fourier` for real or
  /// complex floats of 4 or 8 `bytes`, and its first `bins` frequencies.
  Spectrum,
  // Strings are numbers of the run's table here, as everywhere within a run.
  /// (a[n], b[n], out[n]; n). Each string of `a`, followed by that of `b`.
  JoinStrings,
  /// (x[n], out[n]; n, element type, fixed). Numbers of 64 bits as strings. Floats get 8 digits, or
  /// if `fixed` 6 decimals.
  PrintNumbers,
  /// (x[n], out[n]; n, element type). The other way. What is no number fails.
  ParseNumbers,
  /// (x[n], delimiter[], out int64[n]; n, most). Into how many pieces, of at `most` so many, each
  /// string splits. An empty delimiter stands for any run of white space.
  CountPieces,
  /// (x[n], delimiter[], out[n, width]; n, most, width). Those pieces, and then empty strings.
  SplitStrings,
  /// (x[n], pairs uint32[2, m], out[n]; n, m). Each character in the first row of `pairs`, which
  /// rises, is replaced by the one below it. An element has its UTF-8, the first byte lowest.
  TranslateStrings,
  /// (x[n], out int64[n]; n). Numbers that compare as the strings' bytes do.
  RankStrings,
};

/// Operations on values. Each lists its registers, then its scalars. An optional is a sequence of
/// at most one. Positions count from the end when negative; one out of range is check 0, with the
/// position and the length.
enum class Builtin : uint8_t {
  SequenceMake,    ///< (elements...).
  SequenceAppend,  ///< (sequence, element). Amortized constant time; the operand is unchanged.
  SequenceInsert,  ///< (sequence, element; position).
  SequenceErase,   ///< (sequence; position).
  SequenceAt,      ///< (sequence; position).
  SequenceLength,  ///< (sequence). An int64 scalar tensor.
  /// (sequence; axis, new axis). Joins the tensors along an axis, which is a new one if so asked.
  /// An empty sequence is check 0; a tensor whose other dims differ is check 1, with its position.
  SequenceConcat,
  Rank,  ///< (tensor). An int64 scalar tensor.
  /// (sequence, tensor; expected). Appends. The first tensor reserves room for `expected` of its
  /// size, and those that fit are copied there, so that joining them on axis 0 needs no copy.
  SequenceStack,
  /// (past, fresh, starts int64[batch or 1]; cache, length). Gives the program's cache of that
  /// number `length` positions, with `fresh` written at each sample's start. The result is a tuple
  /// of the same memory twice: with all its room along the axis, and in the shape of the output.
  WriteCache,
};

struct Instruction {
  Opcode opcode = Opcode::Move;
  int32_t result = 0;
  int32_t index = 0;
  int32_t site = 0;
  std::vector<int32_t> registers = {};
  std::vector<int32_t> slots = {};
};

struct Function {
  std::string name;
  int32_t parameters = 0;       ///< The first registers.
  int32_t slot_parameters = 0;  ///< The first slots.
  int32_t registers = 0;
  int32_t slots = 0;
  std::vector<Instruction> code;
};

/// A place where a run can fail. The error reads "ORIGIN: MESSAGE", each "{}" in the message
/// replaced by the next of the check's values.
struct FailureSite {
  std::string origin;  ///< As "node 'add_sides' (Add)".
  std::string message;
};

}  // namespace supple::vm
