#include "ops/handle.h"

#include <dmlc/logging.h>

#include <algorithm>

#include "ops/family.h"

namespace supple::ops {
namespace {

int64_t as_integer(const Dim& dim, const char* name) {
  const auto value = dim.constant();
  if (!value) throw Error(str("attribute '", name, "' must be constant, but is ", dim));
  return *value;
}

}  // namespace

// The IR has lists of dims, and words. Each other kind goes there and back through one of those.

void Fields::operator()(const char* name, Shape& value) {
  if (target_) return void(target_->emplace(name, value));
  value = source_->dims(name);
  read_.emplace_back(name);
}

void Fields::operator()(const char* name, std::string& value) {
  if (target_) return void(target_->emplace(name, value));
  value = source_->text(name);
  read_.emplace_back(name);
}

void Fields::operator()(const char* name, Dim& value) {
  Shape all{value};
  (*this)(name, all);
  if (all.size() != 1) throw Error(str("attribute '", name, "' must be one integer"));
  value = all[0];
  if (source_) singles_.emplace_back(name);
}

void Fields::operator()(const char* name, Axes& value) {
  Shape all = to_shape(value);
  (*this)(name, all);
  value.clear();
  for (const Dim& dim : all) value.push_back(as_integer(dim, name));
}

void Fields::operator()(const char* name, int64_t& value) {
  Dim dim = value;
  (*this)(name, dim);
  value = as_integer(dim, name);
}

void Fields::operator()(const char* name, bool& value) {
  int64_t number = value ? 1 : 0;
  (*this)(name, number);
  value = number != 0;
}

void Fields::operator()(const char* name, DType& value) {
  std::string word(target_ ? info(value).ir_name : "");
  (*this)(name, word);
  const auto type = dtype_named(word);
  if (!type) throw Error(str("'", word, "' is not an element type"));
  value = *type;
}

void Fields::operator()(const char* name, BinaryOp& value) {
  using enum BinaryOp;
  std::string word(target_ ? operator_for(value).name : "");
  (*this)(name, word);
  for (const BinaryOp op : {Add, Mul, Min, Max, And, Or}) {
    if (operator_for(op).name == word) return void(value = op);
  }
  throw Error(str("cannot combine elements by '", word, "'"));
}

void Fields::flag(const char* name, bool& value, const char* word) {
  if (source_ ? !source_->contains(name) : !value) return;
  if (!word) return (*this)(name, value);
  std::string given = word;
  (*this)(name, given);
  if (given != word) throw Error(str("attribute '", name, "' can only be ", word));
  value = true;
}

void Fields::finish() const {
  if (read_.size() == source_->size()) return;
  for (const auto& [name, value] : *source_) {
    if (std::ranges::count(read_, name) == 0) throw Error("there is no attribute '" + name + "'");
  }
}

bool is_any_of(const ir::Operator& op, std::initializer_list<AnyOp> all) {
  return std::ranges::any_of(all, [&](AnyOp one) { return op == one; });
}

bool is_any_of(const ir::Var& var, std::initializer_list<AnyOp> all) {
  const auto* apply = var->as<ir::Apply>();
  return apply && is_any_of(*apply->op, all);
}

const ir::Attributes& attributes_of(const ir::Var& var, AnyOp op) {
  const ir::Apply* apply = as_op(var, op);
  CHECK(apply) << "a value is taken for an application of " << op.name;
  return apply->attributes;
}

}  // namespace supple::ops
