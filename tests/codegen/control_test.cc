// Reductions, variables, branches, parallel loops and helpers.

#include <gtest/gtest.h>

#include <cmath>
#include "codegen/harness.h"

namespace supple::codegen::test {
namespace {

using namespace kernel;

Bytes floats(int64_t count) { return counting(DType::F32, count, -5); }
Expr real(double value) { return constant(DType::F32, value); }

class Control : public testing::TestWithParam<Machine> {
 protected:
  const int width = GetParam().width;
  const Buffer x = make_buffer("x", DType::F32), out = make_buffer("out", DType::F32);
  const Dim n = Dim::symbol("n"), k = Dim::symbol("k");
  Builder b;

  Compiled compile() { return {{{"kernel", {x, out}, {n, k}, b.finish()}}, GetParam().target}; }
};
INSTANTIATE_TEST_SUITE_P(, Control, testing::ValuesIn(machines()));

TEST_P(Control, Reductions) {
  b.vector_loop(n, width, [&](const Dim& i) {
    const auto window = [&](BinaryOp op, const Dim& extent) {
      return reduce(op, extent, [&](const Dim& r) { return load(x, i + r) * load(x, r); });
    };
    const Expr nest = reduce(BinaryOp::Add, 3, [&](const Dim& r) {
      return reduce(BinaryOp::Max, 3, [&](const Dim& s) {
        return select(condition(ge(i + r - s, 0)), load(x, i + r - s), real(0));
      });
    });
    const Expr uniform = reduce(BinaryOp::Min, k, [&](const Dim& r) { return load(x, r); });
    const Expr centered =
        reduce(BinaryOp::Add, k, [&](const Dim& r) { return load(x, i + r) - uniform; });
    int64_t row = 0;
    for (const Expr& value :
         {window(BinaryOp::Add, k), window(BinaryOp::Max, k), nest, uniform, centered}) {
      b.store(out, row++ * n + i, value);
    }
  });
  const Compiled compiled = compile();
  for (const int64_t extent : {0, 1, 12}) {
    compiled.check(0, {floats(21 + std::max<int64_t>(extent - 1, 2)), floats(5 * 21)}, {21, extent},
                   {.zero_sign = false});
  }
}

TEST_P(Control, ReductionsWithAnExtentForEachLane) {
  b.vector_loop(n, width, [&](const Dim& i) {
    b.store(out, i, reduce(BinaryOp::Add, i - k, [&](const Dim& r) { return load(x, i - r); }));
  });
  const Compiled compiled = compile();
  for (const int64_t skipped : {0, 6, 30})
    compiled.check(0, {floats(21), floats(21)}, {21, skipped});
}

TEST_P(Control, EmptyReductionsLoadNothing) {
  b.store(out, 0, reduce(BinaryOp::Add, k, [&](const Dim& r) { return load(x, 0) + load(x, r); }));
  compile().check(0, {{}, floats(1)}, {0, 0});
}

TEST_P(Control, InactiveLanesKeepTheirVariables) {
  const Variable sum = b.declare("sum", real(1), width);
  const Variable top = b.declare("top", identity(BinaryOp::Max, DType::F32), width);
  const Variable steps = b.declare("steps", real(0));
  b.vector_loop(n, width, [&](const Dim& i) {
    b.assign(sum, read(sum) + load(x, i) + 3);
    b.assign(top, binary(BinaryOp::Max, read(top), load(x, i) - 100));
    b.assign(steps, read(steps) + 1);
  });
  b.store(out, 0, across_lanes(BinaryOp::Add, sum));
  b.store(out, 1, across_lanes(BinaryOp::Max, top));
  b.store(out, 2, read(steps));
  const Compiled compiled = compile();
  for (const int64_t length : {0, 3, 16, 37})
    compiled.check(0, {floats(length), floats(3)}, {length, 0});
  compiled.check(0, {bytes_of<float>({1, NAN, 3}), floats(3)}, {3, 0});
}

TEST_P(Control, LanesOfOddWidths) {
  for (const int odd : {1, 3}) {
    const Variable sum = b.declare("sum", real(0), odd);
    b.vector_loop(n, odd, [&](const Dim& i) { b.assign(sum, read(sum) + load(x, i)); });
    b.store(out, odd / 2, across_lanes(BinaryOp::Add, sum));
  }
  compile().check(0, {floats(14), floats(2)}, {14, 0});
}

TEST_P(Control, ChainsOfSelectsStaySmall) {
  b.vector_loop(n, width, [&](const Dim& i) {
    Expr value = load(x, i);
    for (int link = 0; link < 24; ++link) {
      const Expr chosen = condition(link % 2 == 0 ? lt(k, link) : lt(i, link));
      value = link % 3 == 0
                  ? select(chosen, value + load(x, link), value - load(x, i))
                  : select(chosen, binary(BinaryOp::Min, value, load(x, link)), real(1)) + value;
    }
    b.store(out, i, value);
  });
  compile().check(0, {floats(27), floats(27)}, {27, 9}, {.zero_sign = false});
}

TEST_P(Control, FailuresAndEarlyReturns) {
  b.when(lt(n, k), [&] {
    b.add({Evaluate{fail(DType::Bool, 2, {index(n), index(k), index(n * k)})}});
    b.add({Return{}});
  });
  b.store(out, 0, select(condition(eq(k, 0)), fail(DType::F32, 3, {}), load(x, k - 1)));
  const Compiled compiled = compile();
  for (const int64_t position : {0, 2, 5}) compiled.check(0, {floats(2), floats(1)}, {4, position});
}

TEST_P(Control, ParallelLoopsCaptureSymbolsAndHaveScratch) {
  const Dim parts = b.let("parts", threads(), {1, 1024});
  b.loop("pass", 2, [&](const Dim& pass) {
    b.parallel(parts * k, [&](const Dim& task) {
      const Buffer flags = b.scratch("flags", DType::Bool, n);
      const Buffer copy = b.scratch("copy", DType::F32, n);
      b.vector_loop(n, width, [&](const Dim& i) {
        b.store(flags, i, condition(lt(i, task + pass)));
        b.store(copy, i, load(x, i) + load(out, task * n + i));
      });
      b.vector_loop(n, width, [&](const Dim& i) {
        b.store(out, task * n + i, select(load(flags, i), load(copy, n - 1 - i), real(2)));
      });
    });
  });
  b.parallel(1, [&](const Dim& task) { b.store(x, task, real(9)); });
  const Compiled compiled = compile();
  for (const int64_t rows : {0, 2}) {
    compiled.check(0, {floats(19), floats(Compiled::kThreads * rows * 19)}, {19, rows});
  }
}

TEST_P(Control, HelpersTakePointersAndTheContext) {
  const auto helper = [&](const std::string& name, const std::shared_ptr<const Function>& inner) {
    const Buffer from = make_buffer("from", DType::F32), to = make_buffer("to", DType::F32);
    const Dim count = Dim::symbol("count");
    Builder h;
    h.when(eq(count, 0), [&] {
      h.add({Evaluate{fail(DType::Bool, 1, {threads()})}});
      h.add({Return{}});
    });
    h.vector_loop(count, width,
                  [&](const Dim& i) { h.store(to, i, load(to, i) + load(from, i - 1)); });
    if (inner) h.call(inner, {{from}, {to, 1}}, {count - 1});
    return std::make_shared<const Function>(Function{name, {from, to}, {count}, h.finish()});
  };
  b.parallel(k, [&](const Dim& row) {
    b.call(helper("outer", helper("inner", nullptr)), {{x, 1}, {out, row * n}}, {n});
  });
  b.call(helper("inner", nullptr), {{x, 1}, {out}}, {n});
  const Compiled compiled = compile();
  for (const int64_t length : {1, 19})
    compiled.check(0, {floats(length), floats(2 * length)}, {length, 2});
}

}  // namespace
}  // namespace supple::codegen::test
