#include "schedule/kernel.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <ranges>

#include "schedule/work.h"

namespace supple::schedule {
namespace {

const ir::Stage& last_stage(const ir::Function& function) {
  CHECK(!function.stages.empty()) << "the kernel " << function.name << " has no plan";
  return function.stages.back();
}

}  // namespace

Kernel::Kernel(const ir::Function& function, const Options& options, kernel::Builder& builder,
               std::optional<Band> band)
    : function(function),
      stage(last_stage(function)),
      options(options),
      builder(builder),
      elements(function),
      value(function.body.result),
      band(std::move(band)) {
  const ir::TensorType result = value->tensor();
  const auto insert = ops::kInsert.match(value);
  auto moved = ops::kTranspose.match(value);
  // A band is part of a channels-last image, so a link that stores one channels-first has
  // that image as its anchor.
  const bool is_banded = moved && this->band && stage.anchor != value;
  if (moved && !is_banded && !ops::keeps_last_axis(moved->permutation)) moved.reset();
  if (insert || moved) value = operand(value, insert ? 1 : 0);
  const auto address = [=](const Shape& index) {
    Shape place = index;
    for (size_t i = 0; i < place.size(); ++i) {
      if (insert) place[i] = index[i] + insert->starts[i];
      if (moved) place[i] = index[moved->permutation[i]];
    }
    return ops::flatten(place, result.shape);
  };
  sink = {kernel::make_buffer("out", result.dtype), address};
}

std::vector<ir::Var> Kernel::anchors(std::initializer_list<StageKind> kinds) const {
  std::vector<ir::Var> found;
  for (const ir::Stage& one : function.stages) {
    if (std::ranges::count(kinds, one.kind) > 0) found.push_back(one.anchor);
  }
  return found;
}

bool Kernel::reduces_rows(const ir::Var& var) const {
  return std::ranges::count(anchors({StageKind::Rows}), var) > 0;
}

Dim Kernel::tuned(Knob knob, const Dim& untuned) const {
  if (options.tuning.empty()) return untuned;
  const Work work = work_of(function);
  const auto ranges = options.tuning.find(work.workload);
  if (ranges == options.tuning.end()) return untuned;
  Dim setting = untuned;
  for (const TunedRange& range : ranges->second | std::views::reverse) {
    const Dim own = range.settings.contains(knob) ? range.settings.at(knob) : untuned;
    setting = range.max_rows ? select(le(work.rows, *range.max_rows), own, setting) : own;
  }
  return setting;
}

bool is_chain(const ir::Function& function) {
  const auto is_link = [](const ir::Stage& stage) { return stage.kind != StageKind::Rows; };
  return function.stages.size() > 1 && std::ranges::all_of(function.stages, is_link);
}

Dim let_size(kernel::Builder& builder, std::string name, const Dim& value, int64_t least) {
  const int64_t most = std::clamp(value.range().max, least, shape::kMaxExtent);
  return builder.let(std::move(name), kernel::index(value), {least, most});
}

}  // namespace supple::schedule
