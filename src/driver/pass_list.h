#pragma once

#include <functional>
#include <string>
#include <vector>

#include "driver/pipeline.h"
#include "driver/report/report.h"

/// The passes of a compilation, as values and in order.
namespace supple::driver {

/// How far a module has been lowered.
enum class Form : uint8_t {
  Graph,     ///< As a front end makes it. Only such a module can start a compilation.
  Prepared,  ///< It suits one target or one set of options.
  InPlace,   ///< Its operators write into their operands, so none may be merged or moved.
  Fused,
  Placed,
  Checked,
  Allocated,
  Planned,
  Sized,
  Complete,
};

struct Pass {
  std::string name;
  std::function<ir::Module(const ir::Module&, report::Findings&)> run;
  Form earliest = Form::Graph, latest = Form::Prepared;  ///< The forms that it takes.
  Form gives = Form::Graph;                              ///< The result has at least this form.
  /// Other graph passes start from a module without dead code, so no pass has to remove what it
  /// leaves unused. Lowering leaves nothing unused.
  bool sees_dead_code = false;
  const InsertedPass* inserted = nullptr;  ///< If it is one of the user's.
};

using Passes = std::vector<Pass>;

/// Both refer to their arguments. The first throws `Error` if one of the user's passes has no
/// place.
Passes optimizing_passes(const Settings& settings, const target::Target& target);
Passes lowering_passes(const Settings& settings, const target::Target& target);

}  // namespace supple::driver
