// The order and the dumps of the pipeline, and the hints that it applies to any front end's module.

#include <unistd.h>

#include <filesystem>
#include <set>

#include "driver/text_file.h"
#include "passes/hints/hints.h"
#include "passes/text.h"
#include "supple/compiler.h"
#include "supple/vm.h"

namespace supple::testing {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSum = R"(
  def @main(%x: f32[n], %y: f32[?]) -> (z: f32[?]) { (add(%x, %y),) })";

constexpr const char* kShortOrLong = R"(
  def @main(%x: f32[n, m]) -> (y: f32[n, m]) {
    (if n < 8 { neg(%x) } else { abs(%x) },)
  })";

auto hinted(decltype(passes::fix_dims) pass, const CompileOptions& options) {
  return [=](const ir::Module& module) {
    return pass(module, passes::resolve_hints(module, options));
  };
}

/// `kShortOrLong` once `pass` has run, without its dead code.
std::string after(decltype(passes::fix_dims) pass, const CompileOptions& options) {
  const ir::Module made = passes::eliminate_dead_code(hinted(pass, options)(parse(kShortOrLong)));
  ir::verify(made);
  return "\n" + canonical(made);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(FixDims, PutsNumbersInTheSignatureAndSettlesBranches) {
  EXPECT_EQ(after(passes::fix_dims, {.dims = {{"n", 3}}}), R"(
def @main(%0: f32[3, ?]) -> (y: f32[3, ?]) {
  %1 = match_shape(%0) : f32[3, m]
  %2: f32[3, m] = neg(%1)
  %3: (f32[3, m],) = (%2,)
  %3
}
)");
}

TEST(BoundDims, NarrowsSymbolsAndSettlesBranches) {
  EXPECT_EQ(after(passes::bound_dims, {.bounds = {{"n", {8, 64}}}}), R"(
def @main(%0: f32[?, ?]) -> (y: f32[?, ?]) {
  %1 = match_shape(%0) : f32[n in [8, 64], m]
  %2: f32[n, m] = abs(%1)
  %3: (f32[n, m],) = (%2,)
  %3
}
)");
}

TEST(Hints, EachPassLeavesTheOthersAxes) {
  expect_unchanged(hinted(passes::bound_dims, {.dims = {{"n", 3}}}), kShortOrLong);
  expect_unchanged(hinted(passes::fix_dims, {.bounds = {{"n", {8, 64}}}}), kShortOrLong);
}

TEST(Hints, FixAndBoundATextModel) {
  const auto executable = compile_text(kSum, {.dims = {{"n", 3}}, .bounds = {{"y:0", {1, 2}}}});
  EXPECT_EQ(to_string(executable->signature().inputs[0].type), "float32[3]");
  EXPECT_EQ(to_string(executable->signature().outputs[0].type), "float32[3]");
  VM vm(executable, {.reserve = true});
  const auto run = [&](int64_t size) {
    vm.run({{"x", Tensor::empty(DType::F32, {3})}, {"y", Tensor::empty(DType::F32, {size})}});
  };
  EXPECT_EQ(error_of([&] { run(1); }), "");
  EXPECT_EQ(error_of([&] { run(3); }),
            "axis 0 of input 'y' is 3, but the model was compiled for a size from 1 to 2");
}

TEST(Hints, ThatATextModelRefusesAreErrors) {
  const auto refusal = [](const CompileOptions& options) {
    return error_of([&] { compile_text(kSum, options); });
  };
  EXPECT_EQ(refusal({.dims = {{"k", 3}}}),
            "no input has a dynamic dim 'k'; the model has 'n', 'x:0', 'y:0'");
  EXPECT_EQ(refusal({.dims = {{"n", 3}}, .bounds = {{"x:0", {1, 2}}}}),
            "the hints for the dim 'x:0' contradict each other");
  EXPECT_EQ(refusal({.dims = {{"n", 3}, {"y:0", 4}}}), "line 2: cannot broadcast [3] with [4]");
  EXPECT_EQ(refusal({.dynamic = {{"x:1", "n"}}}),
            "cannot make 'x:1' dynamic: no input has such an axis. Name it as INPUT:AXIS");
  const char* recursive = "def @main(%x: f32[n]) -> (y: f32[?]) { @main(concat(%x, %x, axis=0)) }";
  EXPECT_EQ(error_of([&] { compile_text(recursive, {.dims = {{"n", 3}}}); }),
            "dims cannot be fixed, bounded or freed in a model that calls @main");
}

TEST(Pipeline, DumpsEachPassAndRemovesDeadCodeOnlyAfterAChange) {
  const fs::path folder = fs::path(::testing::TempDir()) / str("supple-dump-", getpid());
  compile_text(kShortOrLong, {.dump = folder, .optimize = false, .bounds = {{"n", {8, 64}}}});
  std::string names;
  for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(folder), {}))
    names += file.filename().string() + " ";
  EXPECT_EQ(
      names,
      "00-input.sir 01-fix-dims.sir 02-bound-dims.sir 03-dead-code.sir 04-explain-checks.sir "
      "05-widen-halves.sir 06-center-exactly.sir 07-skip-padding.sir 08-caches.sir 09-fuse.sir "
      "10-check-bounds.sir 11-allocate.sir 12-plan-memory.sir 13-shape-functions.sir "
      "14-kills.sir 15-kernels.txt 16-assembly.s 17-bytecode.txt ");
  EXPECT_NE(driver::read_text_file(folder / "10-check-bounds.sir").find("from 8 to 64"),
            std::string::npos);
  fs::remove_all(folder);
}

}  // namespace
}  // namespace supple::testing
