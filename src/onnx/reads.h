#pragma once

#include <set>
#include <string>
#include <string_view>

#include "onnx/branch.h"
#include "onnx/model.h"

/// Nothing in a node is ignored: whatever imports it reads each attribute and each input, or the
/// node is refused.
namespace supple::importer {

/// What an importer, or one of ONNX's function bodies, has read of a node.
struct Reads {
  std::set<std::string> attributes;
  std::set<int> inputs;
};

/// Whether ONNX reserves this name of an attribute for a tool's own notes, which mean nothing.
inline bool is_annotation(std::string_view name) { return name.starts_with("__"); }

/// Adds what the body of `function` uses of its call.
void note_reads(const FunctionDefinition& function, Reads& reads);

/// Throws `Unsupported` for one of the `attributes` or `inputs` of `node` that is not in `reads`,
/// unless it is known to have no effect.
void refuse_unread(const NodeDefinition& node, const Attributes& attributes, const Values& inputs,
                   const Reads& reads);

}  // namespace supple::importer
