#include "vm/host/carried_state.h"

#include <algorithm>
#include <utility>

#include "format/shapes.h"
#include "supple/error.h"
#include "supple/executable.h"
#include "vm/host/boundary.h"

namespace supple::vm {
namespace {

using Kind = ValueType::Kind;

/// Whether some value has both types. Each run checks the value itself.
bool may_fit(const ValueType& first, const ValueType& second) {
  if (first.kind == Kind::Optional) return may_fit(first.elements[0], second);
  if (second.kind == Kind::Optional) return may_fit(first, second.elements[0]);
  if (first.kind != second.kind || first.name != second.name) return false;
  if (first.kind != Kind::Tensor)
    return std::ranges::equal(first.elements, second.elements, may_fit);
  if (first.dtype != second.dtype) return false;
  return !first.shape || !second.shape ||
         std::ranges::equal(*first.shape, *second.shape, [](const Axis& a, const Axis& b) {
           return a.size < 0 || b.size < 0 || a.size == b.size;
         });
}

/// The memory of `tensor`, taken to have `length` positions along `axis`.
Tensor resized(const Tensor& tensor, int64_t axis, int64_t length) {
  std::vector<int64_t> shape = tensor.shape();
  shape[axis] = length;
  if (const std::optional<int> device = tensor.device())
    return {tensor.dtype(), std::move(shape), tensor.memory(), *device};
  return {tensor.dtype(), std::move(shape), tensor.memory()};
}

Tensor prefix_of_strings(const Tensor& whole, int64_t axis, int64_t length) {
  std::vector<int64_t> shape = whole.shape();
  const int64_t step = byte_size(DType::U8, std::span(shape).subspan(axis + 1));
  std::vector<std::string_view> kept;
  for (int64_t i = 0; i < whole.size(); ++i) {
    if (i / step % shape[axis] < length) kept.push_back(whole.string(i));
  }
  shape[axis] = length;
  return Tensor::of_strings(std::move(shape), kept);
}

/// A copy of the first `length` positions along `axis`.
Tensor prefix(const Tensor& whole, int64_t axis, int64_t length) {
  if (whole.dtype() == DType::String) return prefix_of_strings(whole, axis, length);
  Tensor part = Tensor::empty(whole.dtype(), resized(whole, axis, length).shape());
  if (part.bytes() == 0) return part;
  const int64_t step = byte_size(whole.dtype(), std::span(whole.shape()).subspan(axis + 1));
  for (int64_t line = 0; line * length * step < part.bytes(); ++line) {
    std::copy_n(whole.data<std::byte>() + line * whole.shape()[axis] * step, length * step,
                part.data<std::byte>() + line * length * step);
  }
  return part;
}

}  // namespace

CarriedState::CarriedState(const Program& program,
                           const std::map<std::string, std::string>& bindings, bool grows_in_place)
    : program_(program),
      sources_(program.signature.inputs.size()),
      kept_(program.signature.outputs.size()),
      is_bound_(!bindings.empty()),
      grows_in_place_(grows_in_place) {
  const Signature& signature = program.signature;
  for (const auto& [input_name, output_name] : bindings) {
    const size_t input = input_number(signature, input_name);
    const size_t output = output_number(signature, output_name);
    const ValueType& taken = signature.inputs[input].type;
    const ValueType& given = signature.outputs[output].type;
    if (!may_fit(taken, given)) {
      throw Error(str("output '", output_name, "' cannot be the state of input '", input_name,
                      "': it is ", to_string(given), ", and the input is ", to_string(taken)));
    }
    sources_[input] = output;
    kept_[output] = true;
  }
}

bool CarriedState::grows(const Cache& cache) const {
  const std::optional<size_t> output = cache.output;
  return grows_in_place_ && sources_[cache.input] == output &&
         std::ranges::count(sources_, output) == 1;
}

const CarriedState::Entry* CarriedState::entry(size_t input) const {
  return entries_ && sources_[input] ? &(*entries_)[*sources_[input]] : nullptr;
}

const Value* CarriedState::find(size_t input) const {
  const Entry* found = entry(input);
  return found != nullptr ? &found->value : nullptr;
}

Value CarriedState::dense(size_t input) const {
  const Entry* found = entry(input);
  if (found == nullptr) return {};
  if (found->cache == nullptr) return copy_to_host(found->value);
  const Tensor& cache = found->value.tensor();
  const int64_t axis = found->cache->axis;
  return prefix(resized(cache, axis, found->layout.room).to_host(), axis, cache.shape()[axis]);
}

int64_t CarriedState::bytes(bool on_device) const {
  int64_t total = 0;
  if (!entries_) return total;
  for (const auto& [value, cache, layout] : *entries_) {
    for_each_tensor(value, [&](const Tensor& tensor) {
      if (tensor.device().has_value() != on_device) return;
      total +=
          cache != nullptr ? resized(tensor, cache->axis, layout.room).bytes() : tensor.bytes();
    });
  }
  return total;
}

std::vector<CacheUse> CarriedState::cache_uses(const std::map<std::string, Value>& inputs) {
  std::vector<CacheUse> uses;
  for (const Cache& cache : program_.caches) {
    CacheUse& use = uses.emplace_back(CacheUse{.stays = grows(cache), .undo = &undo_});
    const Entry* past = entry(cache.input);
    use.is_state = past != nullptr && past->cache != nullptr &&
                   !inputs.contains(program_.signature.inputs[cache.input].name);
    if (use.is_state) use.layout = past->layout;
  }
  return uses;
}

void CarriedState::advance(std::span<Value> outputs, std::span<const CacheUse> caches) {
  if (!is_bound_) return;
  auto next = std::make_unique<std::vector<Entry>>(outputs.size());
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (kept_[output]) std::swap((*next)[output].value, outputs[output]);
  }
  for (size_t number = 0; number < caches.size(); ++number) {
    if (!caches[number].stays) continue;
    Entry& present = (*next)[program_.caches[number].output];
    present.cache = &program_.caches[number];
    present.layout = caches[number].layout;
  }
  undo_.commit();
  entries_ = std::move(next);
}

