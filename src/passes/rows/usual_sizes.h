#pragma once

#include <optional>

#include "ir/ir.h"
#include "passes/hints/input_dims.h"

namespace supple::passes {

inline constexpr const char* kUsualFunction = "usual_sizes";

/// `module`, simplified, with `sizes` for the symbols of its inputs' `dims`. Its `main` then takes
/// those sizes for granted, so it is only for passes.
ir::Module with_input_sizes(const ir::Module& module, const InputDims& dims,
                            const shape::Substitution& sizes);

/// The case in which no input of a model is empty, or broadcast against another.
///
/// An export rarely says that a mask has the shape of the tokens. Its sizes are then formulas such
/// as `broadcast(length, min(length, 512))`, in which tokens cannot be followed. In the usual case
/// they are plain again.
class UsualSizes {
 public:
  explicit UsualSizes(const ir::Module& module);

  /// Whether some sizes are then equal, or bounded.
  bool says_more() const { return says_more_; }
  /// The module for that case alone. Its `main` has dims, so it is only for passes.
  ir::Module narrowed() const;
  /// The module whose `main` calls that of `narrowed` in that case, and otherwise
  /// `kGeneralFunction`.
  ir::Module with(const ir::Module& narrowed) const;

 private:
  void note(const Dim& dim, bool is_broadcast);
  Dim root(Dim symbol) const;

  const ir::Module& module_;
  std::vector<ir::Var> matches_;  ///< Of each input, or null.
  shape::Substitution equals_;    ///< For each size of an input, itself or one that it equals.
  std::unordered_map<Dim, int64_t> limits_;
  Shape roots_;
  bool says_more_ = false;
};

}  // namespace supple::passes
