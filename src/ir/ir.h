#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "format/string_table.h"
#include "ir/operator.h"
#include "ir/type.h"

namespace supple::vm {
struct Cache;
struct CustomCall;
}  // namespace supple::vm

/// The graph IR: functional, immutable, in A-normal form.
namespace supple::ir {

struct Node;

/// A value. It holds the expression that defines it, so a pattern is matched by following
/// operands. Each is bound once, by a block or as a parameter; constants need no binding.
using Var = std::shared_ptr<const Node>;

/// Bindings in the order in which they run. A call is a tail call when it is the last binding and
/// the result of a block in tail position.
struct Block {
  std::vector<Var> bindings;
  Var result;
  bool operator==(const Block&) const = default;
};

struct Parameter {
  bool operator==(const Parameter&) const = default;
};
/// Aligned to 64 bytes. Strings are their numbers in `Module::strings`.
struct Constant {
  std::shared_ptr<const std::byte> data;
  /// Other constants of which it is the `vm::Derivation`, if any. A file holds those in its place.
  Var source = {}, matrix = {};
  bool operator==(const Constant&) const = default;
};
struct Apply {
  const Operator* op;
  std::vector<Var> operands;
  Attributes attributes;
  bool operator==(const Apply&) const = default;
};
struct Call {
  std::string function;
  Shape dims;
  std::vector<Var> arguments;
  bool operator==(const Call&) const = default;
};
struct If {
  Dim condition;
  Block yes, no;
  bool operator==(const If&) const = default;
};
struct Tuple {
  std::vector<Var> fields;
  bool operator==(const Tuple&) const = default;
};
struct Field {
  Var tuple;
  int index;
  bool operator==(const Field&) const = default;
};
/// Of the value's data type.
struct Construct {
  int constructor;
  std::vector<Var> fields;
  bool operator==(const Construct&) const = default;
};
/// The fields are parameters.
struct Case {
  std::vector<Var> fields;
  Block body;
  bool operator==(const Case&) const = default;
};
/// A case for each constructor.
struct Match {
  Var value;
  std::vector<Case> cases;
  bool operator==(const Match&) const = default;
};
/// `function` with its dims and its last parameters supplied.
struct Closure {
  std::string function;
  Shape dims;
  std::vector<Var> captured;
  bool operator==(const Closure&) const = default;
};
struct CallClosure {
  Var closure;
  std::vector<Var> arguments;
  bool operator==(const CallClosure&) const = default;
};

/// Operations on sequences and on tensors of any rank. docs/ir.md lists their operands.
enum class Primitive : uint8_t {
  SequenceMake,
  SequenceAppend,
  SequenceInsert,
  SequenceErase,
  SequenceAt,
  SequenceLength,
  SequenceConcat,
  Rank,
  /// An operator that the host computes. Its dims are its number in `Module::custom_calls` and then
  /// the outputs' sizes, and its result is a tuple.
  Custom,
  /// The operator `overwrite`, by the VM, which does it in place where it can. Its dims are the
  /// cache's number in `Module::caches` and the new length. It gives a tuple: a tensor that has
  /// perhaps more positions, for kernels to read, and the output, which nothing else may use.
  WriteCache,
};
struct Builtin {
  Primitive primitive;
  std::vector<Var> operands;
  Shape dims;
  bool operator==(const Builtin&) const = default;
};

/// `value` under a known tensor type. Each dim that the value's own type leaves open is a new
/// symbol, which this binds. A value of another rank is a run-time error.
struct MatchShape {
  Var value;
  bool operator==(const MatchShape&) const = default;
};
/// Binds `symbols` to the elements of a bool or integer tensor.
struct MatchValues {
  Var value;
  Shape symbols;
  /// That of the shape function which reads the symbols. Lowering reads the true length of a result
  /// in this way too, under the kind that its operator declares.
  ShapeKind kind = ShapeKind::DataDependent;
  bool operator==(const MatchValues&) const = default;
};
struct Require {
  Check check;
  bool operator==(const Require&) const = default;
};
struct Fail {
  Message message;
  bool operator==(const Fail&) const = default;
};

// What lowering adds.

struct AllocStorage {
  Dim bytes;
  bool on_device = false;
  bool operator==(const AllocStorage&) const = default;
};
/// The tensor that starts `offset` bytes into a storage or into another tensor.
struct AllocTensor {
  Var storage;
  Dim offset;
  bool operator==(const AllocTensor&) const = default;
};
/// Runs a kernel function on tensors that exist: its parameters, then its results.
struct Invoke {
  std::string function;
  Shape dims;
  std::vector<Var> arguments;
  bool operator==(const Invoke&) const = default;
};
struct Kill {
  std::vector<Var> values;
  bool operator==(const Kill&) const = default;
};
/// A tensor of known type in the device's memory, or in the host's: a copy, unless it is there.
struct Transfer {
  Var value;
  bool to_device;
  bool operator==(const Transfer&) const = default;
};

/// All the shape arithmetic between two points where the program learns a size.
struct ShapeFunction {
  struct Step {
    Check check;
    std::string origin;
    bool operator==(const Step&) const = default;
  };
  /// A tensor that is allocated: its bytes must not overflow.
  struct Size {
    TensorType type;
    std::string origin;
    bool operator==(const Size&) const = default;
  };
  struct Output {
    Dim symbol, value;  ///< The value may use earlier outputs.
    bool operator==(const Output&) const = default;
  };

