#pragma once

#include <functional>
#include <vector>

#include "ir/ir.h"
#include "target/target.h"

/// The graph passes. Each is a function from a module to a module, and its file opens with its
/// algorithm and its limits. src/driver/pipeline.cc runs them in order.
namespace supple::passes {

// For accuracy, whether or not the module is optimized.
/// With `rounds_products`, a contraction still reads its operands rounded to 16 bits.
ir::Module widen_halves(const ir::Module& module, bool rounds_products);
ir::Module center_exactly(const ir::Module& module);

/// Keeps only the last position of each of `outputs`.
ir::Module keep_last_position(const ir::Module& module, const std::vector<std::string>& outputs);

// For speed.
ir::Module simplify(const ir::Module& module);
ir::Module eliminate_common_subexpressions(const ir::Module& module);
ir::Module eliminate_dead_code(const ir::Module& module);
ir::Module propagate_layout(const ir::Module& module);
ir::Module multiply_filter_banks(const ir::Module& module);
ir::Module sink_slices(const ir::Module& module);
ir::Module write_caches_in_place(const ir::Module& module);
ir::Module merge_sibling_products(const ir::Module& module);
ir::Module reserve_sequences(const ir::Module& module);
ir::Module batch_projections(const ir::Module& module);
ir::Module hoist_invariants(const ir::Module& module);
/// `type` is float16, int8 or int4.
ir::Module narrow_weights(const ir::Module& module, DType type);
ir::Module pack_integers(const ir::Module& module, const target::Target& target);
ir::Module narrow_exactly(const ir::Module& module, const target::Target& target);
/// `rounds` says whether quantized weights multiply rounded activations, if not each product does.
ir::Module pack_weights(const ir::Module& module, const target::Target& target,
                        std::optional<bool> rounds = {}, bool in_bfloat16 = false);
/// Looks up in a table what only depends on one quantized value.
ir::Module tabulate(const ir::Module& module);
/// For packed weights that have been folded.
ir::Module add_winograd_weights(const ir::Module& module);

// For a GPU.
ir::Module narrow_products(const ir::Module& module);
ir::Module pack_quantized(const ir::Module& module, const target::Target& target);
ir::Module lift_scales(const ir::Module& module);
ir::Module round_operands_to_float16(const ir::Module& module);
ir::Module align_operands(const ir::Module& module);

/// Runs a module that has no inputs, and gives its outputs as constants.
using Evaluator = std::function<std::vector<ir::Var>(const ir::Module&)>;
ir::Module fold_constants(const ir::Module& module, const Evaluator& evaluate);

/// For packed weights that have been folded.
ir::Module share_tables(const ir::Module& module, const Evaluator& evaluate);

ir::Module concatenate_in_place(const ir::Module& module);

/// Moves every operator into a kernel function. With `merge` off, each gets one of its own. For a
/// `cpu`, layers are also chained to suit its cache.
ir::Module fuse(const ir::Module& module, bool merge, const target::Target* cpu = nullptr);

/// Moves the kernels that pass `has_schedule` to the device, where that pays, and adds the
/// transfers.
using KernelTest = std::function<bool(const ir::Function&)>;
ir::Module place_on_device(const ir::Module& module, const KernelTest& has_schedule);

ir::Module make_allocation_explicit(const ir::Module& module);
ir::Module plan_memory(const ir::Module& module);
ir::Module gather_shape_functions(const ir::Module& module);
ir::Module insert_kills(const ir::Module& module);

}  // namespace supple::passes
