// The library as a whole, and the instructions in its hot loops.

#include <dmlc/logging.h>
#include <elf.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>

#include "codegen/harness.h"

namespace supple::codegen::test {
namespace {

using namespace kernel;

Function mapping(const std::string& name, int width, const std::function<Expr(const Expr&)>& f) {
  const Buffer x = make_buffer("x", DType::F32);
  return map_kernel(name, width, {x}, [&](const Dim& i) { return f(load(x, i)); });
}

Expr tangent(const Expr& x) { return unary(UnaryOp::Tan, x); }
Expr doubled(const Expr& x) { return x + x; }

/// c = a b, for `rows` rows of a and a panel of two vectors of b. The depth is 4 * steps.
Function micro_kernel(int rows, int width) {
  const Buffer a = make_buffer("a", DType::F32), panel = make_buffer("b", DType::F32),
               c = make_buffer("c", DType::F32);
  const Dim steps = Dim::symbol("steps"), stride = Dim::symbol("stride");
  Builder b;
  b.lanes(width, [&](const Dim& lane) {
    std::vector<Variable> sums;
    for (int i = 0; i < 2 * rows; ++i)
      sums.push_back(b.declare("sum", constant(DType::F32, 0), width));
    b.loop("step", steps, [&](const Dim& step) {
      for (int unrolled = 0; unrolled < 4; ++unrolled) {
        const Dim k = 4 * step + unrolled;
        for (int i = 0; i < 2 * rows; ++i) {
          b.assign(sums[i], mul_add(load(a, i / 2 * stride + k),
                                    load(panel, (2 * k + i % 2) * width + lane), read(sums[i])));
        }
      }
    });
    for (int i = 0; i < 2 * rows; ++i) b.store(c, i * width + lane, read(sums[i]));
  });
  return {"micro", {a, panel, c}, {steps, stride}, b.finish()};
}

/// The instructions of the first loop in `function`.
std::string first_loop(const Function& function, const std::string& target) {
  const std::string text = build_library({&function, 1}, target::parse(target), true).assembly;
  for (size_t label = text.find("\n.LBB"); label != std::string::npos;
       label = text.find("\n.LBB", label + 1)) {
    const size_t colon = text.find(':', label);
    const size_t jump = text.find(text.substr(label + 1, colon - label - 1) + "\n", colon);
    if (jump < text.find("\n.LBB", colon)) return text.substr(colon, jump - colon);
  }
  return "";
}

int count(const std::string& text, const std::string& word) {
  int found = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++found;
  return found;
}

TEST(Instructions, MicroKernelIsLoadsBroadcastsAndFmas) {
  const std::string loop = first_loop(micro_kernel(6, 8), "cpu:x86-64-v3");
  SCOPED_TRACE(loop);
  EXPECT_EQ(count(loop, "vfmadd231ps"), 48);
  EXPECT_EQ(count(loop, "vbroadcastss"), 24);
  EXPECT_EQ(count(loop, "vmovups"), 8);
  EXPECT_LE(count(loop, "\n\t"), 80 + 8);  // A few more keep the addresses and the count.
  EXPECT_EQ(count(loop, "%rsp"), 0);
  Compiled({micro_kernel(6, 8)}, "cpu")
      .check(
          0,
          {counting(DType::F32, 5 * 9 + 8), counting(DType::F32, 8 * 16), counting(DType::F32, 96)},
          {2, 9});
}

TEST(Instructions, WideTargetsUseTheirRegisters) {
  const std::string avx512 = first_loop(micro_kernel(12, 16), "cpu:x86-64-v4");
  EXPECT_EQ(count(avx512, "vfmadd"), 96) << avx512;
  EXPECT_EQ(count(avx512, "%ymm"), 0) << avx512;
  const std::string neon = first_loop(micro_kernel(12, 4), "cpu:aarch64");
  EXPECT_EQ(count(neon, "fmla"), 96) << neon;
}

TEST(Instructions, ClipIsOneMaximumAndOneMinimum) {
  const auto clip = [](const Expr& x) {
    const Expr relu = binary(BinaryOp::Max, x, constant(DType::F32, 0));
    return binary(BinaryOp::Min, relu, constant(DType::F32, 6));
  };
  const std::string loop = first_loop(mapping("clip", 8, clip), "cpu:x86-64-v3");
  EXPECT_EQ(count(loop, "vmaxps"), 1) << loop;
  EXPECT_EQ(count(loop, "vminps"), 1) << loop;
  EXPECT_EQ(count(loop, "\n\tv"), 3) << loop;
}

TEST(Instructions, InvariantsLeaveALoopThatStores) {
  const Buffer x = make_buffer("x", DType::F32), variance = make_buffer("variance", DType::F32);
  const auto body = [&](const Dim& i) {
    return load(x, i) * unary(UnaryOp::Sqrt, load(variance, 0));
  };
  const std::string loop = first_loop(map_kernel("scale", 8, {x, variance}, body), "cpu:x86-64-v3");
  EXPECT_EQ(count(loop, "vmulps"), 1) << loop;
  EXPECT_EQ(count(loop, "\n\tv"), 2) << loop;
}

TEST(Library, LinksForOtherProcessors) {
  std::vector<Function> kernels{mapping("tangent", 16, tangent)};
  const Buffer table = make_buffer("table", DType::F32);
  kernels.push_back(
      map_kernel("gather", 16, {table}, [&](const Dim& i) { return load(table, i * i % 7); }));
  for (const DTypeInfo& entry : kDTypes) {
    if (entry.type == DType::String) continue;
    kernels.push_back(mapping(str("through_", entry.type), 4, [&](const Expr& x) {
      return cast(cast(cast(x, DType::F64), entry.type), DType::F64);
    }));
  }
  for (const auto& [name, machine] :
       {std::pair{"cpu:aarch64", EM_AARCH64}, {"cpu:x86-64-v4", EM_X86_64}}) {
    const std::string image = build_library(kernels, target::parse(name)).image;
    Elf64_Ehdr header;
    ASSERT_GE(image.size(), sizeof header);
    std::memcpy(&header, image.data(), sizeof header);
    EXPECT_EQ(header.e_machine, machine);
    EXPECT_EQ(header.e_type, ET_DYN);
  }
}

TEST(Library, AsksForLibmOnlyIfItCallsIt) {
  const auto image = [](const Function& f) { return build_library({&f, 1}, target::host()).image; };
  EXPECT_EQ(count(image(mapping("f", 4, tangent)), "libm.so.6"), 1);
  EXPECT_EQ(count(image(mapping("f", 4, doubled)), "libm.so.6"), 0);
}

TEST(Library, RejectsAKernelNamedAfterAFunctionOfLibm) {
  EXPECT_THROW(Compiled({mapping("tanf", 4, tangent)}, "cpu"), dmlc::Error);
}

/// So many that they are compiled in several modules. All call one helper.
std::vector<Function> many_kernels() {
  const auto helper = std::make_shared<const Function>(mapping("twice", 4, doubled));
  std::vector<Function> kernels;
  for (int k = 0; k < 8; ++k) {
    Function function = mapping(str("k", k), 4, [&](Expr x) {
      for (int i = 0; i < 50; ++i) x = x + k;
      return x;
    });
    function.body.push_back(
        {Call{helper, {{function.buffers[1]}, {function.buffers[0]}}, function.scalars}});
    kernels.push_back(function);
  }
  return kernels;
}

TEST(Library, ModulesShareHelpers) {
  const std::vector<Function> kernels = many_kernels();
  const std::string assembly = build_library(kernels, target::host(), true).assembly;
  EXPECT_GT(count(assembly, ".file"), 1);
  EXPECT_EQ(count(assembly, "\nhelper.twice:"), 1);
  const Compiled compiled(kernels, "cpu");
  for (size_t k = 0; k < kernels.size(); ++k) {
    compiled.check(k, {counting(DType::F32, 6), counting(DType::F32, 6)}, {6});
  }
}

TEST(Library, IsTheSameOnOtherThreadsAndInAForkedChild) {
  const std::vector<Function> kernels = many_kernels();
  const auto build = [&] { return build_library(kernels, target::host()).image; };
  std::future<std::string> concurrent = std::async(std::launch::async, build);
  const std::string image = build();
  EXPECT_TRUE(concurrent.get() == image);

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(build() == image ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace supple::codegen::test