  ShapeKind kind;
  std::vector<Step> checks;
  std::vector<Size> sizes;
  std::vector<Output> outputs;
  bool operator==(const ShapeFunction&) const = default;
};
/// Runs a shape function, which binds the symbols of its outputs.
struct ApplyShapes {
  Var function;
  bool operator==(const ApplyShapes&) const = default;
};

/// Two are equal if they use the very same values.
using Expr =
    std::variant<Parameter, Constant, Apply, Call, If, Tuple, Field, Construct, Match, Closure,
                 CallClosure, Builtin, MatchShape, MatchValues, Require, Fail, AllocStorage,
                 AllocTensor, Invoke, Kill, ShapeFunction, ApplyShapes, Transfer>;

/// The parts of the model that a value came from, each as errors name it: "node 'sum' (Add)".
using Origins = std::vector<std::string>;

struct Node {
  Type type;
  Expr expr;
  /// A call of a kernel function has one for each of that function's bindings, in order.
  Origins origins;
  std::string name;  ///< A hint for the printer.

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&expr);
  }
  /// The type of a tensor of static rank.
  const TensorType& tensor() const;
};

/// Releasing a value never recurses, however long the chain behind it.
Var make_var(Type type, Expr expr, Origins origins = {}, std::string name = {});
Var make_parameter(Type type, std::string name = {});

/// The last of the origins of `var`, which errors name. Empty if it has none.
std::string origin_of(const Var& var);

/// Uninitialized memory for a constant.
std::shared_ptr<std::byte> allocate_constant(int64_t bytes);
/// A constant with a copy of `bytes`.
Var make_constant(TensorType type, std::span<const std::byte> bytes);

/// exp(input - max) / total along the last axis, as values of a kernel function.
struct Softmax {
  Var input, max, total;
  Var sink = {};                   ///< One more score of each row, whose weight is dropped.
  bool zeros_masked_rows = false;  ///< A row of minus infinity has weights of 0, and not NaN.
  bool clears_nan = false;         ///< Every weight that is NaN becomes 0.
};

/// A product of weights and `values`, whose weights are made row by row from the product `scores`.
struct Attention {
  Var scores, values;
  /// The weights are 0 outside this range of keys, so a schedule may leave those keys out.
  Dim first_key, end_key;
  std::optional<Softmax> softmax = {};  ///< Empty if other reductions make the weights.
};

/// A step of a kernel. Its *anchor* is the operator whose loops shape it. Its *producers* are
/// evaluated where the anchor reads them, and its *epilogue* on each of the anchor's results.
struct Stage {
  enum class Kind : uint8_t {
    Map,     ///< A formula that combines nothing. The anchor is its result.
    Rows,    ///< A reduction that includes the last axis.
    Reduce,  ///< One along other axes.
    Pool,
    Gemm,
    Conv,       ///< A GEMM whose rows are windows of an image.
    Depthwise,  ///< A convolution whose groups share a vector.
    Attention,
    Procedure,  ///< An operator that brings its own loops.
    Routine,    ///< One that the VM computes.
  };

  Kind kind;
  Var anchor;
  std::vector<Var> producers = {}, epilogue = {};
  std::optional<Attention> attention = {};
};

struct Function {
  std::string name;
  Shape dims;  ///< Symbols that callers supply. The other types may use them.
  std::vector<Var> parameters;
  Type result;
  Block body;
  /// A fused group of operators, which becomes one kernel. Its body has only `Apply` bindings.
  bool is_kernel = false;
  /// A kernel that runs on the device, where its operands and its result then are.
  bool on_device = false;
  /// A kernel's plan. Each binding belongs to one stage, and the last stage gives the result.
  std::vector<Stage> stages = {};
};

struct DataDefinition {
  struct Constructor {
    std::string name;
    std::vector<Type> fields;  ///< They use no symbols.
  };

  std::string name;
  std::vector<Constructor> constructors;
};

/// An input or an output, as the user knows it.
struct Port {
  std::string name;
  std::vector<std::string> axis_names = {};  ///< May be empty.
  Var default_value = {};                    ///< A constant, for an input that may be left out.
  /// The value is a tuple of keys and values. A matrix of values stands for a sequence of maps.
  bool is_map = false;
};

/// The entry is the function "main". It has no dims, a parameter for each input, and returns a
/// tuple with a field for each output.
struct Module {
  std::map<std::string, Function> functions;
  std::vector<DataDefinition> data_types;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, std::string> metadata;
  std::vector<std::shared_ptr<const vm::CustomCall>> custom_calls = {};
  std::vector<std::shared_ptr<const vm::Cache>> caches = {};
  /// It only grows, so the versions of a module share it.
  std::shared_ptr<vm::StringTable> strings = std::make_shared<vm::StringTable>();
};

}  // namespace supple::ir
