#include "format/processor.h"

#include <sys/auxv.h>

#include <algorithm>
#include "supple/error.h"

// Each gives a feature's name and whether it is present. The built-in takes only literals, and
// each architecture's test exists only there.
#ifdef __x86_64__
#define SUPPLE_X86(name) name, __builtin_cpu_supports(name) != 0
#define SUPPLE_ARM(name, bit) name, false
#else
#define SUPPLE_X86(name) name, false
#define SUPPLE_ARM(name, bit) name, (getauxval(AT_HWCAP) & (bit)) != 0
#endif

namespace supple::vm {

std::vector<ProcessorFeature> processor_features() {
  return {
      {SUPPLE_X86("sse4.2"), 2},
      {SUPPLE_X86("popcnt"), 2},
      {SUPPLE_X86("avx"), 3},
      {SUPPLE_X86("avx2"), 3},
      {SUPPLE_X86("fma"), 3},
      {SUPPLE_X86("f16c"), 3},
      {SUPPLE_X86("bmi"), 3},
      {SUPPLE_X86("bmi2"), 3},
      {SUPPLE_X86("avx512f"), 4},
      {SUPPLE_X86("avx512vl"), 4},
      {SUPPLE_X86("avx512bw"), 4},
      {SUPPLE_X86("avx512dq"), 4},
      {SUPPLE_X86("avx512vnni"), 0, "avx512bw"},
      {SUPPLE_X86("avxvnni"), 0, "avx2"},
      {SUPPLE_X86("avx512bf16"), 0, "avx512bw"},
      {SUPPLE_ARM("neon", HWCAP_ASIMD)},
      {SUPPLE_ARM("dotprod", HWCAP_ASIMDDP), 0, "neon"},
      // No target asks for the rest. They let this VM run the code of a later compiler that does.
      {SUPPLE_X86("cmov")},
      {SUPPLE_X86("mmx")},
      {SUPPLE_X86("sse")},
      {SUPPLE_X86("sse2")},
      {SUPPLE_X86("sse3")},
      {SUPPLE_X86("ssse3")},
      {SUPPLE_X86("sse4.1")},
      {SUPPLE_X86("lzcnt")},
      {SUPPLE_X86("movbe")},
      {SUPPLE_X86("xsave")},
      {SUPPLE_X86("avx512cd")},
      {SUPPLE_X86("avx512vbmi")},

      {SUPPLE_X86("avx512fp16")},
      {SUPPLE_ARM("fp-armv8", HWCAP_FP)},
      {SUPPLE_ARM("fullfp16", HWCAP_ASIMDHP)},
  };
}

std::optional<ProcessorFeature> find_feature(std::string_view name) {
  for (const ProcessorFeature& feature : processor_features()) {
    if (feature.name == name) return feature;
  }
  return std::nullopt;
}

std::string level_name(std::string_view arch, std::span<const std::string> features) {
  int level = std::ssize(kX86Levels);
  std::string suffixes;
  for (const ProcessorFeature& feature : processor_features()) {
    const bool is_used = std::ranges::count(features, feature.name) > 0;
    if (!is_used && feature.level > 0) level = std::min(level, feature.level - 1);
    if (is_used && !feature.extends.empty()) suffixes += str(",", feature.name);
  }
  return str("cpu:", arch == kX86Arch ? kX86Levels[level - 1] : arch, suffixes);
}

std::string missing_features(std::span<const std::string> features) {
  std::string missing;
  for (const std::string& name : features) {
    const std::optional<ProcessorFeature> feature = find_feature(name);
    if (!feature || !feature->is_present) missing += (missing.empty() ? "" : ", ") + name;
  }
  return missing;
}

void require_processor(std::string_view arch, std::span<const std::string> features) {
  if (arch != kHostArch) {
    throw Error(str("the executable is for ", arch, ", and this processor is ", kHostArch));
  }
  if (const std::string missing = missing_features(features); !missing.empty()) {
    throw Error("the executable needs features that this processor lacks: " + missing);
  }
}

}  // namespace supple::vm
