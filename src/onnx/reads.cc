#include "onnx/reads.h"

#include <algorithm>
#include <vector>

namespace supple::importer {
namespace {

/// Attributes and inputs that some operators may leave unread.
struct Dismissal {
  std::vector<std::string_view> operators;
  std::vector<std::string_view> attributes;
  std::vector<int> inputs = {};
};

const std::vector<Dismissal>& dismissals() {
  static const std::vector<Dismissal> all = {
      // These never change a result.

      // Hints for how to divide the work, and which branches are likely.
      {{"LinearAttention", "com.microsoft.LinearAttention"}, {"chunk_size"}},
      {{"ai.onnx.ml.TreeEnsemble", "ai.onnx.ml.TreeEnsembleClassifier",
        "ai.onnx.ml.TreeEnsembleRegressor"},
       {"nodes_hitrates", "nodes_hitrates_as_tensor"}},
      // How the model was trained. Its transform says what follows from that.
      {{"ai.onnx.ml.LinearClassifier"}, {"multi_class"}},
      // ONNX Runtime applies none.
      {{"ai.onnx.ml.SVMRegressor"}, {"post_transform"}},
      // Sorted is one of the orders that it may give.
      {{"TopK"}, {"sorted"}},
      // The type of elements that are not there. Any that come later bring their own.
      {{"Optional"}, {"type"}},
      {{"SequenceEmpty"}, {"dtype"}},
      // The precision of intermediate values, which is never less than float32.
      {{"GroupNormalization", "LayerNormalization", "RMSNormalization", "Range",
        "SimplifiedLayerNormalization"},
       {"stash_type"}},
      // It says whether the second output is meaningful, and that always is.
      {{"com.microsoft.EmbedLayerNormalization"}, {"mask_index_type"}},

      // These are read wherever they have a meaning.

      // Only the default for the type of the values.
      {{"ai.onnx.ml.CategoryMapper", "ai.onnx.ml.LabelEncoder"},
       {"default_float", "default_int64", "default_string"}},
      // Only for a sparse map.
      {{"ai.onnx.ml.CastMap"}, {"max_map"}},
      // Only for a kernel that has parameters, and only where there are support vectors.
      {{"ai.onnx.ml.SVMClassifier", "ai.onnx.ml.SVMRegressor"},
       {"kernel_params", "kernel_type", "prob_a", "prob_b", "support_vectors"}},
      // Only for conversions to 8-bit floats.
      {{"Cast", "CastLike", "QuantizeLinear"}, {"round_mode", "saturate"}},
      // Only for training.
      {{"BatchNormalization"}, {"momentum"}},
      {{"Dropout"}, {"ratio", "seed"}, {1}},
      // auto_pad settles the padding and the output's size, as it does in ONNX Runtime.
      {{"AveragePool", "LpPool", "MaxPool", "com.microsoft.QLinearAveragePool"},
       {"ceil_mode", "pads"}},
      // Only for the output of indices.
      {{"MaxPool"}, {"storage_order"}},
      // Only where no axes are listed.
      {{"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
        "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"},
       {"noop_with_empty_axes"}},
      // The value, only in the mode "constant".
      {{"Pad"}, {"value"}, {2}},
      // The policy only for sizes, and the roi only for tf_crop_and_resize.
      {{"Resize"}, {"keep_aspect_ratio_policy"}, {1}},
      // Only where no lengths are given.
      {{"SplitToSequence"}, {"keepdims"}},
      // C, only where beta is not 0.
      {{"Gemm", "com.microsoft.FusedGemm"}, {}, {2}},
      // Only with do_rotary.
      {{"com.microsoft.Attention"}, {"rotary_embedding_dim"}},
      {{"com.microsoft.GroupQueryAttention"}, {"rotary_interleaved"}, {7, 8, 9}},
      // Only for a quantized cache.
      {{"com.microsoft.GroupQueryAttention"}, {"kv_cache_bit_width"}, {12, 13}},
      // The decay and the rate, only for the rules that have them.
      {{"com.microsoft.LinearAttention"}, {}, {4, 5}},
      // Only for a table of bytes. Any other type has its own width.
      {{"com.microsoft.GatherBlockQuantized"}, {"bits"}},
      // The table of segments, only with their ids, and its scale and zero point only with it.
      {{"com.microsoft.EmbedLayerNormalization"}, {}, {4}},
      {{"com.microsoft.QEmbedLayerNormalization"}, {}, {10, 15}},
  };
  return all;
}

template <typename T>
bool is_dismissed(const NodeDefinition& node, std::vector<T> Dismissal::* parts, T part) {
  const std::string name = qualified_name(node.domain, node.op_type);
  return std::ranges::any_of(dismissals(), [&](const Dismissal& each) {
    return std::ranges::count(each.*parts, part) > 0 &&
           std::ranges::count(each.operators, name) > 0;
  });
}

void note_references(const Graph& graph, Reads& reads) {
  for (const NodeDefinition& node : graph.nodes) {
    for (const auto& [name, value] : node.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&value);
      if (reference != nullptr) reads.attributes.insert(reference->name);
    }
    for (const Graph* subgraph : subgraphs(node)) note_references(*subgraph, reads);
  }
}

}  // namespace

void note_reads(const FunctionDefinition& function, Reads& reads) {
  note_references(function.body, reads);
  std::set<std::string> used;
  for (const NodeDefinition& node : function.body.nodes) {
    for (std::string& name : names_used_by(node)) used.insert(std::move(name));
  }
  for (int index = 0; index < std::ssize(function.body.inputs); ++index) {
    if (used.contains(function.body.inputs[index].name)) reads.inputs.insert(index);
  }
}

void refuse_unread(const NodeDefinition& node, const Attributes& attributes, const Values& inputs,
                   const Reads& reads) {
  for (const auto& [name, value] : attributes) {
    if (reads.attributes.contains(name) || is_annotation(name)) continue;
    if (is_dismissed<std::string_view>(node, &Dismissal::attributes, name)) continue;
    throw Unsupported("the attribute '" + name + "' is not supported");
  }
  for (int index = 0; index < std::ssize(inputs); ++index) {
    if (!inputs[index] || reads.inputs.contains(index)) continue;
    if (is_dismissed(node, &Dismissal::inputs, index)) continue;
    throw Unsupported(str("input ", index, " ('", node.inputs[index], "') is not supported"));
  }
}

}  // namespace supple::importer
