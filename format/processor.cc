#include "format/processor.h"

#include <sys/auxv.h>

#include <map>

#include "supple/error.h"

namespace supple::vm {
namespace {

/// Whether the processor and the kernel support each feature, by LLVM's name for it.
std::map<std::string_view, bool> host_features() {
#ifdef __x86_64__
  // The builtin takes only literals.
#define SUPPLE_FEATURE(name) {name, __builtin_cpu_supports(name) != 0}
  return {
      SUPPLE_FEATURE("cmov"),       SUPPLE_FEATURE("mmx"),        SUPPLE_FEATURE("sse"),
      SUPPLE_FEATURE("sse2"),       SUPPLE_FEATURE("sse3"),       SUPPLE_FEATURE("ssse3"),
      SUPPLE_FEATURE("sse4.1"),     SUPPLE_FEATURE("sse4.2"),     SUPPLE_FEATURE("popcnt"),
      SUPPLE_FEATURE("avx"),        SUPPLE_FEATURE("avx2"),       SUPPLE_FEATURE("fma"),
      SUPPLE_FEATURE("f16c"),       SUPPLE_FEATURE("bmi"),        SUPPLE_FEATURE("bmi2"),
      SUPPLE_FEATURE("lzcnt"),      SUPPLE_FEATURE("movbe"),      SUPPLE_FEATURE("xsave"),
      SUPPLE_FEATURE("avxvnni"),    SUPPLE_FEATURE("avx512f"),    SUPPLE_FEATURE("avx512bw"),
      SUPPLE_FEATURE("avx512cd"),   SUPPLE_FEATURE("avx512dq"),   SUPPLE_FEATURE("avx512vl"),
      SUPPLE_FEATURE("avx512vbmi"), SUPPLE_FEATURE("avx512vnni"), SUPPLE_FEATURE("avx512bf16"),
      SUPPLE_FEATURE("avx512fp16"),
  };
#undef SUPPLE_FEATURE
#else
  const auto has = [](unsigned long bit) { return (getauxval(AT_HWCAP) & bit) != 0; };
  return {
      {"fp-armv8", has(HWCAP_FP)},
      {"neon", has(HWCAP_ASIMD)},
      {"fullfp16", has(HWCAP_ASIMDHP)},
      {"dotprod", has(HWCAP_ASIMDDP)},
  };
#endif
}

}  // namespace

void require_processor(std::string_view arch, std::span<const std::string> features) {
  if (arch != kHostArch) {
    throw Error(str("the executable is for ", arch, ", and this processor is ", kHostArch));
  }
  std::map<std::string_view, bool> supported = host_features();
  std::string missing;
  for (const std::string& feature : features) {
    if (!supported[feature]) missing += (missing.empty() ? "" : ", ") + feature;
  }
  if (!missing.empty()) {
    throw Error("the executable needs features that this processor lacks: " + missing);
  }
}

}  // namespace supple::vm
