#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "vm/assembler.h"

namespace supple::vm::test {
namespace {

/// Calls a routine in a checked VM. Its buffers are `inputs`, an output of `size` elements and, if
/// `row_width` is not 0, a count of the rows that are filled.
Ints call(std::string_view routine, const std::vector<Tensor>& inputs, int64_t size, Ints scalars,
          int64_t row_width = 0) {
  std::string operands;
  std::string slots;
  std::vector<ValueType> types;
  std::map<std::string, Value> arguments;
  const auto pass = [&](const Tensor& input) {
    arguments[str(static_cast<char>('a' + types.size()))] = input;
    types.push_back(any(input.dtype()));
    return str(" r", types.size() - 1);
  };
  for (const Tensor& input : inputs) operands += pass(input);
  for (size_t number = 0; number < scalars.size(); ++number) slots += str(" s", number);
  scalars.insert(scalars.end(), {size, 8 * size});
  const std::string text = str("call_shapes constants\nmatch_values i64",
                               pass(tensor({std::ssize(scalars)}, scalars)), slots, R"( s10 s11
    r10 = alloc_storage s11
    r11 = alloc_storage s15
    call_routine )",
                               routine, operands, row_width > 0 ? " r10 r11" : " r10", slots, R"(
    r10 = make_tensor i64 r10 s10
    r11 = make_tensor i64 r11
    r12 = make_data 0 r10 r11
    return r12)");
  VM vm(make_executable(assemble(types, {any(), any()}, text)), {.threads = 2, .checked = true});
  const std::vector<Value> outputs = vm.run(arguments);
  Ints result = values_of(outputs[0]);
  if (row_width > 0) result.resize(values_of(outputs[1])[0] * row_width);
  return result;
}

/// Few distinct values, so that there are ties, with the extremes among them.
template <typename T>
std::vector<T> samples(int64_t count, DType type) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> choices = {0, 1};
  if (type != DType::Bool) {
    choices.insert(choices.end(), {Limits::max(), Limits::lowest(), Limits::quiet_NaN(),
                                   Limits::infinity(), static_cast<T>(-T{0}), static_cast<T>(-3)});
    for (int value = 2; value < 30; ++value) choices.push_back(static_cast<T>(value));
  }
  std::mt19937 random(count);
  std::vector<T> values(count);
  for (T& value : values) value = choices[random() % choices.size()];
  return values;
}

template <typename T>
bool precedes(T first, T second) {
  return std::isnan(second) ? !std::isnan(first) : first < second;
}

Ints stable_order(int64_t count, const std::function<bool(int64_t, int64_t)>& before) {
  Ints order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order,
                    [&](int64_t i, int64_t j) { return i < j ? !before(j, i) : before(i, j); });
  return order;
}

template <typename T>
void check_sorting(DType type) {
  SCOPED_TRACE(str(type));
  const auto number = static_cast<int64_t>(type);
  for (const auto [rows, n, k] : std::to_array<std::array<int64_t, 3>>({{0, 3, 2},
                                                                        {2, 0, 0},
                                                                        {9, 5, 1},
                                                                        {3, 40, 40},
                                                                        {5, 4000, 1},
                                                                        {5, 4000, 7},
                                                                        {1, 900, 200}})) {
    const std::vector<T> x = samples<T>(rows * n, type);
    for (const int64_t largest : {0, 1}) {
      Ints expected;
      for (const T* row = x.data(); row < x.data() + x.size(); row += n) {
        const Ints order = stable_order(n, [&](int64_t i, int64_t j) {
          return largest != 0 ? precedes(row[j], row[i]) : precedes(row[i], row[j]);
        });
        expected.insert(expected.end(), order.begin(), order.begin() + k);
      }
      EXPECT_EQ(
          call("top_k", {tensor({rows, n}, x, type)}, rows * k, {rows, n, k, number, largest}),
          expected);
    }
  }
  for (const auto [rows, width] :
       std::to_array<std::array<int64_t, 2>>({{0, 2}, {3, 0}, {100, 1}, {2000, 3}})) {
    const std::vector<T> x = samples<T>(rows * width, type);
    const auto row = [&](int64_t i) { return std::span(x).subspan(i * width, width); };
    EXPECT_EQ(call("sort_rows", {tensor({rows, width}, x, type)}, rows, {rows, width, number}),
              stable_order(rows, [&](int64_t i, int64_t j) {
                return std::ranges::lexicographical_compare(row(i), row(j), precedes<T>);
              }));
  }
}

