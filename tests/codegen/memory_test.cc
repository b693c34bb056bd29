// Each way that an address can change between lanes. Buffers end at their last used element.

#include <gtest/gtest.h>

#include "codegen/harness.h"

namespace supple::codegen::test {
namespace {

using namespace kernel;

/// An index in terms of the position, the length and one more number.
using Pattern = std::function<Dim(const Dim& i, const Dim& n, const Dim& k)>;

const std::vector<Pattern> kPatterns{
    [](auto i, auto, auto) { return i; },
    [](auto, auto, auto k) { return k; },
    [](auto i, auto n, auto) { return n - 1 - i; },
    [](auto i, auto, auto) { return 2 * i; },
    [](auto i, auto, auto) { return 3 * i; },
    [](auto i, auto, auto) { return 7 * i; },
    [](auto i, auto n, auto) { return 2 * (n - 1 - i); },
    [](auto i, auto, auto k) { return k * i; },
    [](auto i, auto, auto k) { return i * ne(k, 1); },
    [](auto i, auto, auto k) { return select(eq(k, 1), 0, i); },
    [](auto i, auto, auto) { return i / 2; },
    [](auto i, auto, auto k) { return i % (k + 1); },
    [](auto i, auto, auto k) { return i / (k + 1) * 50 + i % (k + 1); },
    [](auto i, auto n, auto k) { return clamp(i - k, 0, n / 2); },
    [](auto i, auto, auto) { return i * i; },
};

class Memory : public testing::TestWithParam<Machine> {
 protected:
  /// Runs `access` at each pattern's index into "sparse", and at the position in "dense".
  static void check_patterns(
      DType type, const std::function<void(Builder&, Pointer sparse, Pointer dense)>& access) {
    const Dim n = Dim::symbol("n"), k = Dim::symbol("k");
    const Buffer sparse = make_buffer("sparse", type), dense = make_buffer("dense", type);
    std::vector<Function> functions;
    for (const Pattern& pattern : kPatterns) {
      Builder b;
      b.vector_loop(n, GetParam().width,
                    [&](const Dim& i) { access(b, {sparse, pattern(i, n, k)}, {dense, i}); });
      functions.push_back({str("pattern", functions.size()), {sparse, dense}, {n, k}, b.finish()});
    }
    const Compiled compiled(functions, GetParam().target);
    for (size_t p = 0; p < kPatterns.size(); ++p) {
      for (const int64_t length : {0, 1, 16, 37}) {
        for (const int64_t number : {0, 1, 20}) {
          int64_t size = 0;
          for (int64_t i = 0; i < length; ++i) {
            size = std::max(size, *kPatterns[p](i, length, number).constant() + 1);
          }
          compiled.check(p, {counting(type, size), counting(type, length, 100)}, {length, number});
        }
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Memory, testing::ValuesIn(machines()));

void gather(Builder& b, const Pointer& sparse, const Pointer& dense) {
  b.store(dense.buffer, dense.offset, load(sparse.buffer, sparse.offset));
}

TEST_P(Memory, LoadsOfFloats) { check_patterns(DType::F32, gather); }
TEST_P(Memory, LoadsOfBytes) { check_patterns(DType::U8, gather); }

TEST_P(Memory, LoadsInSomeLanes) {
  check_patterns(DType::I64, [](Builder& b, const Pointer& sparse, const Pointer& dense) {
    b.store(
        dense.buffer, dense.offset,
        select(condition(eq(dense.offset % 3, 1)), load(sparse.buffer, sparse.offset), index(-1)));
  });
}

TEST_P(Memory, Stores) {
  check_patterns(DType::F32, [](Builder& b, const Pointer& sparse, const Pointer& dense) {
    b.store(sparse.buffer, sparse.offset, load(dense.buffer, dense.offset));
    b.add({Prefetch{sparse.buffer, sparse.offset + 100000}});
  });
}

TEST_P(Memory, PaddingReadsNothingOutside) {
  const Buffer x = make_buffer("x", DType::F32);
  const Dim size = Dim::symbol("size"), before = Dim::symbol("before", {});
  const auto body = [&](const Dim& i) {
    const Dim j = i - before;
    return select(condition(both(ge(j, 0), lt(j, size))), load(x, j), constant(DType::F32, -1));
  };
  const Compiled compiled({map_kernel("pad", GetParam().width, {x}, body, {size, before})},
                          GetParam().target);
  for (const int64_t offset : {0L, 3L, 21L, -2L, 1L << 32, -(1L << 32)}) {
    for (const int64_t length : {0, 1, 11}) {
      compiled.check(0, {counting(DType::F32, length), counting(DType::F32, 43)},
                     {43, length, offset});
    }
  }
}

TEST_P(Memory, UniformLoadsNeedAnActiveLane) {
  const Buffer x = make_buffer("x", DType::F32), flags = make_buffer("flags", DType::Bool);
  const auto body = [&](const Dim& i) {
    return select(load(flags, i), load(x, 0), constant(DType::F32, 7));
  };
  const Compiled compiled({map_kernel("pick", GetParam().width, {x, flags}, body)},
                          GetParam().target);
  compiled.check(0, {{}, Bytes(19), counting(DType::F32, 19)}, {19});
  compiled.check(0, {{}, {}, {}}, {0});
  compiled.check(
      0, {counting(DType::F32, 1), counting(DType::U8, 19, -3), counting(DType::F32, 19)}, {19});
}

TEST_P(Memory, GathersReportTheFirstBadIndex) {
  const Buffer table = make_buffer("table", DType::F32), ids = make_buffer("ids", DType::I64);
  const Dim size = Dim::symbol("size");
  const auto body = [&](const Dim& i) {
    const Expr id = load(ids, i);
    const Expr valid = binary(BinaryOp::And, binary(BinaryOp::Le, index(0), id),
                              binary(BinaryOp::Lt, id, index(size)));
    const Dim row = Dim::symbol("row");
    return kernel::bind(row, select(valid, id, fail(DType::I64, 5, {id, index(size)})),
                        load(table, row));
  };
  const Compiled compiled({map_kernel("take", GetParam().width, {table, ids}, body, {size})},
                          GetParam().target);
  for (const int64_t rows : {30, 20, 18, 3}) {
    compiled.check(0,
                   {counting(DType::F32, rows), counting(DType::I64, 19), counting(DType::F32, 19)},
                   {19, rows});
  }
}

TEST_P(Memory, WorksInPlace) {
  const Buffer x = make_buffer("x", DType::F32);
  const Dim n = Dim::symbol("n");
  Builder b;
  b.vector_loop(n, GetParam().width,
                [&](const Dim& i) { b.store(x, i + 1, load(x, i + 1) * load(x, 0)); });
  b.loop("i", n, [&](const Dim& i) { b.store(x, 0, load(x, 0) + load(x, i)); });
  Compiled({{"scale", {x}, {n}, b.finish()}}, GetParam().target)
      .check(0, {counting(DType::F32, 22, 2)}, {21});
}

}  // namespace
}  // namespace supple::codegen::test
