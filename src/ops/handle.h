#pragma once

#include <optional>
#include <string_view>

#include "ir/ir.h"
#include "ops/ops.h"

/// Typed handles of operators. The IR keeps attributes by name, which is all that printing,
/// parsing and substituting need. Everything else reads and writes them as a struct, through a
/// handle, so that a misspelt operator or attribute does not compile.
namespace supple::ops {

/// Moves the members of an attribute struct into `ir::Attributes`, or out of them. Each struct
/// names its members once, in `fields`, which serves both ways. Reading throws `Error`.
class Fields {
 public:
  explicit Fields(const ir::Attributes& source) : source_(&source) {}
  explicit Fields(ir::Attributes* target) : target_(target) {}

  void operator()(const char* name, Shape& value);
  void operator()(const char* name, Dim& value);
  void operator()(const char* name, Axes& value);
  void operator()(const char* name, int64_t& value);
  void operator()(const char* name, bool& value);
  void operator()(const char* name, std::string& value);
  void operator()(const char* name, DType& value);
  void operator()(const char* name, BinaryOp& value);

  template <typename T>
  void operator()(const char* name, std::optional<T>& value) {
    if (source_ && source_->contains(name)) value.emplace();
    if (value) (*this)(name, *value);
  }

  /// Left out where it is false. Otherwise it is spelled as `word`, or else as 1.
  void flag(const char* name, bool& value, const char* word = nullptr);

  /// Ends reading: an attribute that the struct does not have is an error.
  void finish() const;
  /// The attributes read so far that are one integer, and no list.
  const std::vector<std::string_view>& singles() const { return singles_; }

 private:
  const ir::Attributes* source_ = nullptr;
  ir::Attributes* target_ = nullptr;
  std::vector<std::string_view> read_, singles_;
};

struct NoAttributes {
  void fields(Fields&) {}
};

/// An operator, whatever its attributes are.
struct AnyOp {
  std::string_view name;

  bool operator==(const ir::Operator& op) const { return op.name == name; }
};

/// The application of `op` that defines `var`, or null.
inline const ir::Apply* as_op(const ir::Var& var, AnyOp op) {
  const auto* apply = var->as<ir::Apply>();
  return apply && *apply->op == op ? apply : nullptr;
}

bool is_any_of(const ir::Operator& op, std::initializer_list<AnyOp> all);
bool is_any_of(const ir::Var& var, std::initializer_list<AnyOp> all);

/// The attributes of `var`, which must apply `op`.
const ir::Attributes& attributes_of(const ir::Var& var, AnyOp op);

/// An operator whose attributes are the members of `A`.
template <typename A = NoAttributes>
struct Op : AnyOp {
  constexpr explicit Op(std::string_view spelling) : AnyOp{spelling} {}

  static A decode(const ir::Attributes& attributes) {
    A result{};
    Fields reader(attributes);
    result.fields(reader);
    reader.finish();
    return result;
  }

  static std::vector<std::string_view> singles(const ir::Attributes& attributes) {
    Fields reader(attributes);
    A{}.fields(reader);
    return reader.singles();
  }

  static ir::Attributes encode(A attributes) {
    ir::Attributes result;
    Fields writer(&result);
    attributes.fields(writer);
    return result;
  }

  /// The attributes of `var`, which must apply this operator.
  A of(const ir::Var& var) const { return decode(attributes_of(var, *this)); }

  /// The attributes of `var`, if it applies this operator.
  std::optional<A> match(const ir::Var& var) const {
    return as_op(var, *this) ? std::optional(of(var)) : std::nullopt;
  }
};

}  // namespace supple::ops
