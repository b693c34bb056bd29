#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supple/dtype.h"
#include "supple/export.h"

namespace supple {

/// One axis of an input or an output.
struct Axis {
  int64_t size = -1;  ///< -1 where it is dynamic.
  std::string name;   ///< What the model calls a dynamic axis, if anything.
};

/// The type of an input or an output.
struct ValueType {
  enum class Kind : uint8_t { Tensor, Sequence, Optional, Tuple, Data, Map };

  Kind kind = Kind::Tensor;
  DType dtype = DType::F32;                     ///< Of a tensor.
  std::optional<std::vector<Axis>> shape = {};  ///< Of a tensor, unless its rank varies.
  /// One for a sequence or an optional; a tuple's fields; a map's keys and values.
  std::vector<ValueType> elements = {};
  std::string name = {};  ///< Of a data type.
};

struct Port {
  std::string name;
  ValueType type;
  /// For an input that may be left out: the number of the constant that then stands in.
  std::optional<int32_t> default_constant = {};
};

/// An algebraic data type. A constructor's number is its position.
struct DataDefinition {
  struct Constructor {
    std::string name;
    std::vector<ValueType> fields;
  };

  std::string name;
  std::vector<Constructor> constructors;
};

struct Signature {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<DataDefinition> data_types;
  std::map<std::string, std::string> metadata;  ///< What the model says about itself.
};

/// A type as error messages spell it, such as "float32[batch, 3]".
SUPPLE_API std::string to_string(const ValueType& type);

}  // namespace supple
