#pragma once

#include <set>
#include <string>

#include "ir/text/cursor.h"
#include "ir/text/dim_reader.h"
#include "ir/type.h"

namespace supple::ir::text {

/// Reads types.
class TypeReader {
 public:
  TypeReader(Cursor& cursor, DimReader& dims) : cursor_(cursor), dims_(dims) {}

  /// Makes `name` the name of a data type.
  void declare(const Token& name);

  Type type();
  /// Whether "f32[" or the like comes next.
  bool at_tensor() const;
  /// Reads "f32[".
  DType open_tensor();
  /// One dim of a tensor type: `?`, or a dim that may be a size.
  Dim axis();

 private:
  Type tensor();
  std::vector<Type> list();

  Cursor& cursor_;
  DimReader& dims_;
  std::set<std::string> data_types_;
};

}  // namespace supple::ir::text
