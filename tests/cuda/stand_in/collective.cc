// Instructions in which the lanes of a warp take part together.
//
// The fragments of mma and ldmatrix are those of the PTX manual's "Matrix Fragments" sections,
// which CUTLASS's layouts for sm_75 and sm_80 agree with. A lane's `group` is lane / 4, and its
// `place` is lane % 4.

#include <cmath>

#include "statement.h"

namespace stand_in {
namespace {

using Flow = Instruction::Flow;

Action nothing() {
  return [](Warp&, Mask) {};
}

Action barrier(Statement& s) {
  for (const char* modifier : {"cta", "aligned"}) s.take(modifier);
  if (!s.take("sync") || s.arguments.size() != 1) return {};
  const bool is_for_warp = s.take("warp");
  s.instruction.flow = is_for_warp ? Flow::Collective : Flow::Barrier;
  s.instruction.members = s.operand<uint32_t>(0);
  return nothing();
}

enum class Shuffle : uint8_t { Up, Down, Butterfly, Index };

/// The lane to read, if it is in range. `c` holds a clamp, and above it a mask of segments.
std::optional<int> source_lane(Shuffle mode, int lane, int b, int c) {
  const int segments = c >> 8 & 31, first = lane & segments, limit = first | (c & 31 & ~segments);
  if (mode == Shuffle::Up) return lane - b >= limit ? std::optional(lane - b) : std::nullopt;
  const int source = mode == Shuffle::Down        ? lane + b
                     : mode == Shuffle::Butterfly ? lane ^ b
                                                  : first | (b & ~segments);
  return source <= limit ? std::optional(source) : std::nullopt;
}

Action shuffle(Statement& s) {
  const Shuffle mode = s.take("up")     ? Shuffle::Up
                       : s.take("down") ? Shuffle::Down
                       : s.take("bfly") ? Shuffle::Butterfly
                                        : Shuffle::Index;
  s.take("idx");
  s.instruction.members = s.operand<uint32_t>(4);
  return [mode, targets = s.arguments[0].parts, a = s.operand<uint32_t>(1),
          b = s.operand<uint32_t>(2), c = s.operand<uint32_t>(3)](Warp& warp, Mask mask) {
    const Lanes<uint32_t> values = warp.cells<uint32_t>(a);
    for_lanes(mask, [&](int lane) {
      const std::optional<int> found =
          source_lane(mode, lane, warp.cells<int32_t>(b)[lane] & 31, warp.cells<int32_t>(c)[lane]);
      const int source = found.value_or(lane);
      warp.cells<uint32_t>(targets[0])[lane] = mask >> source & 1 ? values[source] : ~0U;
      if (targets.size() > 1) warp.cells<uint32_t>(targets[1])[lane] = found.has_value();
    });
  };
}

Action vote(Statement& s) {
  const bool is_all = s.take("all"), is_any = s.take("any");
  if (!is_all && !is_any && !s.take("ballot")) return {};
  const Operand members = s.instruction.members = s.operand<uint32_t>(2);
  return [=, target = s.operand<uint32_t>(0), a = s.operand<uint32_t>(1)](Warp& warp, Mask mask) {
    Mask votes = 0;
    for_lanes(mask, [&](int lane) { votes |= (warp.cells<uint32_t>(a)[lane] & 1) << lane; });
    for_lanes(mask, [&](int lane) {
      const Mask voters = warp.cells<uint32_t>(members)[lane], ayes = votes & voters;
      warp.cells<uint32_t>(target)[lane] = is_all ? ayes == voters : is_any ? ayes != 0 : ayes;
    });
  };
}

/// Lanes 8i to 8i + 7 name the rows of matrix i. Each lane gets two neighbours of row `group`, or
/// with .trans of that column.
Action load_matrices(Statement& s) {
  const std::vector<Operand> targets = s.arguments.at(0).parts;
  const int count = static_cast<int>(targets.size());
  if (!s.take("m8n8") || !s.take("x" + std::to_string(count))) return {};
  return [=, transposes = s.take("trans"), load = decode_rows(s, 8 * count)](Warp& warp, Mask) {
    const MatrixRows rows = load(warp);
    for (int i = 0; i < count; ++i) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto element = [&](int along) -> uint32_t {
          return transposes ? rows[8 * i + along][lane / 4] : rows[8 * i + lane / 4][along];
        };
        warp.cells<uint32_t>(targets[i])[lane] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1)
                                                                             << 16;
      }
    }
  };
}

