// Random symbolic integers, uniform and varying, against plain evaluation.

#include <gtest/gtest.h>

#include <random>

#include "codegen/harness.h"

namespace supple::codegen::test {
namespace {

using namespace kernel;

Dim random_dim(std::mt19937& random, const Shape& leaves, int depth) {
  if (depth == 0 || random() % 6 == 0) {
    return random() % 4 == 0 ? Dim(static_cast<int64_t>(random() % 13) - 4)
                             : leaves[random() % leaves.size()];
  }
  const Dim a = random_dim(random, leaves, depth - 1);
  const Dim b = random_dim(random, leaves, depth - 1);
  // clang-format off
  switch (random() % 11) {
    case 0: case 1: return a + b;
    case 2: return a - b;
    case 3: return a * b;
    case 4: return a / b;
    case 5: return a % b;
    case 6: return min(a, b);
    case 7: return max(a, b);
    case 8: return eq(a, b);
    case 9: return broadcast(select(lt(a, b), a, 1), a);
    default: return select(lt(a, b), b, leaves[random() % leaves.size()]);
  }
  // clang-format on
}

class Dims : public testing::TestWithParam<Machine> {};
INSTANTIATE_TEST_SUITE_P(, Dims, testing::ValuesIn(machines()));

TEST_P(Dims, AgreeAsValuesAndAsAddresses) {
  constexpr int64_t kKernels = 24, kRows = 2, kTable = 61;
  const int width = GetParam().width;
  std::mt19937 random(width);
  const Dim n = Dim::symbol("n"), small = Dim::symbol("small", {0, 9}),
            any = Dim::symbol("any", {});
  const Buffer table = make_buffer("table", DType::I32), out = make_buffer("out", DType::I64);
  std::vector<Function> functions;
  for (int k = 0; k < kKernels; ++k) {
    Builder b;
    b.loop("row", kRows, [&](const Dim& row) {
      b.vector_loop(n, width, [&](const Dim& i) {
        const Dim named = b.let("named", random_dim(random, {i, row, small}, 1));
        const Dim value = random_dim(random, {i, named, i % width, row, n, small, any}, 3);
        b.store(out, row * n + i,
                index(value) * index(100) + cast(load(table, value % kTable), DType::I64));
      });
    });
    functions.push_back({str("random", k), {table, out}, {n, small, any}, b.finish()});
  }
  const Compiled compiled(functions, GetParam().target);
  for (int k = 0; k < kKernels; ++k) {
    SCOPED_TRACE(to_string(functions[k]));
    for (const std::vector<int64_t>& scalars :
         {std::vector<int64_t>{19, 0, -1}, {35, 1, 0}, {21, 9, -17}, {32, 4, 40}}) {
      compiled.check(k, {counting(DType::I32, kTable), counting(DType::I64, kRows * scalars[0])},
                     scalars);
    }
  }
}

TEST(Division, NeverTraps) {
  const Dim a = Dim::symbol("a", {}), b = Dim::symbol("b", {});
  const Buffer out = make_buffer("out", DType::I64);
  Builder builder;
  builder.store(out, 0, index(a / b));
  builder.store(out, 1, index(a % b));
  const Compiled compiled({{"divide", {out}, {a, b}, builder.finish()}}, "cpu");
  const std::vector<int64_t> edges{INT64_MIN, -7, -2, -1, 0, 1, 2, 7, INT64_MAX};
  for (const int64_t x : edges) {
    for (const int64_t y : edges) compiled.check(0, {counting(DType::I64, 2)}, {x, y});
  }
}

}  // namespace
}  // namespace supple::codegen::test
