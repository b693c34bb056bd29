// Tiling-factor dispatch. The interpreter shows which micro-kernels a size reaches; the generated
// code for the same schedule must give the same, exact, result.

#include "kernel/interpreter.h"
#include "passes/text.h"
#include "schedule/schedule.h"
#include "supple/compiler.h"
#include "supple/vm.h"

namespace supple::testing {
namespace {

constexpr int64_t kDepth = 7;

class Dispatch : public ::testing::TestWithParam<const char*> {
 protected:
  static float weight(int64_t k, int64_t column) {
    return static_cast<float>((k * 3 + column * 5) % 13) - 6;
  }

  void build(std::optional<int> variants) {
    const int64_t width = target_.panel_width(DType::F32);
    const int64_t panels = (columns_ + width - 1) / width;
    packed_.assign(panels * kDepth * width, 0);
    std::string weights;
    for (int64_t k = 0; k < kDepth; ++k) {
      for (int64_t column = 0; column < columns_; ++column) {
        packed_[(column / width * kDepth + k) * width + column % width] = weight(k, column);
        weights += str(weights.empty() ? "" : ", ", weight(k, column));
      }
    }
    const std::string head = str("def @main(%a: f32[m, ", kDepth, "]");
    const std::string result = str(") -> (y: f32[?, ", columns_, "]) ");
    const ir::Module module =
        passes::fuse(parse(str(head, ", %b: f32[", panels, ", ", kDepth, ", ", width, "]", result,
                               "{ (matmul_packed(%a, %b, kernel=fma, width=", width,
                               ", columns=", columns_, "),) }")),
                     true);
    const ir::Function& function =
        module.functions.at(bindings_of<ir::Call>(module).at(0)->as<ir::Call>()->function);
    kernel_ = schedule::schedule_kernel(function, {target_, true, variants});
    vm_ = std::make_unique<VM>(compile_text(
        str(head, result, "{ (matmul(%a, f32[", kDepth, ", ", columns_, "] {", weights, "}),) }"),
        {.target = GetParam(), .residue_variants = variants}));
  }

  /// Checks the product of `rows` rows, and gives the tiles that it used.
  std::set<std::string> tiles_for(int64_t rows) {
    std::vector<float> a(rows * kDepth);
    for (size_t i = 0; i < a.size(); ++i) a[i] = static_cast<float>(i * 7 % 11) - 5;
    std::vector<float> expected(rows * columns_);
    for (int64_t i = 0; i < rows * columns_; ++i) {
      for (int64_t k = 0; k < kDepth; ++k) {
        expected[i] += a[i / columns_ * kDepth + k] * weight(k, i % columns_);
      }
    }

    const Tensor compiled =
        vm_->run({{"a", Tensor::borrow(DType::F32, {rows, kDepth}, a.data())}})[0].tensor();
    EXPECT_EQ(std::vector(compiled.data<float>(), compiled.data<float>() + compiled.size()),
              expected)
        << rows << " rows";

    std::vector<float> interpreted(expected.size());
    const auto bytes = [](std::vector<float>& values) {
      return std::as_writable_bytes(std::span(values));
    };
    const kernel::Trace trace = interpret(
        kernel_, std::array{bytes(a), bytes(packed_), bytes(interpreted)}, std::array{rows});
    EXPECT_EQ(interpreted, expected) << rows << " rows";
    std::set<std::string> tiles;
    for (const auto& [name, calls] : trace.calls) {
      if (name.starts_with("tile_")) tiles.insert(name);
    }
    return tiles;
  }

  std::string tile(int rows, int panels = 0, const char* suffix = "") const {
    if (panels == 0) panels = target_.vector_registers / 16;
    return str("tile_f32_", rows, "x", panels * target_.panel_width(DType::F32), suffix);
  }

  target::Target target_ = target::parse(GetParam());
  int most_ = choose_micro_kernel(target_, ops::WeightFormat::Kind::Plain).rows;
  int64_t columns_ = 4 * target_.panel_width(DType::F32) - 3;
  std::vector<float> packed_;
  kernel::Function kernel_;
  std::unique_ptr<VM> vm_;
};

TEST_P(Dispatch, ReachesTheCodeOfEachResidue) {
  build(std::nullopt);
  EXPECT_EQ(tiles_for(most_), std::set{tile(most_)});
  const int vectors = target_.vector_registers / 8;
  for (int residue = 1; residue < most_; ++residue) {
    // With fewer than eight sums, it shares the rows of the last full tile.
    const int rows = most_ + residue;
    EXPECT_EQ(tiles_for(rows),
              (residue * vectors < 8 ? std::set{tile(rows / 2), tile((rows + 1) / 2)}
                                     : std::set{tile(most_), tile(residue)}));
    EXPECT_TRUE(tiles_for(most_ + rows).contains(tile(most_)));
  }
}

TEST_P(Dispatch, PicksWiderTilesForFewRows) {
  build(std::nullopt);
  EXPECT_EQ(tiles_for(0), std::set<std::string>{});
  EXPECT_EQ(tiles_for(1), std::set{tile(1, 4)});
  EXPECT_EQ(tiles_for(2), std::set{tile(2, 2)});
  EXPECT_EQ(tiles_for(3), std::set{tile(3, 2)});
}

TEST_P(Dispatch, CoversTheLastColumnsWithNarrowerTiles) {
  const int lanes = target_.lanes(DType::F32);
  columns_ += lanes;
  build(std::nullopt);
  const auto of = [&](int vectors) { return str("tile_f32_", most_, "x", vectors * lanes); };
  // Where the widest tile has four vectors, the last five are two and three.
  EXPECT_EQ(tiles_for(most_),
            tile(most_) == of(4) ? (std::set{of(4), of(2), of(3)}) : (std::set{of(2), of(1)}));
}

TEST_P(Dispatch, FallsBackToABoundedTileBeyondItsVariants) {
  const std::string bounded = tile(most_, 0, "_bounded");
  build(2);
  EXPECT_EQ(tiles_for(most_ + 2), (std::set{tile(most_), tile(2)}));
  EXPECT_EQ(tiles_for(most_ + 3), (std::set{tile(most_), bounded}));
  build(0);
  for (const int rows : {1, most_, most_ + 1}) EXPECT_EQ(tiles_for(rows), std::set{bounded});
}

INSTANTIATE_TEST_SUITE_P(Targets, Dispatch,
                         ::testing::Values("cpu", "cpu,lanes=4", "cpu,lanes=16"));

}  // namespace
}  // namespace supple::testing
