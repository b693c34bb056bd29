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
  if (port.type.kind != ValueType::Kind::Tensor || port.type.dtype == DType::String) {
    refuse("only a tensor of numbers can have a buffer, and this is ", to_string(port.type));
  }
  if (buffer.dtype() != port.type.dtype) {
    refuse("expected a buffer of ", port.type.dtype, ", got one of ", buffer.dtype());
  }
  if (buffer.is_read_only()) refuse("its buffer is read-only");
  if (buffer.data() == nullptr && buffer.bytes() > 0) refuse("its buffer has no data");
  if (reinterpret_cast<uintptr_t>(buffer.data()) % size_of(buffer.dtype()) != 0) {
    refuse("its buffer is not aligned to its elements");
  }
}

auto cache_of(const Program& program, size_t output) {
  return std::ranges::find(program.caches, static_cast<int32_t>(output), &Cache::output);
}

}  // namespace

OutputBuffers::OutputBuffers(const Program& program, const RunOptions& request,
                             const std::map<std::string, Value>& inputs, const CarriedState& state,
                             std::span<CacheUse> caches)
    : program_(program), request_(request), inputs_(inputs), state_(state), caches_(caches) {
  const Signature& signature = program.signature;
  if (!request.buffers.empty() || request.buffer_for) matched_.resize(signature.outputs.size());
  for (const auto& [name, buffer] : request.buffers) {
    const size_t output = output_number(signature, name);
    check_buffer(signature.outputs[output], buffer);
    if (state.keeps(output)) {
      throw Error(str("output '", name, "': it stays in the VM as state, so it takes no buffer"));
    }
    if (const std::string other = overlapped(output, buffer); !other.empty())
      throw Error(str("output '", name, "': its buffer overlaps ", other));
    use(output, buffer);
  }
}

void OutputBuffers::learn_shape(size_t output, std::span<const int64_t> shape) {
  if (output >= matched_.size() || matched_[output] != nullptr || state_.keeps(output)) return;
  if (program_.signature.outputs[output].type.dtype == DType::String) return;
  std::optional<Tensor> buffer = request_.buffer_for(output, shape);
  if (!buffer) return;
  check_buffer(program_.signature.outputs[output], *buffer);
  if (overlapped(output, *buffer).empty()) use(output, provided_.emplace_front(std::move(*buffer)));
}

/// The past of `output`, if that is a cache whose past starts `buffer`.
const Tensor* OutputBuffers::past_in(size_t output, const Tensor& buffer) const {
  const auto cache = cache_of(program_, output);
  if (cache == program_.caches.end()) return nullptr;
  const auto past = inputs_.find(program_.signature.inputs[cache->input].name);
  if (past == inputs_.end() || past->second.kind() != Value::Kind::Tensor) return nullptr;
  const Tensor& given = past->second.tensor();
  return given.data() == buffer.data() && given.bytes() <= buffer.bytes() ? &given : nullptr;
}

/// In words, what `buffer` overlaps and may not; empty if there is nothing.
std::string OutputBuffers::overlapped(size_t output, const Tensor& buffer) const {
  for (const auto& [name, other] : request_.buffers) {
    if (&other != &buffer && overlap(other, buffer)) return str("that of '", name, "'");
  }
  for (const Tensor& other : provided_) {
    if (overlap(other, buffer)) return "that of another output";
  }
  const Tensor* past = past_in(output, buffer);
  for (const auto& [name, input] : inputs_) {
    bool overlaps = false;
    for_each_tensor(input, [&](const Tensor& tensor) {
      overlaps |= &tensor != past && overlap(tensor, buffer);
    });
    if (overlaps) return str("input '", name, "'");
  }
  return "";
}

void OutputBuffers::use(size_t output, const Tensor& buffer) {
  matched_[output] = &buffer;
  const auto cache = cache_of(program_, output);
  if (cache == program_.caches.end()) return;
  CacheUse& use = caches_[cache - program_.caches.begin()];
  use.buffer = {buffer.data<std::byte>(), static_cast<size_t>(buffer.bytes())};
  use.buffer_device = buffer.device();
  use.shares_buffer = past_in(output, buffer) != nullptr;
  if (use.shares_buffer) use.undo = &undo_;
}

}  // namespace supple::vm
