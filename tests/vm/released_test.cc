// Executables that earlier versions saved. This program links the VM alone.

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>

#include <cmath>
#include "format/instruction_set.h"
#include "vm/assembler.h"

namespace supple::vm::test {
namespace {

using Floats = std::vector<float>;

std::map<std::string, Value> inputs(int64_t k) {
  const Value row = tensor<float>({2}, {1, 2}, DType::F32);
  return {{"x", tensor<float>({2, 3}, {1, 5, 2, -1, 0, -2}, DType::F32)},
          {"rows", Value::data("Cons", {row, Value::data("Nil", {})})},
          {"k", scalar(k)}};
}

TEST(Released, Format1GivesItsResults) {
  const auto executable = Executable::load(SUPPLE_TEST_DATA "/released/format-1.supple");
#ifndef __x86_64__
  GTEST_SKIP() << "it holds x86-64 code";
#endif
  VM vm(executable, {.threads = 2, .profile = true});
  EXPECT_EQ(error_of([&] { vm.run(inputs(2)); }),
            "the pick: index 2 is out of range for an axis of size 2");

  const std::vector<Value> outputs = vm.run(inputs(1));
  ASSERT_EQ(outputs.size(), 10);
  EXPECT_EQ(values_of<float>(outputs[0]), (Floats{26, 34, 0, 0}));
  EXPECT_EQ(values_of(outputs[1]), (Ints{3, 5}));
  EXPECT_EQ(values_of(outputs[2]), (Ints{1, 1}));
  EXPECT_EQ(values_of(outputs[3]), (Ints{1, 0}));
  EXPECT_EQ(values_of(outputs[4]), (Ints{0, 0, 1, 0, 0, 2}));
  EXPECT_EQ(values_of<float>(outputs[5].elements()[0]), (Floats{2, 4}));
  EXPECT_EQ(values_of<float>(outputs[6]), (Floats{1, 3, 2, 6, 4, 12}));
  EXPECT_EQ(values_of<float>(outputs[7]), (Floats{14, 16}));
  EXPECT_EQ(values_of(outputs[8]), Ints{4});
  EXPECT_EQ(values_of<float>(outputs[9]), (Floats{-1, 0, -2}));

  const std::vector<Profile::Call> calls = vm.profile().calls;
  const auto product = std::ranges::find(calls, "dense f32 3x2", &Profile::Call::workload);
  ASSERT_NE(product, calls.end());
  EXPECT_EQ(product->operations, 2 * 2 * 3 * 2 + 2 * 2);
}

TEST(Released, Numerical1GivesItsResults) {
  const auto executable = Executable::load(SUPPLE_TEST_DATA "/released/numerical-1.supple");
#ifndef __x86_64__
  GTEST_SKIP() << "it holds x86-64 code";
#endif
  const auto outputs = VM(executable)
                           .run({{"x", tensor<double>({2, 2}, {1, 2, 0, 4}, DType::F64)},
                                 {"any", tensor<float>({1, 1}, {0}, DType::F32)}});
  EXPECT_EQ(values_of<double>(outputs[0]), std::vector{4.0});
  EXPECT_EQ(values_of<double>(outputs[1]), (std::vector{1.0, -0.5, 0.0, 0.25}));
  const std::vector<double> spectrum = values_of<double>(outputs[2]);
  EXPECT_EQ(Floats(spectrum.begin(), spectrum.end()), (Floats{1, 6, 1, -2}));
  EXPECT_EQ(values_of(outputs[3]), Ints{7091162075535606283});
  EXPECT_EQ(values_of(outputs[4]), Ints{2});
}

TEST(Released, DerivedConstantsGiveTheirResults) {
  const auto executable = Executable::load(SUPPLE_TEST_DATA "/released/derived.supple");
#ifndef __x86_64__
  GTEST_SKIP() << "it holds x86-64 code";
#endif
  constexpr int kSide = 130;
  constexpr int kDepth = 16 * 9;
  const auto outputs =
      VM(executable, {.threads = 2})
          .run({{"x", tensor<float>({1, 16, kSide, kSide}, Floats(size_t{16} * kSide * kSide, 1),
                                    DType::F32)},
                {"signal", tensor<float>({1, 4, 1}, {1, 2, 3, 4}, DType::F32)}});
  const Floats y = values_of<float>(outputs[0]);
  ASSERT_EQ(y.size(), 16 * 64 * 64);
  for (size_t i = 0; i < y.size(); i += 61) {
    const auto filter = static_cast<int>(i * 16 / y.size());
    double sum = 0;
    for (int k = 0; k < kDepth; ++k) sum += std::sin(filter * kDepth + k);
    ASSERT_NEAR(y[i], sum, 1e-3);
  }
  EXPECT_EQ(values_of<float>(outputs[1]), (Floats{10, 0, -2, 2, -2, 0}));
}

TEST(Released, StringsAndMapsGiveTheirResults) {
  const auto executable = Executable::load(SUPPLE_TEST_DATA "/released/strings.supple");
  EXPECT_EQ(to_string(executable->signature().inputs[1].type), "map from string to float32");
#ifndef __x86_64__
  GTEST_SKIP() << "it holds x86-64 code";
#endif
  const Value weights =
      Value::map(strings({"日本", "new"}), tensor<float>({2}, {1.5, 2}, DType::F32));
  const auto outputs =
      VM(executable).run({{"text", strings({"É,b,é", "A"})}, {"weights", weights}});
  EXPECT_EQ(strings_of(outputs[0]), (Strings{"", "a", "b", "é"}));
  EXPECT_EQ(values_of(outputs[1]), (Ints{33, 11}));
  ASSERT_EQ(outputs[2].kind(), Value::Kind::Map);
  EXPECT_EQ(strings_of(outputs[2].elements()[0]), (Strings{"first", "second"}));
  EXPECT_EQ(outputs[2].elements()[1].tensor().shape(), (Ints{1, 2}));
  EXPECT_EQ(values_of<float>(outputs[2].elements()[1]), (Floats{0, 1.5}));
}

TEST(Released, EveryInstructionRoutineAndBuiltinHasASample) {
  std::set<std::string, std::less<>> words;
  for (const auto& file : std::filesystem::directory_iterator(SUPPLE_TEST_DATA "/released")) {
    if (file.path().extension() != ".supple") continue;
    std::istringstream text(Executable::load(file.path())->disassemble());
    for (std::string previous, word; text >> word; previous = word) {
      words.insert({word, str(previous, " ", word)});
    }
  }
  for (const OpcodeInfo& each : kOpcodes) EXPECT_TRUE(words.contains(each.name)) << each.name;
  for (const CalleeInfo& each : kRoutines) {
    EXPECT_TRUE(words.contains(str("call_routine ", each.name))) << each.name;
  }
  for (const CalleeInfo& each : kBuiltins) {
    EXPECT_TRUE(words.contains(str("call_builtin ", each.name))) << each.name;
  }
}

}  // namespace
}  // namespace supple::vm::test