TEST(Routines, TopKAndSortRowsAgreeWithAStableSort) {
  check_sorting<float>(DType::F32);
  check_sorting<double>(DType::F64);
  check_sorting<int8_t>(DType::I8);
  check_sorting<int16_t>(DType::I16);
  check_sorting<int32_t>(DType::I32);
  check_sorting<int64_t>(DType::I64);
  check_sorting<uint8_t>(DType::U8);
  check_sorting<uint16_t>(DType::U16);
  check_sorting<uint32_t>(DType::U32);
  check_sorting<uint64_t>(DType::U64);
  check_sorting<uint8_t>(DType::Bool);
}

TEST(Routines, NonZero) {
  for (const auto& [n, positions] : std::vector<std::pair<int64_t, Ints>>{
           {0, {}}, {16, {}}, {3, {0, 1, 2}}, {27, {0, 7, 16, 26}}}) {
    std::vector<uint8_t> mask(n);
    for (const int64_t position : positions) mask[position] = 1;
    EXPECT_EQ(call("non_zero", {tensor({n}, mask, DType::Bool)}, n, {n}, 1), positions);
  }
}

using Floats = std::vector<float>;

Ints suppress(const Floats& boxes, const Floats& scores, float overlap, float least, int64_t images,
              int64_t classes, int64_t limit) {
  const auto floats = [](const Floats& x) { return tensor({std::ssize(x)}, x, DType::F32); };
  const int64_t n = std::ssize(boxes) / 4 / images;
  return call("non_max_suppression",
              {floats(boxes), floats(scores), floats({overlap}), floats({least})},
              images * classes * std::min(n, limit) * 3, {images, classes, n, limit}, 3);
}

TEST(Routines, SuppressionIsStrictAtBothThresholds) {
  // The second box is half of the first, with its corners the other way round.
  const Floats boxes = {0, 0, 2, 2, 2, 1, 0, 0, 5, 5, 6, 6};
  EXPECT_EQ(suppress(boxes, {1, 1, 0}, 0.5, 0, 1, 1, 9), (Ints{0, 0, 0, 0, 0, 1}));
  EXPECT_EQ(suppress(boxes, {1, 1, -1}, 0.49, NAN, 1, 1, 9), (Ints{0, 0, 0, 0, 0, 2}));
  EXPECT_EQ(suppress(boxes, {1, 2, 3}, 0.5, 0, 1, 1, 1), (Ints{0, 0, 2}));
  EXPECT_EQ(suppress(boxes, {1, 2, 3}, 0.5, 0, 1, 1, 0), Ints{});
  EXPECT_EQ(suppress({}, {}, 0.5, 0, 1, 2, 3), Ints{});
}

float overlap_of(const float* a, const float* b) {
  const auto shared = [&](int axis) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    return std::max(0.0F, std::min(a_high, b_high) - std::max(a_low, b_low));
  };
  const auto area = [](const float* box) {
    return std::abs((box[2] - box[0]) * (box[3] - box[1]));
  };
  return shared(0) * shared(1) / (area(a) + area(b) - shared(0) * shared(1));
}

TEST(Routines, SuppressionAgreesWithTheDefinition) {
  constexpr int64_t kImages = 2;
  constexpr int64_t kClasses = 3;
  constexpr int64_t kBoxes = 1000;
  std::mt19937 random(1);
  Floats boxes(kImages * kBoxes * 4);
  Floats scores(kImages * kClasses * kBoxes);
  for (float& corner : boxes) corner = static_cast<float>(random() % 30);
  for (float& score : scores) score = static_cast<float>(random() % 50);

  for (const int64_t limit : {10, 5000}) {
    Ints expected;
    for (int64_t task = 0; task < kImages * kClasses; ++task) {
      const float* box = &boxes[task / kClasses * kBoxes * 4];
      const float* score = &scores[task * kBoxes];
      Ints kept;
      for (const int64_t i :
           stable_order(kBoxes, [&](auto a, auto b) { return score[a] > score[b]; })) {
        const auto hides = [&](int64_t j) { return overlap_of(box + 4 * i, box + 4 * j) > 0.3F; };
        if (score[i] <= 10 || std::ssize(kept) == limit || std::ranges::any_of(kept, hides))
          continue;
        kept.push_back(i);
        expected.insert(expected.end(), {task / kClasses, task % kClasses, i});
      }
    }
    EXPECT_EQ(suppress(boxes, scores, 0.3F, 10, kImages, kClasses, limit), expected);
  }
}

}  // namespace
}  // namespace supple::vm::test
