#include "target/target.h"

#include <gtest/gtest.h>

#include <fstream>
#include <iterator>
#include <set>

#include "format/processor.h"
#include "supple/error.h"

namespace supple::target {
namespace {

TEST(Target, LevelsAddFeaturesAndWidenVectors) {
  EXPECT_TRUE(parse("cpu:x86-64").features.empty());
  EXPECT_EQ(parse("cpu:x86-64-v2").features, (std::vector<std::string>{"sse4.2", "popcnt"}));
  EXPECT_EQ(parse("cpu:x86-64-v2").lanes(DType::F32), 4);

  const Target v3 = parse("cpu:x86-64-v3");
  EXPECT_TRUE(v3.has("fma") && !v3.has("avx512f"));
  EXPECT_EQ(v3.panel_width(DType::F16), 16);
  EXPECT_EQ(v3.vector_registers, 16);

  const Target v4 = parse("cpu:x86-64-v4");
  EXPECT_EQ(v4.lanes(DType::F64), 8);
  EXPECT_EQ(v4.vector_registers, 32);

  const Target arm = parse("cpu:aarch64");
  EXPECT_EQ(arm.arch, Arch::AArch64);
  EXPECT_EQ(arm.lanes(DType::F32), 4);
  EXPECT_EQ(arm.vector_registers, 32);
}

TEST(Target, LanesChangeTheScheduleButNotTheInstructions) {
  const Target wide = parse("cpu:x86-64-v3,lanes=16");
  EXPECT_EQ(wide.lanes(DType::F32), 16);
  EXPECT_EQ(wide.vector_registers, 32);
  EXPECT_EQ(wide.features, parse("cpu:x86-64-v3").features);
}

TEST(Target, ProductsOfBytesAreAddedByName) {
  EXPECT_FALSE(parse("cpu:x86-64-v4").has("avx512vnni"));
  EXPECT_TRUE(parse("cpu:x86-64-v3,avxvnni").has("avxvnni"));
  EXPECT_TRUE(parse("cpu:aarch64,dotprod").has("dotprod"));
  const Target vnni = parse("cpu:x86-64-v4,avx512vnni,lanes=8");
  EXPECT_TRUE(vnni.has("avx512vnni") && vnni.lanes(DType::I32) == 8);
  EXPECT_THROW(parse("cpu:x86-64-v3,avx512vnni"), Error);
  EXPECT_THROW(parse("cpu:x86-64-v4,dotprod"), Error);
}

TEST(Target, HasAHostAndPerhapsAGpu) {
  EXPECT_FALSE(parse("cpu").gpu);
  EXPECT_EQ(parse("cuda").gpu.value_or(Gpu{.sm = 0}).sm, 80);
  EXPECT_EQ(parse("cuda:sm_120").features, host().features);
  const Target jetson = parse("cpu:aarch64,dotprod+cuda:sm_87");
  EXPECT_TRUE(jetson.arch == Arch::AArch64 && jetson.has("dotprod"));
  EXPECT_EQ(jetson.gpu.value_or(Gpu{}).sm, 87);
  for (const char* text : {"cuda:", "cuda:sm_", "cuda:sm_75", "cuda:sm_90a", "cuda:sm_99999999999",
                           "cuda+cpu", "cpu+", "+cuda", "cpu+cuda+cuda"}) {
    EXPECT_THROW(parse(text), Error) << text;
  }
}

TEST(Target, AsksOnlyForFeaturesThatTheVmCanCheck) {
  for (const char* text : {"cpu:x86-64-v4,avx512vnni,avxvnni", "cpu:aarch64,dotprod"}) {
    for (const std::string& name : parse(text).features)
      EXPECT_TRUE(vm::find_feature(name)) << name;
  }
  EXPECT_NO_THROW(vm::require_processor(host().arch_name(), host().features));
  EXPECT_THROW(parse("cpu:x86-64-v2,avx2"), Error);
}

TEST(Target, PrintsAllThatDecidesTheCode) {
  EXPECT_EQ(to_string(parse("cpu:x86-64-v2")),
            "x86-64 +sse4.2 +popcnt vectors=16x16 l1=32768 l2=524288");
  EXPECT_EQ(to_string(parse("cpu:aarch64,dotprod,lanes=8+cuda:sm_87")),
            "aarch64 +neon +dotprod vectors=32x32 l1=32768 l2=524288 float16 sm_87");
}

TEST(Target, RejectsOtherNames) {
  for (const char* text : {"", "gpu", "cpu:", "cpu:x86", "cpu,lanes=", "cpu,lanes=6",
                           "cpu,lanes=8x", "cpu,lanes=-8", "cpu,lanes=4096", "cpu,threads=2"}) {
    EXPECT_THROW(parse(text), Error) << text;
  }
}

TEST(Target, HostAgreesWithTheOperatingSystem) {
  const Target target = host();
  EXPECT_EQ(parse("cpu").features, target.features);
  EXPECT_LT(target.l1_bytes, target.l2_bytes);
  if (target.arch != Arch::X86_64) return;

  std::ifstream file("/proc/cpuinfo");
  const std::set<std::string> flags(std::istream_iterator<std::string>(file), {});
  for (const char* name : {"popcnt", "avx", "avx2", "fma", "f16c", "bmi2", "avx512f", "avx512bw"}) {
    EXPECT_EQ(target.has(name), flags.contains(name)) << name;
  }
}

}  // namespace
}  // namespace supple::target
