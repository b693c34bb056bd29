#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shape/dim.h"
#include "supple/dtype.h"

/// The kernel IR's expressions. They are pure, apart from `Fail`, and describe one element.
/// Indices are `Dim`s, so the shape simplifier also simplifies addresses.
namespace supple::kernel {

enum class Space : uint8_t {
  Global,   ///< A tensor.
  Scratch,  ///< Private to one task of a parallel loop.
};

/// Memory that holds elements of one type. Two buffers may overlap only where a kernel reads an
/// element before it writes the same one.
struct BufferNode {
  std::string name;
  DType type;
  Space space = Space::Global;
};
using Buffer = std::shared_ptr<const BufferNode>;
/// Kernels know nothing of strings: a buffer of them is one of their numbers.
Buffer make_buffer(std::string name, DType type, Space space = Space::Global);

/// A mutable register. With `lanes` above 1 it has a value for each lane, and is used only inside
/// `Lanes` statements of that width.
struct VariableNode {
  std::string name;
  DType type;
  int lanes = 1;
};
using Variable = std::shared_ptr<const VariableNode>;

enum class UnaryOp : uint8_t {
  // Any arithmetic type. Not is logical for bool and bitwise for integers.
  Neg,
  Abs,
  Not,
  // Floats. Round takes ties to even.
  Floor,
  Ceil,
  Round,
  Sqrt,
  Exp,
  Log,
  Erf,
  Tanh,
  Sigmoid,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
};

enum class BinaryOp : uint8_t {
  Add,
  Sub,
  Mul,  ///< Integers wrap around.
  Div,  ///< Integers round toward zero. x / 0 is 0, and MIN / -1 wraps: it never traps.
  Rem,  ///< Takes the dividend's sign, as fmod does. For integers, x rem 0 is 0.
  Pow,  ///< Floats, with C's special cases.
  Min,
  Max,  ///< NaN if either operand is.
  And,
  Or,
  Xor,  ///< Bool and integers.
  Shl,
  Shr,  ///< A count of the type's width or more shifts everything out.
  Eq,
  Lt,
  Le,  ///< Give bool; false for NaN.
};

constexpr bool is_comparison(BinaryOp op) {
  return op == BinaryOp::Eq || op == BinaryOp::Lt || op == BinaryOp::Le;
}

/// In lower case, which for the functions of floats is also C's name.
std::string_view name_of(UnaryOp op);
std::string_view name_of(BinaryOp op);

struct ExprNode;

/// An immutable node of a DAG. A node that is reached twice in one statement is computed once.
class Expr {
 public:
  Expr() = default;
  explicit Expr(ExprNode node);

  DType type() const;
  const ExprNode* get() const { return node_.get(); }
  template <typename T>
  const T* as() const;
  explicit operator bool() const { return node_ != nullptr; }