/// D = A B + C, for 16 by 8 float32s. A register holds `kPacked` neighbours along k, and the four
/// lanes of a group hold a run of them.
template <int kPacked>
struct MatrixProduct {
  void operator()(Warp& warp, Mask) const {
    constexpr int kRun = 4 * kPacked;
    std::array<std::array<float, 2 * kRun>, 16> left;
    std::array<std::array<float, 8>, 2 * kRun> right;
    const auto unpack = [&](Operand operand, int first, const auto& store) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint32_t cell = warp.cells<uint32_t>(operand)[lane];
        for (int i = 0; i < kPacked; ++i)
          store(lane / 4, first + lane % 4 * kPacked + i, value(cell >> 16 * i));
      }
    };
    for (int i = 0; i < std::ssize(a); ++i)
      unpack(a[i], i / 2 * kRun,
             [&](int group, int k, float x) { left[group + i % 2 * 8][k] = x; });
    for (int i = 0; i < std::ssize(b); ++i)
      unpack(b[i], i * kRun, [&](int group, int k, float x) { right[k][group] = x; });

    std::array<std::array<float, 8>, 16> sums = {};
    for (int k = 0; k < std::ssize(b) * kRun; ++k) {
      for (int row = 0; row < 16; ++row) {
        for (int column = 0; column < 8; ++column)
          sums[row][column] += left[row][k] * right[k][column];
      }
    }
    std::array<Lanes<float>, 4> results;
    for (int i = 0; i < 4; ++i) {
      for (int lane = 0; lane < kLanes; ++lane) {
        results[i][lane] =
            warp.cells<float>(c[i])[lane] + sums[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
      }
    }
    for (int i = 0; i < 4; ++i) warp.cells<float>(d[i]) = results[i];
  }

  float value(uint32_t bits) const {
    if (type.exponent != 5) return static_cast<float>(float_value(type, bits));
    return halves[bits & 0xffff];
  }

  Type type;
  const float* halves;
  std::vector<Operand> d, a, b, c;
};

Action matrix_product(Statement& s) {
  static const std::vector<float> kHalves = [] {
    std::vector<float> values;
    for (uint32_t bits = 0; bits <= 0xffff; ++bits)
      values.push_back(static_cast<float>(float_value({Type::Float, 16, 10, 1, 5}, bits)));
    return values;
  }();
  const auto is_float32 = [](Type type) { return type.fraction == 23; };
  const Type type = s.types.at(1);
  const auto parts = [&](size_t i) { return s.arguments.at(i).parts; };
  const size_t depth = parts(2).size() * 128 / type.bits;
  if (!is_float32(s.types[0]) || !is_float32(s.types.at(3)) || type.kind != Type::Float ||
      !s.take("m16n8k" + std::to_string(depth)) || !s.take("row") || !s.take("col") ||
      parts(2).size() > 2 || parts(1).size() != 2 * parts(2).size() || parts(0).size() != 4 ||
      parts(3).size() != 4) {
    return {};
  }
  if (type.bits == 32)
    return MatrixProduct<1>{type, kHalves.data(), parts(0), parts(1), parts(2), parts(3)};
  return MatrixProduct<2>{type, kHalves.data(), parts(0), parts(1), parts(2), parts(3)};
}

}  // namespace

Action decode_collective(Statement& s) {
  if (s.name == "trap") return [](Warp&, Mask) { fault(kLaunchFailed, "the kernel gave up"); };
  if (s.name == "bar" || s.name == "barrier") return barrier(s);
  if (!s.take("sync")) return {};
  s.instruction.flow = Flow::Collective;
  if (s.name == "shfl") return shuffle(s);
  if (s.name == "vote") return vote(s);
  if (!s.take("aligned")) return {};
  if (s.name == "ldmatrix") return load_matrices(s);
  const Action multiply = s.name == "mma" ? matrix_product(s) : Action{};
  if (!multiply) return {};
  return [=](Warp& warp, Mask mask) {
    ++matrix_products;
    multiply(warp, mask);
  };
}

}  // namespace stand_in
