// Checks the options, and puts them in the pipeline's terms.

#include "driver/pipeline.h"
#include "driver/tuning_record.h"

namespace supple::driver {
namespace {

std::optional<DType> weight_type(const std::string& name, const target::Target& target) {
  if (name.empty()) return std::nullopt;
  if (name != "float16" && name != "int8" && name != "int4") {
    throw Error(str("unknown form of weights '", name, "': expected float16, int8 or int4"));
  }
  if (target.gpu) throw Error("the option weights is for the CPU; a GPU has the option precision");
  return dtype_named(name);
}

std::optional<bool> rounds_activations(const std::string& name, const target::Target& target) {
  if (name.empty()) return std::nullopt;
  if (name != "int8" && name != "float32")
    throw Error(str("unknown form of activations '", name, "': expected int8 or float32"));
  if (target.gpu && name == "int8")
    throw Error("int8 activations are for the CPU; a GPU has the option precision");
  return name == "int8";
}

void set_precision(target::Target& target, const std::string& name) {
  if (name == "float32") return;
  if (name != "bfloat16" && name != "tf32" && name != "float16")
    throw Error(str("unknown precision '", name, "': expected float32, bfloat16, tf32 or float16"));
  if (name == "bfloat16") {
    if (target.gpu)
      throw Error("the precision bfloat16 needs a CPU target; a GPU has tf32 and float16");
    return;
  }
  if (!target.gpu) {
    throw Error(str("the precision ", name, " needs a GPU target; the CPU has bfloat16"));
  }
  // TF32 has the digits of float16, so it serves the products that need more range.
  target.gpu->tf32 = true;
}

}  // namespace

Settings settings_for(const CompileOptions& options) {
  if (options.residue_variants.value_or(0) < 0)
    throw Error("residue_variants must not be negative");
  Settings settings{options, target::levels_of(options.target)};
  target::Target& best = settings.levels.front();
  set_precision(best, options.precision);
  if (!options.tuning.empty()) settings.tuning = read_tuning_record(options.tuning);
  settings.weights = weight_type(options.weights, best);
  settings.rounds_activations = rounds_activations(options.activations, best);
  return settings;
}

}  // namespace supple::driver
