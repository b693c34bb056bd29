#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "onnx/node.h"

/// Which function imports which operator. To add an operator, write its importer in a family's
/// file under operators/ and list it at the end of that file. A new family is also named here.
namespace supple::importer {

/// A node's outputs, in order. Those after the last that the node names may be left out.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(const Tensor& tensor) : values{tensor.var()} {}
  Results(ir::Var value) : values{std::move(value)} {}
  Results(Values all) : values(std::move(all)) {}
  Results(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) values.push_back(tensor.var());
  }
  Results(std::initializer_list<Tensor> tensors) : Results(std::vector<Tensor>(tensors)) {}
  // NOLINTEND(google-explicit-constructor)

  Values values;
};

/// Serves every version of an operator.
using Importer = std::function<Results(const Node&)>;

/// By `qualified_name`.
using Table = std::map<std::string, Importer>;

const Table& importers();

Table activation_operators();
Table arithmetic_operators();
Table attention_operators();
Table cast_operators();
Table contrib_operators();
Table control_operators();
Table convolution_operators();
Table einsum_operators();
Table encoder_operators();
Table experimental_operators();
Table expert_operators();
Table feature_operators();
Table fused_attention_operators();
Table fused_operators();
Table gate_operators();
Table indexing_operators();
Table linear_model_operators();
Table map_operators();
Table matrix_operators();
Table movement_operators();
Table multimodal_rotary_operators();
Table ngram_operators();
Table normalization_operators();
Table packed_operators();
Table patch_operators();
Table pooling_operators();
Table quantized_block_operators();
Table quantized_formula_operators();
Table quantized_operators();
Table random_operators();
Table recurrent_operators();
Table reduction_operators();
Table reshaping_operators();
Table resize_operators();
Table sampling_operators();
Table selection_operators();
Table sequence_operators();
Table signal_operators();
Table slicing_operators();
Table source_operators();
Table stateful_operators();
Table string_operators();
Table support_vector_operators();
Table tree_operators();

}  // namespace supple::importer