CarriedState::Entry CarriedState::truncated(size_t input, int64_t length, int64_t axis) const {
  const auto refuse = [&](const auto&... parts) {
    throw Error(str("the state of input '", program_.signature.inputs[input].name,
                    "' cannot be cut back: ", parts...));
  };
  const Entry* old = entry(input);
  if (old == nullptr) refuse("no run has left one");
  if (old->value.kind() != Value::Kind::Tensor) refuse("it is not a tensor");
  const Tensor& whole = old->value.tensor();
  const int64_t rank = std::ssize(whole.shape());
  const int64_t counted = axis < 0 ? axis + rank : axis;
  if (counted < 0 || counted >= rank || length < 0 || length > whole.shape()[counted]) {
    refuse("it is ", describe(whole.dtype(), whole.shape()), ", which has no first ", length,
           " positions along axis ", axis);
  }
  if (old->cache == nullptr || old->cache->axis != counted)
    return {prefix(dense(input).tensor(), counted, length)};
  return {resized(whole, counted, length), old->cache, old->layout};
}

void CarriedState::reset() {
  undo_.commit();
  entries_.reset();
}

void CarriedState::truncate(int64_t length, int64_t axis, const std::vector<std::string>& inputs) {
  if (!is_bound_) throw Error("this VM was made without state");
  recover();
  std::vector<size_t> chosen;
  for (const std::string& name : inputs) {
    chosen.push_back(input_number(program_.signature, name));
    if (!sources_[chosen.back()]) throw Error(str("input '", name, "' is not bound to an output"));
  }
  for (size_t input = 0; inputs.empty() && input < sources_.size(); ++input) {
    if (sources_[input]) chosen.push_back(input);
  }
  auto next = std::make_unique<std::vector<Entry>>(entries_ ? *entries_ : std::vector<Entry>{});
  for (const size_t input : chosen) {
    Entry shorter = truncated(input, length, axis);
    (*next)[sources_[input].value_or(0)] = std::move(shorter);
  }
  entries_ = std::move(next);
}

}  // namespace supple::vm
