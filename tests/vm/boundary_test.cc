#include <gtest/gtest.h>

#include "vm/assembler.h"

namespace supple::vm::test {
namespace {

using Kind = ValueType::Kind;

Program identity(const ValueType& type) {
  return assemble({type}, {type}, "r1 = make_data 0 r0\nreturn r1");
}

Value round_trip(const ValueType& type, const Value& value) {
  return VM(make_executable(identity(type))).run({{"a", value}})[0];
}

std::string refusal(const ValueType& type, const Value& value) {
  return error_of([&] { round_trip(type, value); });
}

TEST(Inputs, AreCheckedAgainstTheSignature) {
  const ValueType type = {.dtype = DType::F32, .shape = {{{-1, "n"}, {3}, {-1, "n"}, {}}}};
  const auto given = [&](DType dtype, const Ints& shape) {
    return refusal(type, Tensor::empty(dtype, shape));
  };
  const std::string expected = "input 'a': expected float32[n, 3, n, ?], got ";
  EXPECT_EQ(given(DType::F32, {1, 3, 2, 0}), "no error");
  EXPECT_EQ(given(DType::F64, {1, 3, 1, 1}), expected + "float64[1, 3, 1, 1]");
  EXPECT_EQ(given(DType::F32, {3}), expected + "float32[3]: the rank must be 4");
  EXPECT_EQ(given(DType::F32, {1, 4, 1, 1}),
            expected + "float32[1, 4, 1, 1]: axis 1 must have size 3");
  EXPECT_EQ(refusal(type, {}), expected + "an empty optional");
}

TEST(Inputs, AreCheckedInsideOtherValues) {
  EXPECT_EQ(refusal(sequence_of(any()), scalar(1)),
            "input 'a': expected sequence of int64[...], got int64[]");
  EXPECT_EQ(refusal(sequence_of(any()), Value::sequence({scalar(1), Value::tuple({})})),
            "input 'a', element 1: expected int64[...], got a tuple of length 0");
  EXPECT_EQ(refusal(list_type(), Value::data("Cons", {scalar(1), Value::data("Leaf", {})})),
            "input 'a', field 1 of Cons: expected List, got constructor 'Leaf': the constructors "
            "are 'Nil', 'Cons'");
  EXPECT_EQ(refusal(list_type(), Value::data("Nil", {scalar(1)})),
            "input 'a': expected List, got constructor 'Nil': its fields must number 0, not 1");
}

TEST(Inputs, AreFoundByName) {
  Program program = identity(any());
  VM vm(make_executable(program));
  EXPECT_EQ(error_of([&] { vm.run({}); }), "input 'a' is missing: expected int64[...]");
  const std::string unknown = "unknown input 'z': the model takes 'a'";
  EXPECT_EQ(error_of([&] { vm.run({{"z", scalar(1)}}); }), unknown);
  EXPECT_EQ(error_of([&] { vm.run({{"a", scalar(1)}, {"z", scalar(1)}}); }), unknown);

  program.constants = {constant(scalar(7))};
  program.signature.inputs[0].default_constant = 0;
  vm = VM(make_executable(program));
  EXPECT_EQ(values_of(vm.run({})[0]), Ints{7});
  EXPECT_EQ(values_of(vm.run({{"a", scalar(1)}})[0]), Ints{1});
}

TEST(Inputs, MayBeMisaligned) {
  alignas(8) const std::array<uint8_t, 9> bytes = {0, 5};
  EXPECT_EQ(values_of(round_trip(any(), Tensor::borrow(DType::I64, {}, &bytes[1]))), Ints{5});
}

TEST(Boundary, OptionalsAndTuplesRoundTrip) {
  const ValueType optional = {.kind = Kind::Optional, .elements = {sequence_of(any())}};
  const Value pair = round_trip({.kind = Kind::Tuple, .elements = {optional, optional}},
                                Value::tuple({{}, Value::sequence({scalar(4)})}));
  ASSERT_EQ(pair.kind(), Value::Kind::Tuple);
  EXPECT_EQ(pair.elements()[0].kind(), Value::Kind::None);
  EXPECT_EQ(values_of(pair.elements()[1].elements()[0]), Ints{4});
  EXPECT_EQ(VM(make_executable(identity(optional))).run({})[0].kind(), Value::Kind::None);
}

TEST(Outputs, OverlapNothingAndOutliveTheVM) {
  Program program = assemble({any()}, {5, any()}, R"(
    call_shapes constants
    match_values i64 r0 s0
    r1 = load_constant 0
    r2 = alloc_storage s0
    r3 = view r2 s15
    call_kernel store r2 s0
    call_kernel store r3 s15
    r2 = make_tensor i64 r2
    r3 = make_tensor i64 r3
    r4 = make_data 0 r0 r1 r3 r2 r2
    return r4)");
  const Tensor weight = scalar(7);
  const Tensor input = scalar(16);
  program.constants = {constant(weight)};
  const auto outputs = VM(make_executable(program)).run({{"a", input}});

  std::set<void*> addresses = {weight.data(), input.data()};
  Ints values;
  for (const Value& output : outputs) {
    EXPECT_TRUE(addresses.insert(output.tensor().data()).second);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(output.tensor().data()) % 64, 0);
    values.push_back(values_of(output)[0]);
  }
  EXPECT_EQ(values, (Ints{16, 7, 8, 16, 16}));
}

TEST(Outputs, AreCopiedOnlyOutOfALargerBlock) {
  // The output is the first b elements of a bytes, which start with their own address.
  VM vm(make_executable(assemble({any(), any()}, {any()}, R"(
    match_values i64 r0 s0
    match_values i64 r1 s1
    r2 = alloc_storage s0
    call_kernel address r2
    r2 = make_tensor i64 r2 s1
    r2 = make_data 0 r2
    return r2)")));
  const auto is_in_place = [&](int64_t elements) {
    const Tensor output = vm.run({{"a", scalar(1 << 20)}, {"b", scalar(elements)}})[0].tensor();
    return *output.data<void*>() == output.data();
  };
  EXPECT_TRUE(is_in_place(1 << 17));
  EXPECT_FALSE(is_in_place(1 << 10));
}

}  // namespace
}  // namespace supple::vm::test
