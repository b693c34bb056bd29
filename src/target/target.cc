#include "target/target.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "format/processor.h"
#include "supple/error.h"

namespace supple::target {
namespace {

using vm::ProcessorFeature;

using vm::kX86Levels;

constexpr std::string_view kAnyX86 = "cpu:x86-64-any";
constexpr int kMaxLanes = 32;

template <typename Predicate>
Target x86(const Predicate& available) {
  Target target;
  for (const ProcessorFeature& feature : vm::processor_features()) {
    if (feature.level > 0 && available(feature)) target.features.emplace_back(feature.name);
  }
  if (target.has("avx")) target.vector_bytes = 32;
  target.keeps_float16 = target.has("f16c");
  if (target.has("avx512f")) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
    target.l2_bytes = 1 << 20;
  }
  return target;
}

Target aarch64() {
  return {
      .arch = Arch::AArch64, .features = {"neon"}, .vector_registers = 32, .keeps_float16 = true};
}

[[noreturn]] void reject(std::string_view text) {
  std::string suffixes;
  for (const ProcessorFeature& feature : vm::processor_features()) {
    if (!feature.extends.empty()) suffixes += str(suffixes.empty() ? "," : " or ,", feature.name);
  }
  throw Error(str("unknown target '", text,
                  "': expected cpu, cpu:x86-64, cpu:x86-64-v2, cpu:x86-64-v3, cpu:x86-64-v4 or "
                  "cpu:aarch64, optionally followed by ",
                  suffixes, ", and by ,lanes=N with N a power of two from 2 to ", kMaxLanes,
                  "; or cuda or cuda:sm_NN, alone or after one of those and a +; or ", kAnyX86,
                  " alone"));
}

Target level_named(std::string_view name, std::string_view text) {
  if (name == "cpu") return host();
  if (name == "cpu:aarch64") return aarch64();
  if (!name.starts_with("cpu:")) reject(text);
  const auto* found = std::ranges::find(kX86Levels, name.substr(name.find(':') + 1));
  if (found == kX86Levels.end()) reject(text);
  const auto level = found - kX86Levels.begin() + 1;
  return x86([&](const ProcessorFeature& feature) { return feature.level <= level; });
}

void apply_suffix(Target& target, std::string_view suffix, std::string_view text) {
  if (const auto feature = vm::find_feature(suffix); feature && !feature->extends.empty()) {
    const std::string_view needs = feature->extends;
    if (!target.has(needs)) {
      throw Error(str("target '", text, "': ", suffix, " needs a level with ", needs));
    }
    if (!target.has(suffix)) target.features.emplace_back(suffix);
    return;
  }
  constexpr std::string_view kLanes = "lanes=";
  if (!suffix.starts_with(kLanes)) reject(text);
  const std::string_view digits = suffix.substr(kLanes.size());
  unsigned lanes = 0;
  const char* end = std::from_chars(digits.begin(), digits.end(), lanes).ptr;
  if (end != digits.end() || lanes < 2 || lanes > kMaxLanes || !std::has_single_bit(lanes)) {
    reject(text);
  }
  target.vector_bytes = static_cast<int>(lanes * sizeof(float));
  if (lanes >= 16) target.vector_registers = 32;
}

Target cpu_named(std::string_view name, std::string_view text) {
  size_t end = name.find(',');
  Target target = level_named(name.substr(0, end), text);
  while (end != std::string_view::npos) {
    const size_t begin = end + 1;
    end = name.find(',', begin);
    apply_suffix(target, name.substr(begin, end - begin), text);
  }
  return target;
}

Gpu gpu_named(std::string_view name, std::string_view text) {
  constexpr std::string_view kPrefix = "cuda:sm_";
  constexpr int kJetsonOrin = 87;
  Gpu gpu;
  if (name == "cuda") return gpu;
  if (!name.starts_with(kPrefix)) reject(text);
  const auto [end, error] = std::from_chars(name.begin() + kPrefix.size(), name.end(), gpu.sm);
  if (end != name.end() || error != std::errc()) reject(text);
  if (gpu.sm < 80) throw Error(str("target '", text, "': Supple needs sm_80 or a newer GPU"));
  if (gpu.sm == kJetsonOrin) gpu.processors = 16;
  if (gpu.sm >= 90) gpu.processors = 132;
  return gpu;
}

}  // namespace

bool Target::has(std::string_view feature) const {
  return std::ranges::find(features, feature) != features.end();
}

std::string_view Target::arch_name() const {
  return arch == Arch::X86_64 ? vm::kX86Arch : vm::kArmArch;
}

std::string to_string(const Target& target) {
  std::string text(target.arch_name());
  for (const std::string& feature : target.features) text += " +" + feature;
  text +=
      str(" vectors=", target.vector_registers, "x", target.vector_bytes, " l1=", target.l1_bytes,
          " l2=", target.l2_bytes, target.keeps_float16 ? " float16" : "");
  if (target.gpu) text += str(" sm_", target.gpu->sm, target.gpu->tf32 ? " tf32" : "");
  return text;
}

Target host() {
#ifdef __x86_64__
  Target target = x86([](const ProcessorFeature& feature) { return feature.is_present; });
  for (const ProcessorFeature& feature : vm::processor_features()) {
    if (feature.is_present && target.has(feature.extends))
      target.features.emplace_back(feature.name);
  }
#else
  // Arm's dot product has not run on real hardware, so it must be asked for.
  Target target = aarch64();
#endif
  // Some systems do not say, and keep the defaults.
  if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
  return target;
}

Target parse(std::string_view text) {
  const size_t plus = text.find('+');
  const bool has_both = plus != std::string_view::npos;
  if (!has_both && !text.starts_with("cuda")) return cpu_named(text, text);
  Target target = has_both ? cpu_named(text.substr(0, plus), text) : host();
  target.gpu = gpu_named(has_both ? text.substr(plus + 1) : text, text);
  return target;
}

std::vector<Target> levels_of(std::string_view text) {
  if (text != kAnyX86) return {parse(text)};
  // x86-64-v2 has no wider vectors than the baseline, so it would gain too little for its room.
  std::vector<Target> levels;
  for (const char* name :
       {"cpu:x86-64-v4,avx512vnni,avx512bf16", "cpu:x86-64-v4,avx512vnni", "cpu:x86-64-v4",
        "cpu:x86-64-v3,avxvnni", "cpu:x86-64-v3", "cpu:x86-64"}) {
    // The baseline is slow to widen float16, but would otherwise need a copy of its own.
    levels.emplace_back(parse(name)).keeps_float16 = true;
  }
  return levels;
}

}  // namespace supple::target
