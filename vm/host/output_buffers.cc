#include "vm/host/output_buffers.h"

#include <algorithm>

#include "supple/error.h"
#include "supple/executable.h"
#include "vm/host/boundary.h"

namespace supple::vm {
namespace {

bool overlap(const Tensor& first, const Tensor& second) {
  const auto a = reinterpret_cast<intptr_t>(first.data());
  const auto b = reinterpret_cast<intptr_t>(second.data());
  return std::max(a, b) < std::min(a + first.bytes(), b + second.bytes());
}

void check_buffer(const Port& port, const Tensor& buffer) {
  const auto refuse = [&](const auto&... parts) {
    fail_at(str("output '", port.name, "'"), str(parts...));
  };
  if (port.type.kind != ValueType::Kind::Tensor) {
    refuse("only a tensor can have a buffer, and this is ", to_string(port.type));
  }
  if (buffer.dtype() != port.type.dtype) {
    refuse("expected a buffer of ", port.type.dtype, ", got one of ", buffer.dtype());
  }
  if (buffer.data() == nullptr && buffer.bytes() > 0) refuse("its buffer has no data");
  if (reinterpret_cast<uintptr_t>(buffer.data()) % size_of(buffer.dtype()) != 0) {
    refuse("its buffer is not aligned to its elements");
  }
}

/// If `output` is a cache, tells its use of `buffer`, and gives its past if that starts there.
const Tensor* give_to_cache(const Program& program, size_t output, const Tensor& buffer,
                            const std::map<std::string, Value>& inputs,
                            std::span<CacheUse> caches) {
  const auto cache =
      std::ranges::find(program.caches, static_cast<int32_t>(output), &Cache::output);
  if (cache == program.caches.end() || buffer.device()) return nullptr;
  CacheUse& use = caches[cache - program.caches.begin()];
  use.buffer = {buffer.data<std::byte>(), static_cast<size_t>(buffer.bytes())};
  const auto past = inputs.find(program.signature.inputs[cache->input].name);
  if (past == inputs.end() || past->second.kind() != Value::Kind::Tensor) return nullptr;
  const Tensor& given = past->second.tensor();
  use.shares_buffer = given.data() == buffer.data() && given.bytes() <= buffer.bytes();
  return use.shares_buffer ? &given : nullptr;
}

}  // namespace

std::vector<const Tensor*> match_buffers(const Program& program,
                                         const std::map<std::string, Tensor>& buffers,
                                         const std::map<std::string, Value>& inputs,
                                         const CarriedState& state, std::span<CacheUse> caches) {
  const Signature& signature = program.signature;
  std::vector<const Tensor*> matched(buffers.empty() ? 0 : signature.outputs.size());
  for (const auto& [name, buffer] : buffers) {
    const size_t output = output_number(signature, name);
    const Port& port = signature.outputs[output];
    check_buffer(port, buffer);
    if (state.keeps(output)) {
      throw Error(str("output '", name, "': it stays in the VM as state, so it takes no buffer"));
    }
    matched[output] = &buffer;
    const Tensor* past = give_to_cache(program, output, buffer, inputs, caches);

    const auto keep_apart = [&](const Tensor& other, const char* what, const std::string& whose) {
      if (&other == matched[output] || &other == past || !overlap(other, *matched[output])) return;
      throw Error(str("output '", port.name, "': its buffer overlaps ", what, " '", whose, "'"));
    };
    for (const auto& other : buffers) keep_apart(other.second, "that of", other.first);
    for (const auto& input : inputs) {
      for_each_tensor(input.second,
                      [&](const Tensor& tensor) { keep_apart(tensor, "input", input.first); });
    }
  }
  return matched;
}

}  // namespace supple::vm