 private:
  std::shared_ptr<const ExprNode> node_;
};

/// Floats are held as double; bool and integers as int64_t (uint64 by its bits).
using Scalar = std::variant<int64_t, double>;

struct Const {
  Scalar value;
};
/// int64; or bool, for a condition.
struct Index {
  Dim value;
};
struct Load {
  Buffer buffer;
  Dim index;
};
struct Read {
  Variable variable;
};
struct Unary {
  UnaryOp op;
  Expr x;
};
struct Binary {
  BinaryOp op;
  Expr a, b;
};
/// a * b + c, rounded once where the target can.
struct MulAdd {
  Expr a, b, c;
};
/// `c` plus the products of the parts of `a` and `b`, the first lowest. `a` is an int32 that holds
/// parts of type `part`. For integer parts, `c` is an int32 that wraps around, and `b` is as many
/// int8, or two int16. Parts of type uint4 take a byte each, and `c` is then two int16, each the
/// sum of two products. Parts of type bfloat16 fill `b` too, and `c` is a float32.
struct Dot {
  DType part;
  Expr a, b, c;
  bool has_small_pairs = false;  ///< No sum of two neighbouring products leaves int16.
};
/// If `lazy`, an arm's loads and failures happen only where that arm is chosen.
struct Select {
  Expr condition, yes, no;
  bool lazy = true;
};
/// Floats round to nearest even; floats to integers round toward zero and saturate, NaN giving 0;
/// integers wrap; anything but zero is true. Overflow gives infinity, or NaN in a type without
/// one, or the largest value in a type with neither. A NaN's payload is unspecified.
struct Cast {
  Expr x;
};
struct Bitcast {
  Expr x;
};
/// `body`, with `symbol` standing for the int64 `value`: how data becomes an index. A symbol
/// that ranges over the 256 values of a byte promises that `body` is safe for all of them.
struct Bind {
  Dim symbol;
  Expr value, body;
};
/// `body` combined over 0 <= symbol < extent, starting from the identity of `op`.
struct Reduce {
  BinaryOp op;
  Dim symbol, extent;
  Expr body;
};
/// All lanes of `variable` combined. It is used outside `Lanes` statements.
struct AcrossLanes {
  BinaryOp op;
  Variable variable;
};
/// Lane i is lane `order[i]` of `a`, whose lanes are numbered first, and `b`. It is used in `Lanes`
/// statements of their width.
struct Shuffle {
  Variable a, b;
  std::vector<int> order;
};
/// Reports check number `check` with int64 `values`, and gives zero. The kernel goes on.
struct Fail {
  int check;
  std::vector<Expr> values;
};
/// int64: how many threads serve a parallel loop.
struct Threads {};

struct ExprNode {
  DType type;
  std::variant<Const, Index, Load, Read, Unary, Binary, MulAdd, Dot, Select, Cast, Bitcast, Bind,
               Reduce, AcrossLanes, Shuffle, Fail, Threads>
      kind;
};

inline DType Expr::type() const { return node_->type; }
template <typename T>
const T* Expr::as() const {
  return std::get_if<T>(&node_->kind);
}

// Builders. Operands must agree in type, and arithmetic takes only types that are their own
// `compute_type`. A select on a constant and a cast to the same type fold away.

Expr constant(DType type, Scalar value);  ///< Converts `value` to `type`.
Expr identity(BinaryOp op, DType type);   ///< Of Add, Mul, Min, Max, And or Or.
Expr index(const Dim& value);
Expr condition(const Dim& value);
Expr load(const Buffer& buffer, const Dim& index);
Expr read(const Variable& variable);
Expr unary(UnaryOp op, const Expr& x);
Expr binary(BinaryOp op, const Expr& a, const Expr& b);
Expr mul_add(const Expr& a, const Expr& b, const Expr& c);
Expr dot(DType part, const Expr& a, const Expr& b, const Expr& c, bool has_small_pairs = false);
Expr select(const Expr& condition, const Expr& yes, const Expr& no);
/// A select whose arms are both safe to evaluate everywhere. It needs no mask and no branch.
Expr blend(const Expr& condition, const Expr& yes, const Expr& no);
Expr cast(const Expr& x, DType type);
Expr bitcast(const Expr& x, DType type);
Expr bind(const Dim& symbol, const Expr& value, const Expr& body);
/// An extent of 1 folds away.
Expr reduce(BinaryOp op, const Dim& extent, const std::function<Expr(const Dim&)>& body);
Expr across_lanes(BinaryOp op, const Variable& variable);
Expr shuffle(const Variable& a, const Variable& b, std::vector<int> order);
Expr fail(DType type, int check, std::vector<Expr> values);
Expr threads();

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator+(const Expr& a, double b);
Expr operator-(const Expr& a, double b);
Expr operator*(const Expr& a, double b);

/// The expressions that `expr` holds directly, in the order of its fields.
std::vector<Expr> operands(const Expr& expr);

/// Calls `visitor` once for each distinct node, operands first.
void visit(const Expr& root, const std::function<void(const Expr&)>& visitor);

using NodeSubstitution = std::unordered_map<const ExprNode*, Expr>;

/// `root` with `nodes` replaced, and `replacements` made in all of its dims. Shared nodes stay
/// shared.
Expr substitute(const Expr& root, const shape::Substitution& replacements,
                const NodeSubstitution& nodes = {});

/// A bool or integer expression as a symbolic integer, if it reads no memory, cannot fail and
/// uses only what a `Dim` can say. Reductions of constant extent are unrolled. It gives nothing
/// for other widths than 32 and 64 bits, or where a step may wrap around. With `of_sizes`, it takes
/// for granted that sums and products of sizes and modest numbers do not.
std::optional<Dim> as_dim(const Expr& expr, bool of_sizes = false);

}  // namespace supple::kernel
