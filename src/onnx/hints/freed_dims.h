#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/branch.h"
#include "onnx/hints/input_axes.h"
#include "onnx/hints/traces.h"
#include "onnx/import.h"
#include "onnx/model.h"

namespace supple::importer {

/// The dims that the exporter fixed and the user has made dynamic. The exporter has written their
/// sizes into constants, which are found here, and then replaced or refused.
class FreedDims {
 public:
  /// The symbol for a dynamic axis of an input. `key` is "INPUT:AXIS", and `name` may be empty.
  Dim add_axis(const std::string& key, const std::string& name, const AxisHint& hint);
  bool empty() const { return exported_.empty(); }

  /// `dim` when each freed dim has its exported size.
  Dim as_exported(const Dim& dim) const { return substitute(dim, exported_); }
  bool varies(const Dim& dim) const { return as_exported(dim) != dim; }

  /// `target` with the freed dims put back, for a reshape of `from`. Throws `Error` as `restore`.
  Shape retarget(const Shape& from, Shape target);

  /// Puts the dims back into the target of a Reshape, the sizes of a Resize, or a constant that
  /// stands for a batch of one. Throws `Error` where that could be done in several ways.
  void restore(ir::Builder& builder, const NodeDefinition& node, const Attributes& attributes,
               Values& inputs);

  /// Throws `Error`, naming the node, if `module` may still rely on an exported size.
  std::vector<FreedAxis> finish(const ir::Module& module) const;

 private:
  class Retargeting;

  /// The axes that the latest reshape has merged into one, in their order.
  struct Merger {
    Shape parts;
    bool is_disputed = false;  ///< An earlier one had others.
  };

  struct InputAxis {
    Dim symbol;
    std::string key, name;
    AxisHint hint;
  };

  /// "cannot make 'x:0' dynamic", for a freed dim in `dim`.
  std::string refusal(const Dim& dim) const;
  /// `shape` with the axes that were merged into each of its sizes.
  Shape taken_apart(std::span<const Dim> shape);
  void remember(Shape parts);
  void note_flattening(const Shape& from, const Attributes& attributes);
  void repeat(ir::Builder& builder, ir::Var& operand, size_t axis, const Dim& size) const;
  void repeat_constants(ir::Builder& builder, const NodeDefinition& node,
                        const Attributes& attributes, Values& inputs) const;
  Shape resized(const Shape& from, Shape sizes, const Attributes& attributes) const;
  Shape axes_like(const InputAxis& axis) const;
  void check_pinned(const ir::Function& main) const;

  std::vector<InputAxis> axes_;
  shape::Substitution exported_;
  std::unordered_map<Dim, Merger> merged_;  ///< By the size that results.
  std::vector<Trace> guesses_;              ///< Only a proof makes up for these.
  std::string origin_;                      ///< Of the node that is being restored.
};

}  // namespace supple::importer
