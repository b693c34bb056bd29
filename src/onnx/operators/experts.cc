// ONNX Runtime's mixtures of experts. They are computed in at least single precision.

#include "nn/experts.h"

#include <limits>

#include "nn/bit_fields.h"
#include "nn/softmax.h"
#include "onnx/operators/activations.h"
#include "onnx/operators/common.h"
#include "onnx/operators/decoders.h"

namespace supple::importer {
namespace {

/// Gives the matrix [outputs, inputs] of one expert.
using Matrices = std::function<Tensor(const Dim& expert)>;
using Projection = nn::Expert;

/// One of an expert's projections: fc1 leads in, fc2 leads out, and fc3 is what fc1 may gate.
struct Layer {
  int number;
  Dim experts, outputs, inputs;

  std::string name(const char* part) const { return str("fc", number, "_", part); }
};

/// What MoE and QMoE differ in.
struct Storage {
  int stride;  ///< How many inputs a projection has. Its weights are first, and its bias is last.
  Dim inner;   ///< The inputs of fc2.
  Matrices (*read)(const Node&, const Layer&, int index);

  int index_of(int number) const { return 2 + stride * (number - 1); }
};

Matrices read_plain(const Node& node, const Layer& layer, int index) {
  const Tensor all = with_shape(node.input(index), {layer.experts, layer.outputs, layer.inputs},
                                layer.name("experts_weights"));
  return [=](const Dim& expert) { return widened_float(row(all, expert)); };
}

int64_t weight_bits(const Node& node, int number) {
  const int64_t bits =
      node.integer(str("fc", number, "_expert_weight_bits"), node.integer("expert_weight_bits", 4));
  if (bits != 2 && bits != 4 && bits != 8) {
    throw Unsupported(str("experts of ", bits, " bits are not supported"));
  }
  return bits;
}

/// A row of weights has one scale, or one for each block.
Matrices read_quantized(const Node& node, const Layer& layer, int index) {
  const int64_t bits = weight_bits(node, layer.number);
  const auto packed = [&](int input, Shape shape, const char* name) {
    if (node.input_type(input) != DType::U8) throw Error(layer.name(name) + " must be uint8");
    shape.back() = ceil_div(shape.back(), 8 / bits);
    return with_shape(node.input(input), shape, layer.name(name));
  };
  const Tensor bytes =
      packed(index, {layer.experts, layer.outputs, layer.inputs}, "experts_weights");
  const int64_t block = node.integer("block_size", 0);
  if (block < 0) throw Error(str("block_size is ", block));
  const bool has_blocks = node.input(index + 1).rank() == 3;
  Shape shape = {layer.experts, layer.outputs};
  if (has_blocks) shape.push_back(block > 0 ? ceil_div(layer.inputs, block) : Dim(1));
  const Tensor scales = with_shape(node.input(index + 1), shape, layer.name("scales"));
  std::optional<Tensor> zeros;
  if (const int input = 10 + layer.number; node.has_input(input)) {
    zeros = packed(input, shape, "zero_points");
  }
  return [=](const Dim& expert) {
    const auto unpacked = [&](const Tensor& x, const Dim& count) {
      return cast(nn::bit_fields(row(x, expert), bits, count), DType::F32);
    };
    const auto spread = [&](const Tensor& x) {
      if (!has_blocks) return unsqueeze(x, {1});
      return block > 0 ? ops::repeat(x, 1, block, layer.inputs) : x;
    };
    const Tensor values = unpacked(bytes, layer.inputs);
    const Tensor zero =
        zeros ? spread(unpacked(*zeros, shape.back())) : number(values, int64_t{1} << (bits - 1));
    return (values - zero) * spread(cast(row(scales, expert), DType::F32));
  };
}

Projection read_projection(const Node& node, const Storage& storage, const Layer& layer) {
  const int first = storage.index_of(layer.number);
  const Matrices matrices = storage.read(node, layer, first);
  std::optional<Tensor> biases;
  if (const int last = first + storage.stride - 1; node.has_input(last)) {
    biases =
        with_shape(node.input(last), {layer.experts, layer.outputs}, layer.name("experts_bias"));
  }
  const ops::MatmulAttributes accuracy = accuracy_of(node);
  return [=](const Dim& expert, const Tensor& rows) {
    const Tensor y = make(ops::kMatmul, {rows, transpose(matrices(expert), {1, 0})}, accuracy);
    return biases ? y + widened(row(*biases, expert)) : y;
  };
}

/// What lies between an expert's projections.
class Activation {
 public:
  Activation(const Node& node, bool has_fc3)
      : name_(node.option("activation_type",
                          {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"})),
        fusion_(node.integer("swiglu_fusion", 0)),
        alpha_(node.real("activation_alpha", 1)),
        beta_(node.real("activation_beta", 0)),
        limit_(node.real("swiglu_limit", std::numeric_limits<double>::infinity())),
        limits_after_(node.flag("swiglu_limit_after_activation")) {
    if (fusion_ < 0 || fusion_ > 2) throw Error(str("swiglu_fusion is ", fusion_));
    if (has_fc3 && is_fused()) throw Error("it cannot have both swiglu_fusion and fc3");
    if (has_fc3 && name_ != "swiglu" && name_ != "silu") {
      throw Unsupported("fc3 with the activation '" + name_ + "' is not supported");
    }
    if (is_gate() && !is_fused() && !has_fc3) {
      throw Error("the activation '" + name_ + "' needs a swiglu_fusion of 1 or 2, or fc3");
    }
  }

  /// Whether fc1 gives both the gate and what it scales.
  bool is_fused() const { return is_gate() && fusion_ != 0; }

  /// From the result of fc1.
  Tensor operator()(const Tensor& x) const {
    if (!is_fused()) return plain(x);
    const Shape shape = {x.dim(0), x.dim(1) / 2};
    const auto half = [&](int64_t which) {
      return fusion_ == 1 ? slice(x, {0, which}, {1, 2}, shape)
                          : slice(x, 1, which * shape[1], shape[1]);
    };
    const Tensor gate = half(0);
    return gated(gate, half(1));
  }

  Tensor gated(const Tensor& gate, const Tensor& x) const {
    if (name_ != "swiglu") return plain(gate) * x;
    const auto swish = [&](const Tensor& z) { return z * sigmoid(z * alpha_); };
    const Tensor factor = limits_after_ ? min(swish(gate), limit_) : swish(min(gate, limit_));
    return factor * (clamp(x, -limit_, limit_) + beta_);
  }

 private:
  bool is_gate() const { return name_ == "swiglu" || name_ == "geglu"; }

  Tensor plain(const Tensor& x) const {
    if (name_ == "identity") return x;
    if (name_ == "silu") return x * sigmoid(x);
    if (name_ == "gelu" || name_ == "geglu") return gelu(x, true);
    const Tensor positive = max(x, 0);
    return name_ == "relu" ? positive : positive * positive;
  }

  std::string name_;
  int64_t fusion_;
  double alpha_, beta_, limit_;
  bool limits_after_;
};

/// The weights are the softmax of the router's scores, unless QMoE's input 14 gives them.
nn::Routes read_routes(const Node& node, const Dim& tokens, const Dim& experts) {
  refuse_other_than(node, "use_sparse_mixer", 0);
  const auto per_expert = [&](int index, const char* name) {
    return widened_float(with_shape(node.input(index), {tokens, experts}, name));
  };
  const Tensor scores = per_expert(1, "router_probs");
  const Tensor chosen = nn::choose_experts(scores, node.integer("k", 1));
  const bool normalizes = node.flag("normalize_routing_weights");
  if (node.has_input(14)) {
    const Tensor given = nn::of_chosen(per_expert(14, "router_weights"), chosen);
    if (!normalizes) return {experts, chosen, given};
    const Tensor total = sum(given, {1});
    return {experts, chosen, where(equal(total, 0), like(given, 0), given / total)};
  }
  return {experts, chosen,
          normalizes ? nn::softmax(nn::of_chosen(scores, chosen), {1})
                     : nn::of_chosen(nn::softmax(scores, {1}), chosen)};
}

Tensor import_mixture(const Node& node, const Storage& storage) {
  const Tensor fc2 = node.input(storage.index_of(2), 3);
  const Dim experts = fc2.dim(0);
  const Dim features = fc2.dim(1);
  const Tensor given = node.input_of_rank_at_least(0, 2);
  const Shape outer = part(given.shape(), 0, given.rank() - 1);
  const Tensor x = with_shape(given, joined({outer, {features}}), "the input");

  const bool has_fc3 = node.has_input(storage.index_of(3));
  const Activation activation(node, has_fc3);
  const Dim inner = storage.inner;
  const Projection in = read_projection(
      node, storage, {1, experts, (activation.is_fused() ? 2 : 1) * inner, features});
  const Projection out = read_projection(node, storage, {2, experts, features, inner});
  const Projection gated =
      has_fc3 ? read_projection(node, storage, {3, experts, inner, features}) : nullptr;
  const auto expert = [&](const Dim& which, const Tensor& rows) {
    const Tensor y = in(which, rows);
    return out(which, gated ? activation.gated(y, gated(which, rows)) : activation(y));
  };
  const nn::Routes routes = read_routes(node, product(outer), experts);
  const Tensor rows = reshape(widened_float(x), {product(outer), features});
  return narrowed(reshape(nn::mix_experts(rows, routes, expert), x.shape()), x.dtype());
}

Results import_moe(const Node& node) {
  return import_mixture(node, {2, node.input(4, 3).dim(2), read_plain});
}

Results import_quantized_moe(const Node& node) {
  const std::string type = node.option("quant_type", {"int", "fp4", "nvfp4", "fp8", "wfp4afp8"});
  if (type != "int") throw Unsupported("the quant_type '" + type + "' is not supported");
  if (node.integer("weights_prepacked", -1) != 0) refuse_other_than(node, "weights_prepacked", -1);
  if (!node.has_input(8) && node.has("fc3_expert_weight_bits") &&
      weight_bits(node, 3) != weight_bits(node, 1)) {
    throw Error("without fc3, fc3_expert_weight_bits must be the width of fc1");
  }
  const Dim inner = node.input(5, 3).dim(2) * (8 / weight_bits(node, 2));
  return import_mixture(node, {3, inner, read_quantized});
}

}  // namespace

Table expert_operators() {
  return {
      {"com.microsoft.MoE", import_moe},
      {"com.microsoft.QMoE", import_quantized_moe},
  };
}

}  // namespace supple::importer
