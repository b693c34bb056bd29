#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

/// A stand-in for NVIDIA's driver, which runs PTX on the CPU. It shares no code with the compiler
/// or the VM, since it is their referee.
namespace stand_in {

/// The driver's error codes that the stand-in gives.
enum Status : int {  // NOLINT(performance-enum-size): the driver's own type
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kUnsupportedPtxVersion = 222,
  kInvalidHandle = 400,
  kNotFound = 500,
  kIllegalAddress = 700,
  kMisalignedAddress = 716,
  kLaunchFailed = 719,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
};

struct Fault : std::runtime_error {
  Fault(Status code, const std::string& message) : runtime_error(message), status(code) {}
  Status status;
};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fault(Status status, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Fault(status, message.str());
}

constexpr int kLanes = 32;
/// A bit for each lane of a warp.
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

struct Warp;
/// What an instruction does for some lanes of a warp.
using Action = std::function<void(Warp&, Mask)>;

/// Where the lanes of a register lie in a warp's file, in bytes. A register has cells of 32 or of
/// 64 bits, and a constant has both. The bits of a cell beyond its register's mean nothing.
struct Operand {
  int32_t narrow = -1;
  int32_t wide = -1;
};

struct Instruction {
  enum class Flow : uint8_t {
    Plain,
    Collective,  ///< Waits for the lanes of `members`, or for all if that is absent.
    Barrier,
    Branch,
    Exit,
  };

  Action action;
  Flow flow = Flow::Plain;
  Operand guard, members;
  bool guard_is_negated = false;
  size_t target = 0;
  std::string_view text;
};

struct Entry {
  std::string name;
  std::vector<Instruction> code;
  std::vector<size_t> parameter_bytes;
  int32_t register_bytes = 0;
  std::map<uint64_t, Operand> constants;
  std::map<std::string, Operand> specials;  ///< Such as %tid.x, and the start of dynamic memory.
  uint64_t shared_bytes = 0, local_bytes = 0;
  uint64_t most_threads = 1024, required_threads = 0;
  uint64_t most_dynamic_bytes = 0;  ///< The attribute; 0 until it is set.
};

/// The name among an entry's `specials` of the address of dynamic shared memory.
constexpr const char* kDynamicShared = "dynamic shared memory";

class Memory;

struct Module {
  std::string text;
  int version = 0;  ///< 78 for 7.8.
  int target = 0;   ///< 80 for sm_80.
  std::map<std::string, Entry> entries;
  std::vector<uint64_t> variables;  ///< Its allocations in global memory.
};

/// Decodes `module.text`. Anything that the stand-in does not know is a fault.
void parse(Module& module, Memory& memory);

}  // namespace stand_in
