#include "ops/strings.h"

#include <algorithm>

#include "ops/family.h"

namespace supple::ops {
namespace {

using ir::message;
using vm::Routine;

void expect_type(const ir::TensorType& operand, DType type) {
  expect(operand.dtype == type, message("expected ", type, ", but got ", operand.dtype));
}

/// The type of 64 bits that has all the values of `type`.
DType widest(DType type) {
  if (is_float(type)) return DType::F64;
  return type == DType::U64 ? type : DType::I64;
}

void expect_widest(DType type) {
  expect(type == widest(type), message("it takes f64, i64 and u64, and not ", type));
}

void expect_delimited(Types operands) {
  expect_operands(operands, 2);
  for (const ir::TensorType& operand : operands) expect_type(operand, DType::String);
  expect(operands[1].shape.empty(), message("the delimiter must be a scalar"));
}

/// An operator whose routine takes the size of its first operand, and then any further `scalars`.
template <typename A, typename ShapeFunction>
Definition define_routine(Op<A> handle, Routine routine, ShapeFunction shape_function,
                          Shape (*scalars)(const Use&) = nullptr) {
  Definition op = define(handle, Fusion::Opaque, shape_function);
  op.routine = [=](const Use& use) {
    return RoutineCall{routine, joined({product(use.shape(0))}, scalars ? scalars(use) : Shape())};
  };
  return op;
}

InferredShape shape_of_join(Types operands, NoAttributes) {
  expect_operands(operands, 2);
  for (const ir::TensorType& operand : operands) expect_type(operand, DType::String);
  const Shape& first = operands[0].shape;
  const Shape& second = operands[1].shape;
  const ir::Message otherwise = message("the shapes ", first, " and ", second, " differ");
  expect(first.size() == second.size(), otherwise);
  InferredShape inferred{operands[0]};
  for (size_t i = 0; i < first.size(); ++i)
    inferred.checks.push_back({eq(first[i], second[i]), otherwise});
  return inferred;
}

InferredShape shape_of_print(Types operands, PrintAttributes) {
  expect_operands(operands, 1);
  expect_widest(operands[0].dtype);
  return {{DType::String, operands[0].shape}};
}

InferredShape shape_of_parse(Types operands, ParseAttributes given) {
  expect_operands(operands, 1);
  expect_type(operands[0], DType::String);
  expect_widest(given.dtype);
  return {{given.dtype, operands[0].shape}};
}

InferredShape shape_of_count(Types operands, CountPiecesAttributes) {
  expect_delimited(operands);
  return {{DType::I64, operands[0].shape}};
}

InferredShape shape_of_split(Types operands, const SplitStringsAttributes& given) {
  expect_delimited(operands);
  return {{DType::String, joined(operands[0].shape, {shape::max(given.width, 0)})}};
}

InferredShape shape_of_translate(Types operands, NoAttributes) {
  expect_operands(operands, 2);
  expect_type(operands[0], DType::String);
  expect_type(operands[1], DType::U32);
  expect(operands[1].shape.size() == 2 && operands[1].shape[0] == Dim(2),
         message("the pairs of characters must have two rows"));
  return {operands[0]};
}

InferredShape shape_of_rank(Types operands, NoAttributes) {
  expect_operands(operands, 1);
  expect_type(operands[0], DType::String);
  return {{DType::I64, operands[0].shape}};
}

/// A character as the routine takes it.
uint32_t packed(const std::string& character) {
  uint32_t bytes = 0;
  character.copy(reinterpret_cast<char*>(&bytes), sizeof bytes);
  return bytes;
}

}  // namespace

void define_strings(Definitions& all) {
  all.push_back(define_routine(kJoinStrings, Routine::JoinStrings, shape_of_join));
  all.push_back(
      define_routine(kPrintNumbers, Routine::PrintNumbers, shape_of_print, [](const Use& use) {
        return Shape{static_cast<int64_t>(use.operands[0].dtype),
                     kPrintNumbers.decode(use.attributes).is_fixed ? 1 : 0};
      }));
  all.push_back(
      define_routine(kParseNumbers, Routine::ParseNumbers, shape_of_parse,
                     [](const Use& use) { return Shape{static_cast<int64_t>(use.result.dtype)}; }));
  all.push_back(define_routine(
      kCountPieces, Routine::CountPieces, shape_of_count,
      [](const Use& use) { return Shape{kCountPieces.decode(use.attributes).most}; }));
  all.push_back(
      define_routine(kSplitStrings, Routine::SplitStrings, shape_of_split, [](const Use& use) {
        return Shape{kSplitStrings.decode(use.attributes).most, use.result.shape.back()};
      }));
  all.push_back(define_routine(kTranslateStrings, Routine::TranslateStrings, shape_of_translate,
                               [](const Use& use) { return Shape{use.shape(1)[1]}; }));
  all.push_back(define_routine(kRankStrings, Routine::RankStrings, shape_of_rank));
}

Tensor strings(ir::Builder& builder, std::span<const std::string> texts) {
  std::vector<int64_t> numbers;
  for (const std::string& text : texts) numbers.push_back(builder.module().strings->add(text));
  return table(builder, DType::String, {std::ssize(numbers)}, numbers);
}

Tensor string(ir::Builder& builder, const std::string& text) {
  return reshape(strings(builder, {&text, 1}), {});
}

Tensor join_strings(const Tensor& a, const Tensor& b) {
  const Shape shape = broadcast_shapes(a.builder(), a.shape(), b.shape());
  return make(kJoinStrings, {broadcast_to(a, shape), broadcast_to(b, shape)});
}

Tensor print_numbers(const Tensor& x, bool is_fixed) {
  return make(kPrintNumbers, {cast(x, widest(x.dtype()))}, {is_fixed});
}

Tensor parse_numbers(const Tensor& x, DType type) {
  return cast(make(kParseNumbers, {x}, {widest(type)}), type);
}

Pieces split_strings(const Tensor& x, const std::string& delimiter, int64_t most) {
  const Tensor cut = string(x.builder(), delimiter);
  const Tensor counts = make(kCountPieces, {x, cut}, {most});
  const Dim longest = read_values(reduce(BinaryOp::Max, reshape(counts, {x.size()}), {0})).front();
  return {make(kSplitStrings, {x, cut}, {most, shape::clamp(longest, 0, shape::kMaxExtent)}),
          counts};
}

Tensor translate_strings(const Tensor& x, const std::map<std::string, std::string>& replacements) {
  std::map<uint32_t, uint32_t> sorted;
  for (const auto& [from, to] : replacements) sorted.emplace(packed(from), packed(to));
  std::vector<uint32_t> pairs;
  for (const auto& [from, to] : sorted) pairs.push_back(from);
  for (const auto& [from, to] : sorted) pairs.push_back(to);
  return make(kTranslateStrings,
              {x, table(x.builder(), DType::U32, {2, std::ssize(sorted)}, pairs)});
}

Tensor rank_strings(const Tensor& x) { return make(kRankStrings, {x}); }

}  // namespace supple::ops
