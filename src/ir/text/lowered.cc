// Reads the forms that lowering adds.

#include <algorithm>

#include "ir/text/body_reader.h"
#include "ir/text/spelling.h"

namespace supple::ir::text {

std::optional<Var> BodyReader::lowered_form(Context context) {
  const auto accept = [&](std::string_view word) {
    const bool is_here = source_.accept_lowered(word);
    is_checked_elsewhere_ |= is_here;
    return is_here;
  };
  if (accept("shape_function")) return shape_function();
  if (accept("kill")) return builder_.bind(TupleType{}, Kill{operands()});
  if (accept("invoke")) {
    const Callee called = callee();
    return builder_.bind(TupleType{}, Invoke{called.function->name, called.dims, called.arguments});
  }
  if (accept("alloc_storage")) {
    cursor_.expect("(");
    const Dim bytes = dims_.dim();
    const bool on_device = cursor_.accept(",");
    if (on_device) cursor_.expect("device");
    cursor_.expect(")");
    return builder_.bind(StorageType{}, AllocStorage{bytes, on_device});
  }
  if (const bool to_device = accept("to_device"); to_device || accept("to_host")) {
    cursor_.expect("(");
    const Var value = expression();
    cursor_.expect(")");
    return builder_.bind(value->type, Transfer{value, to_device});
  }
  if (accept("alloc_tensor")) {
    if (!context.written) throw Error("alloc_tensor needs a binding with a type");
    cursor_.expect("(");
    const Var storage = expression();
    cursor_.expect(",");
    const Dim offset = dims_.dim();
    cursor_.expect(")");
    return builder_.bind(*context.written, AllocTensor{storage, offset});
  }
  if (accept("apply_shapes")) {
    cursor_.expect("(");
    const Var function = expression();
    cursor_.expect(")");
    return builder_.bind(TupleType{}, ApplyShapes{function});
  }
  return std::nullopt;
}

ShapeKind BodyReader::shape_kind() {
  cursor_.expect("<");
  const auto* kind = std::ranges::find(kShapeKindNames, cursor_.peek().text);
  if (kind == kShapeKindNames.end()) {
    cursor_.expected("data_independent, data_dependent or upper_bound");
  }
  cursor_.next();
  cursor_.expect(">");
  return static_cast<ShapeKind>(kind - kShapeKindNames.begin());
}

Var BodyReader::shape_function() {
  ShapeFunction function{shape_kind()};
  cursor_.expect("{");
  while (!cursor_.accept("}")) {
    const Token& first = cursor_.peek();
    const auto origin = [&] {
      const Origins written = origins();
      return written.empty() ? str("line ", first.line) : written.back();
    };
    if (cursor_.at("=", 1) || cursor_.at("in", 1)) {
      const Dim symbol = dims_.new_symbol(kFullRange);
      cursor_.expect("=");
      function.outputs.push_back({symbol, dims_.dim()});
      dims_.scope[symbol.name()] = symbol;
    } else if (cursor_.accept("require")) {
      function.checks.push_back({check(), origin()});
    } else if (cursor_.accept("size")) {
      const Type type = source_.types.type();
      if (!is_known_tensor(type)) fail_at(first, "a size needs a known shape, but got ", type);
      function.sizes.push_back({*type.as<TensorType>(), origin()});
    } else {
      cursor_.expected("require, size or NAME = DIM");
    }
  }
  return builder_.bind(ShapeFunctionType{}, std::move(function));
}

Stage BodyReader::stage() {
  const auto values = [&](size_t count) {
    const Token& first = cursor_.peek();
    std::vector<Var> read = operands();
    if (read.size() != count) fail_at(first, "expected ", count, " values");
    return read;
  };
  const auto has = [&](std::string_view word) {
    return !cursor_.peek().starts_line && cursor_.accept(word);
  };
  const Token& word = cursor_.next();
  const auto* kind = std::ranges::find(kStageNames, word.text);
  if (kind == kStageNames.end()) fail_at(word, word.describe(), " is no kind of stage");
  Stage made{static_cast<Stage::Kind>(kind - kStageNames.begin()), values(1)[0]};
  if (has("producers")) made.producers = operands();
  if (has("epilogue")) made.epilogue = operands();
  if (made.kind != Stage::Kind::Attention) return made;

  Attention& attention = made.attention.emplace();
  cursor_.expect("scores");
  attention.scores = values(1)[0];
  cursor_.expect("values");
  attention.values = values(1)[0];
  cursor_.expect("keys");
  const Shape keys = dims_.list();
  if (keys.size() != 2) cursor_.expected("the first key and the end before it");
  std::tie(attention.first_key, attention.end_key) = std::pair(keys[0], keys[1]);
  if (!has("softmax")) return made;
  const std::vector<Var> parts = values(3);
  attention.softmax = {parts[0],
                       parts[1],
                       parts[2],
                       has("sink") ? values(1)[0] : nullptr,
                       has("zeros_masked_rows"),
                       has("clears_nan")};
  return made;
}

}  // namespace supple::ir::text
