// Stands in for ONNX Runtime's library. That has one entry point, which gives a table of functions.
// A program gets a copy of the real table, in which those that make a session are replaced.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

#include "plugin/forwarding/real.h"
#include "plugin/forwarding/sessions.h"
#include "supple/export.h"

namespace supple::plugin {
namespace {

std::atomic<const OrtApiBase*> forwarded = nullptr;
std::atomic<bool> was_called = false;

/// Later releases have longer tables, and none says how long.
struct Table {
  OrtApi known;
  std::array<void*, 2048> later;
};

Table table_with_provider(const OrtApi& real) {
  Table table = {};
  std::memcpy(&table, &real, std::min(sizeof table, bytes_from(&real)));
  table.known.CreateSession = [](auto env, auto path, auto options, auto out) noexcept {
    return create_session(
        env, options, [&](auto* own) { return Ort::GetApi().CreateSession(env, path, own, out); });
  };
  table.known.CreateSessionFromArray = [](auto env, auto data, auto size, auto options,
                                          auto out) noexcept {
    return create_session(env, options, [&](auto* own) {
      return Ort::GetApi().CreateSessionFromArray(env, data, size, own, out);
    });
  };
  table.known.CreateSessionWithPrepackedWeightsContainer = [](auto env, auto path, auto options,
                                                              auto weights, auto out) noexcept {
    return create_session(env, options, [&](auto* own) {
      return Ort::GetApi().CreateSessionWithPrepackedWeightsContainer(env, path, own, weights, out);
    });
  };
  table.known.CreateSessionFromArrayWithPrepackedWeightsContainer =
      [](auto env, auto data, auto size, auto options, auto weights, auto out) noexcept {
        return create_session(env, options, [&](auto* own) {
          return Ort::GetApi().CreateSessionFromArrayWithPrepackedWeightsContainer(
              env, data, size, own, weights, out);
        });
      };
  return table;
}

/// ONNX Runtime has one table for all the versions that it serves.
const OrtApi* get_api(uint32_t version) noexcept {
  const OrtApi* real = forwarded.load()->GetApi(version);
  if (real == nullptr) return nullptr;
  static const Table table = [&] {
    Ort::InitApi(real);
    return table_with_provider(*real);
  }();
  return &table.known;
}

const OrtApiBase* base_for(const void* caller) {
  static const OrtApiBase own = {get_api,
                                 []() noexcept { return forwarded.load()->GetVersionString(); }};
  static std::once_flag explained;
  was_called = true;
  // A program may ask anew for every call that it makes.
  thread_local const void* last_caller = nullptr;
  thread_local const OrtApiBase* real = nullptr;
  if (std::exchange(last_caller, caller) != caller) real = find_real(caller);
  // Callers use the result unchecked, so they would crash.
  if (real == nullptr) std::_Exit(EXIT_FAILURE);
  if (api_version(*real) < kApiVersion) {
    std::call_once(explained, [&] { say("sessions run without Supple: " + too_old(*real)); });
    return real;
  }
  const OrtApiBase* first = nullptr;
  if (forwarded.compare_exchange_strong(first, real) || first == real) return &own;
  std::call_once(explained, [] {
    say("the process has a second ONNX Runtime, whose sessions run without Supple");
  });
  return real;
}

/// Preloading does not reach a program that looks up the entry point itself, or Python's module.
[[gnu::destructor]] void report_bypass() {
  if (was_called) return;
  for (const std::string& path : loaded_libraries()) {
    if (path == own_path() || path.find("onnxruntime", path.rfind('/') + 1) == std::string::npos)
      continue;
    return say("the program used " + path + " directly, so it ran without Supple");
  }
}

}  // namespace
}  // namespace supple::plugin

extern "C" SUPPLE_API const OrtApiBase* OrtGetApiBase() noexcept {
  return supple::plugin::base_for(__builtin_return_address(0));
}

/// ONNX Runtime adds its provider for the processor last in any case. Added here, it would take
/// every node before Supple is asked.
extern "C" SUPPLE_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(
    OrtSessionOptions* options, int use_arena) noexcept {
  const OrtApi& api = *supple::plugin::base_for(__builtin_return_address(0))->GetApi(1);
  return use_arena != 0 ? api.EnableCpuMemArena(options) : api.DisableCpuMemArena(options);
}
