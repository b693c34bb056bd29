#include "onnx/table.h"

#include <dmlc/logging.h>

namespace supple::importer {

const Table& importers() {
  static const Table table = [] {
    Table all;
    for (const auto family : {
             activation_operators,
             arithmetic_operators,
             attention_operators,
             cast_operators,
             contrib_operators,
             control_operators,
             convolution_operators,
             einsum_operators,
             encoder_operators,
             experimental_operators,
             expert_operators,
             feature_operators,
             fused_attention_operators,
             fused_operators,
             gate_operators,
             indexing_operators,
             linear_model_operators,
             map_operators,
             matrix_operators,
             movement_operators,
             multimodal_rotary_operators,
             ngram_operators,
             normalization_operators,
             packed_operators,
             patch_operators,
             pooling_operators,
             quantized_block_operators,
             quantized_formula_operators,
             quantized_operators,
             random_operators,
             recurrent_operators,
             reduction_operators,
             reshaping_operators,
             resize_operators,
             sampling_operators,
             selection_operators,
             sequence_operators,
             signal_operators,
             slicing_operators,
             source_operators,
             stateful_operators,
             string_operators,
             support_vector_operators,
             tree_operators,
         }) {
      Table members = family();
      all.merge(members);
      CHECK(members.empty()) << members.begin()->first << " has two importers";
    }
    return all;
  }();
  return table;
}

}  // namespace supple::importer
