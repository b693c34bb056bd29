#include "format/packed_matrix.h"

#include <gtest/gtest.h>

#include "supple/error.h"

namespace supple::vm::test {
namespace {

using Layout = PackedMatrix::Layout;
using Bytes = std::vector<uint8_t>;

Bytes repacked(const Bytes& source, const Layout& from, size_t size, const Layout& to) {
  Bytes result(size, 0xff);
  repack(std::as_bytes(std::span(source)), from, std::as_writable_bytes(std::span(result)), to);
  return result;
}

/// Two rows of three bytes.
Layout by_rows() { return {8, 0, {1, {}}, {2, {{2, 24}}}, {3, {{3, 8}}}}; }

TEST(Repack, FillsPanelsWithZerosAndAddsTheBiasToNumbersAlone) {
  const Layout panels{8, 128, {1, {}}, {2, {{2, 16}}}, {3, {{2, 8}, {2, 32}}}};
  const Bytes plain{1, 2, 3, 4, 5, 200};
  const Bytes packed{129, 130, 132, 133, 131, 0, 72, 0};
  EXPECT_EQ(repacked(plain, by_rows(), 8, panels), packed);
  EXPECT_EQ(repacked(packed, panels, 6, by_rows()), plain);
}

TEST(Repack, MovesNibbles) {
  const Layout rows{4, 0, {1, {}}, {2, {{2, 8}}}, {2, {{2, 4}}}};
  const Layout columns{4, 0, {1, {}}, {2, {{2, 4}}}, {2, {{2, 8}}}};
  EXPECT_EQ(repacked({0x21, 0x43}, rows, 2, columns), (Bytes{0x31, 0x42}));
}

TEST(Repack, RefusesALayoutThatLeavesItsBytes) {
  const auto changed = [](const auto& change) {
    Layout layout = by_rows();
    change(layout);
    return layout;
  };
  for (const Layout& layout : {changed([](Layout& l) { l.rows.digits[0].stride = 32; }),
                               changed([](Layout& l) { l.rows.digits[0].stride = -8; }),
                               changed([](Layout& l) { l.rows.digits[0].stride = 20; }),
                               changed([](Layout& l) { l.columns.digits[0].radix = 2; }),
                               changed([](Layout& l) { l.batch.size = INT64_MAX; }),
                               changed([](Layout& l) { l.bits = 0; })}) {
    EXPECT_FALSE(fits(layout, 6));
    EXPECT_THROW(repacked(Bytes(6), by_rows(), 6, layout), Error);
  }
}

}  // namespace
}  // namespace supple::vm::test
