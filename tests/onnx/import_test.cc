#include "onnx/import.h"

#include <gtest/gtest.h>
#include <onnx/defs/parser.h>

#include "ir/text.h"
#include "ir/verify.h"

namespace supple::importer {
namespace {

using ::testing::IsSubstring;

/// The IR of a `graph` in ONNX's text form, or the error that its import gives.
std::string imported(const std::string& graph, int opset = 23) {
  const std::string text = str("<ir_version: 10, opset_import: [\"\": ", opset, "]> g ", graph);
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, text);
  EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
  try {
    Remarks remarks;
    const ir::Module module = import_bytes(model.SerializeAsString(), {}, remarks);
    ir::verify(module);
    return ir::print(module, {.names = false});
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(Import, SoftmaxBecomesCoreOperators) {
  EXPECT_EQ(imported("(float[n, 4] x) => (float[n, 4] y) { y = Softmax(x) }"),
            R"(def @main(%x: f32[?, 4]) -> (y: f32[?, 4]) {
  %0 = match_shape(%x) : f32[d0, 4]
  %1: f32[d0, 1] = reduce(%0, axes=1, by=max)
  %2: f32[d0, 4] = sub(%0, %1)
  %3: f32[d0, 4] = exp(%2)
  %4: f32[d0, 1] = reduce(%3, axes=1, by=add)
  %5: f32[d0, 1] = div(f32[] {1}, %4)
  %6: f32[d0, 4] = mul(%3, %5)
  %7: (f32[d0, 4],) = (%6,)
  %7
}
)");
}

TEST(Import, AnOldSoftmaxTakesInEveryLaterAxis) {
  const std::string graph = "(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis = 1>(x) }";
  EXPECT_PRED_FORMAT2(IsSubstring, "reduce(%x, axes=[1, 2], by=max)", imported(graph, 11));
  EXPECT_PRED_FORMAT2(IsSubstring, "reduce(%x, axes=1, by=max)", imported(graph, 13));
}

TEST(Import, AComputedShapeStaysSymbolic) {
  const std::string text = imported(R"((float[n, 4] x) => (float[?] y) {
    size = Size(x)
    axes = Constant<value_ints = [0]>()
    shape = Unsqueeze(size, axes)
    y = Reshape<allowzero = 1>(x, shape)
  })");
  EXPECT_PRED_FORMAT2(IsSubstring, "f32[4 * d0] = reshape(%0, shape=4 * d0)", text);
}

TEST(Import, AnUnknownOptionIsAnsweredWithTheKnownOnes) {
  const std::string error = imported(R"((float[2] x, float[1] scales) => (float[?] y) {
    y = Resize<mode = "area">(x, "", scales)
  })");
  EXPECT_EQ(error,
            "node 'y' (Resize): the attribute 'mode' is 'area', but must be one of nearest, "
            "linear, cubic, bilinear");
}

TEST(Import, AnErrorFromAFormulaNamesTheNode) {
  const std::string error = imported(R"((float[1, 6, 2] x, float[6] scale) => (float[1, 6, 2] y) {
    y = GroupNormalization<num_groups = 4>(x, scale, scale)
  })");
  EXPECT_EQ(error, "node 'y' (GroupNormalization): 6 channels do not make 4 groups");
}

}  // namespace
}  // namespace supple::importer
