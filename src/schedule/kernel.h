#pragma once

#include "kernel/builder.h"
#include "schedule/elements.h"
#include "schedule/schedule.h"

namespace supple::schedule {

/// Memory that takes the elements of a stage's value: a kernel's result, or scratch.
struct Sink {
  kernel::Buffer buffer;
  std::function<Dim(const Shape& index)> address;

  void store(kernel::Builder& builder, const Shape& index, const Expr& element) const {
    ops::store_element(builder, buffer, address(index), element);
  }
};

/// Part of a batch of images [images, rows, ...]: some whole images, or some rows of one.
struct Band {
  Dim first_image, images;
  Dim first_row, rows;
};

/// A kernel function that is being scheduled. A schedule computes each element of `value` and
/// stores it in `sink`. That is the function's result, or the operand of a last `insert` or
/// `transpose` that only changes where each element goes.
struct Kernel {
  Kernel(const ir::Function& function, const Options& options, kernel::Builder& builder,
         std::optional<Band> band = {});

  const Shape& shape() const { return value->tensor().shape; }
  void store(const Shape& index, const Expr& element) const { sink.store(builder, index, element); }

  /// The anchors of the stages of these `kinds`, in order.
  std::vector<ir::Var> anchors(std::initializer_list<StageKind> kinds) const;
  /// Whether `var` is the anchor of a stage of rows.
  bool reduces_rows(const ir::Var& var) const;

  /// The setting of `knob` that the tuning record has for this kernel at the size of this run.
  Dim tuned(Knob knob, const Dim& untuned) const;

  const ir::Function& function;
  const ir::Stage& stage;  ///< The last, which gives the value.
  const Options& options;
  kernel::Builder& builder;
  Elements elements;
  ir::Var value;
  Sink sink;
  std::optional<Band> band;  ///< The only part of `value` to compute, in a link of a chain.
};

/// Whether each stage of a kernel function stores a value of its own, for the next one to read.
bool is_chain(const ir::Function& function);

/// Names `value`, which the caller knows to be a size of at least `least`.
Dim let_size(kernel::Builder& builder, std::string name, const Dim& value, int64_t least = 0);

}  // namespace supple::schedule
