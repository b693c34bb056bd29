// Every operator and every cast at the edges of its types.

#include <gtest/gtest.h>

#include <cmath>
#include "codegen/harness.h"
#include "kernel/scalar.h"

namespace supple::codegen::test {
namespace {

using namespace kernel;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<Scalar> edge_values(DType type) {
  std::vector<Scalar> values;
  if (is_float(type)) {
    for (const double size : {0.0, 1e-42, 1e-30, 0.3, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 7.25, 87.0,
                              88.6, 100.0, 8388609.0, 1e30, kInfinity, std::nan("")}) {
      values.insert(values.end(), {size, -size});
    }
    return values;
  }
  const auto lowest = static_cast<int64_t>(~uint64_t{0} << (info(type).bits - 1));
  const int64_t width = info(type).bits;
  return {0, 1, -1, 2, -2, 3, 7, -7, 100, width - 1, width, lowest, lowest + 1, ~lowest};
}

/// All codes of a byte; for wider types, the neighbours of all that any narrower type rounds at.
Bytes cast_inputs(DType type) {
  if (size_of(type) == 1) return counting(DType::U8, 1 << info(type).bits, 0);
  std::vector<Scalar> values = edge_values(type);
  if (!is_float(type)) {
    for (const int top : {9, 12, 15, 25, 30, 54, 62, 63}) {
      for (const int kept : {4, 8, 11, 24, 53}) {
        const uint64_t tie = (uint64_t{1} << top) + (uint64_t{1} << std::max(top - kept, 0));
        for (const uint64_t bits : {tie - 1, tie, tie + 1, -tie - 1, -tie, 1 - tie}) {
          values.emplace_back(static_cast<int64_t>(bits));
        }
      }
    }
    return elements(type, values);
  }
  const double step = type == DType::F64 ? 0x1p-52 : 0x1p-23;
  for (const double tie :
       {0x1p-134, 0x1p-128, 0x1.8p-127, 0x1p-25,   0x1.8p-24,  0x1p-18,  0x1p-17,  0x1p-11,
        0x1p-10,  0x1.ep-7, 0.25,       0.75,      0x1.002p0,  0x1.01p0, 0x1.03p0, 0x1.1p0,
        0x1.2p0,  1.25,     1.5,        1.75,      5.0,        7.0,      8.0,      16.0,
        128.0,    248.0,    256.0,      464.0,     32768.0,    61440.0,  65520.0,  0x1p31,
        0x1p32,   0x1p63,   0x1p64,     0x1.8p127, 0x1.ffp127, 1e300}) {
    for (const double size : {tie * (1 - step), tie, tie * (1 + step)}) {
      values.insert(values.end(), {size, -size});
    }
  }
  return elements(type, values);
}

/// The same work in one vector after another and then one element at a time, since uniform values
/// take their own path. `count` is a multiple of the width.
Function both_ways(std::string name, int width, std::vector<Buffer> inputs,
                   const std::function<std::vector<Expr>(const Dim&)>& body) {
  const Dim count = Dim::symbol("count");
  Function function{std::move(name), std::move(inputs), {count}};
  std::vector<Buffer> outputs;
  Builder b;
  const auto store = [&](const Dim& i, const Dim& offset) {
    const std::vector<Expr> values = body(i);
    for (size_t k = 0; k < values.size(); ++k) {
      if (k == outputs.size())
        outputs.push_back(make_buffer(str("out", k, "_", values[k].type()), values[k].type()));
      b.store(outputs[k], offset + i, values[k]);
    }
  };
  b.loop("v", count / width, [&](const Dim& v) {
    b.lanes(width, [&](const Dim& lane) { store(v * width + lane, 0); });
  });
  b.loop("i", count, [&](const Dim& i) { store(i, count); });
  function.buffers.insert(function.buffers.end(), outputs.begin(), outputs.end());
  function.body = b.finish();
  return function;
}

struct Case {
  Function function;
  std::vector<Bytes> inputs;
  Tolerance tolerance;
};

void check_all(const Machine& machine, const std::vector<Case>& cases) {
  std::vector<Function> functions;
  for (const Case& each : cases) functions.push_back(each.function);
  const Compiled compiled(functions, machine.target);
  for (size_t k = 0; k < cases.size(); ++k) {
    const auto& [function, inputs, tolerance] = cases[k];
    const int64_t given = std::ssize(inputs[0]) / size_of(function.buffers[0]->type);
    const int64_t count = (given + machine.width - 1) / machine.width * machine.width;
    std::vector<Bytes> buffers = inputs;
    buffers.resize(function.buffers.size());
    for (size_t i = 0; i < buffers.size(); ++i) {
      buffers[i].resize((i < inputs.size() ? 1 : 2) * count * size_of(function.buffers[i]->type));
    }
    compiled.check(k, buffers, {count}, tolerance);
  }
}

Case unary_case(int width, DType type, const std::vector<UnaryOp>& ops, Tolerance tolerance = {}) {
  const Buffer x = make_buffer("x", type);
  const auto body = [&](const Dim& i) {
    std::vector<Expr> values;
    for (const UnaryOp op : ops) values.push_back(unary(op, load(x, i)));
    return values;
  };
  return {both_ways(str("from_", name_of(ops[0]), "_", type), width, {x}, body),
          {elements(type, edge_values(type))},
          tolerance};
}

/// On all pairs of edge values.
Case binary_case(const std::string& name, int width, DType type,
                 const std::function<std::vector<Expr>(const Expr&, const Expr&)>& body,
                 Tolerance tolerance = {}) {
  std::vector<Scalar> left, right;
  for (const Scalar& a : edge_values(type)) {
    for (const Scalar& b : edge_values(type)) {
      left.push_back(a);
      right.push_back(b);
    }
  }
  const Buffer a = make_buffer("a", type), b = make_buffer("b", type);
  return {both_ways(str(name, "_", type), width, {a, b},
                    [&](const Dim& i) { return body(load(a, i), load(b, i)); }),
          {elements(type, left), elements(type, right)},
          tolerance};
}

Case binary_case(int width, DType type, const std::vector<BinaryOp>& ops,
                 Tolerance tolerance = {}) {
  const auto body = [&](const Expr& a, const Expr& b) {
    std::vector<Expr> values;
    for (const BinaryOp op : ops) values.push_back(binary(op, a, b));
    return values;
  };
  return binary_case(str("from_", name_of(ops[0])), width, type, body, tolerance);
}

class Arithmetic : public testing::TestWithParam<Machine> {};
INSTANTIATE_TEST_SUITE_P(, Arithmetic, testing::ValuesIn(instruction_sets()));

TEST_P(Arithmetic, Integers) {
  using enum BinaryOp;
  const int width = GetParam().width;
  std::vector<Case> cases;
  for (const DTypeInfo& entry : kDTypes) {
    const DType type = entry.type;
    if (is_float(type) || compute_type(type) != type) continue;
    cases.push_back(unary_case(width, type, {UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Not}));
    cases.push_back(binary_case(width, type, {Add, Sub, Mul, Min, Max, And, Or, Xor, Eq, Lt, Le}));
    if (is_integer(type)) cases.push_back(binary_case(width, type, {Div, Rem, Shl, Shr}));
  }
  check_all(GetParam(), cases);
}

TEST_P(Arithmetic, Floats) {
  using enum UnaryOp;
  using enum BinaryOp;
  const int width = GetParam().width;
  std::vector<Case> cases;
  for (const DType type : {DType::F32, DType::F64}) {
    const double close = type == DType::F32 ? 4e-7 : 1e-15;
    const auto with_constants = [](const Expr& a, const Expr& /*b*/) {
      std::vector<Expr> values;
      for (const double c : {2.0, 3.0, 1.0, 0.0, -1.0, 0.5, -0.5, 1.7, std::nan("")}) {
        values.push_back(binary(Pow, a, constant(a.type(), c)));
      }
      for (const double c : {6.0, std::nan("")}) {
        values.push_back(binary(Min, a, constant(a.type(), c)));
        values.push_back(binary(Max, constant(a.type(), c), a));
      }
      return values;
    };
    cases.insert(
        cases.end(),
        {unary_case(width, type, {Neg, Abs, Floor, Ceil, Round, Sqrt}),
         unary_case(width, type, {Exp, Sigmoid}, {close, 2e-38}),
         unary_case(width, type, {Log, Erf, Tanh, Sin, Cos}, {close, 2e-45}),
         unary_case(width, type, {Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh}, {close}),
         binary_case(width, type, {Add, Sub, Mul, Div, Rem, Eq, Lt, Le}),
         binary_case(width, type, {Min, Max}, {.zero_sign = false}),
         binary_case(width, type, {Pow}, {close, 2e-45}),
         binary_case("constants", width, type, with_constants, {close, 2e-45})});
  }
  check_all(GetParam(), cases);
}

TEST_P(Arithmetic, CastsAmongAllTypes) {
  std::vector<Case> cases;
  for (const DTypeInfo& from : kDTypes) {
    if (from.type == DType::String) continue;
    const Buffer x = make_buffer("x", from.type);
    const auto body = [&](const Dim& i) {
      const Expr value = load(x, i);
      std::vector<Expr> values;
      for (const DTypeInfo& to : kDTypes) {
        if (to.type == DType::String) continue;
        values.push_back(cast(value, to.type));
        if (size_of(to.type) == size_of(from.type) && !is_float(from.type)) {
          values.push_back(bitcast(value, to.type));
        }
      }
      return values;
    };
    cases.push_back({both_ways(str("from_", from.type), GetParam().width, {x}, body),
                     {cast_inputs(from.type)}});
  }
  check_all(GetParam(), cases);
}

TEST_P(Arithmetic, EveryHalfSurvivesARoundTrip) {
  const Buffer x = make_buffer("x", DType::F16);
  const auto body = [&](const Dim& i) {
    const Expr wide = cast(load(x, i), DType::F32);
    return cast(wide * (1 + 0x1p-13), DType::F16);
  };
  const Compiled compiled({map_kernel("round_trip", GetParam().width, {x}, body)},
                          GetParam().target);
  constexpr int64_t kInfinityCode = 0x7c00;
  const Bytes codes = counting(DType::U16, kInfinityCode + 1, 0);
  EXPECT_EQ(compiled.run(0, {codes, Bytes(codes.size())}, {kInfinityCode + 1}).buffers[1], codes);
}

}  // namespace
}  // namespace supple::codegen::test
