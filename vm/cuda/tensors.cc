// What the caller's tensors and values can do with a device.

#include "supple/error.h"
#include "supple/value.h"
#include "vm/cuda/loans.h"
#include "vm/host/boundary.h"

namespace supple {
namespace {

Value with_contents_on_host(const Value& value, std::vector<Value> children) {
  switch (value.kind()) {
    case Value::Kind::Tensor:
      return value.tensor().to_host();
    case Value::Kind::Sequence:
      return Value::sequence(std::move(children));
    case Value::Kind::Tuple:
      return Value::tuple(std::move(children));
    case Value::Kind::Data:
      return Value::data(value.constructor(), std::move(children));
    case Value::Kind::Map:
      return value;
    case Value::Kind::None:
      break;
  }
  return {};
}

}  // namespace

using vm::cuda::address_of;
using vm::cuda::Context;
using vm::cuda::Current;
using vm::cuda::driver;

Tensor Tensor::to_host() const {
  if (!device_) return *this;
  Tensor result = empty(dtype_, shape_);
  if (bytes_ == 0) return result;
  const Context& context = Context::of(*device_);
  const Current current(context);
  context.wait_for_known_streams();
  // It follows the default stream, also while a capture makes that unusable.
  const auto stream = context.make_stream(vm::cuda::kBlockingStream);
  driver().copy_out(result.data(), address_of(data()), bytes_, stream.get());
  driver().wait_for_stream(stream.get());
  return result;
}

Tensor Tensor::to_device(int number) const {
  if (device_ == number) return *this;
  if (dtype_ == DType::String) throw Error("strings stay in the host's memory");
  const Tensor source = to_host();
  const Context& context = Context::of(number);
  const Current current(context);
  Tensor result(dtype_, shape_, vm::cuda::lend(context, context.allocate(bytes_)), number);
  if (bytes_ == 0) return result;
  const auto stream = context.make_stream(vm::cuda::kBlockingStream);
  driver().copy_in(address_of(result.data()), source.data(), bytes_, stream.get());
  driver().wait_for_stream(stream.get());
  return result;
}

void Tensor::keep_for_stream(void* stream) const {
  vm::cuda::keep_for_stream(memory_, static_cast<CUstream_st*>(stream));
}

Value vm::copy_to_host(const Value& value) {
  std::vector<std::pair<const Value*, std::vector<Value>>> path = {{&value, {}}};
  while (true) {
    auto& [parent, children] = path.back();
    if (children.size() < parent->elements().size()) {
      path.push_back({&parent->elements()[children.size()], {}});
      continue;
    }
    Value whole = with_contents_on_host(*parent, std::move(children));
    path.pop_back();
    if (path.empty()) return whole;
    path.back().second.push_back(std::move(whole));
  }
}

}  // namespace supple
