#include "vm/interpreter/custom_operators.h"

#include <algorithm>
#include <cctype>
#include <exception>
#include <new>
#include <set>
#include <utility>
#include <variant>

#include "format/shapes.h"
#include "supple/error.h"
#include "supple/value.h"
#include "supple/vm.h"
#include "vm/failure.h"

namespace supple::vm {
namespace {

using Extent = CustomCall::Extent;

std::string without_space(std::string text) {
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  return text;
}

TensorView view_of(Register value) {
  auto& tensor = as<TensorObject>(value);
  return {tensor.type, tensor.shape(), value.data};
}

/// As "float32[3, <= 8, ?]".
std::string describe(const CustomCall::Output& output, std::span<const int64_t> sizes) {
  std::string text = str(output.type, "[");
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Extent extent = output.axes[axis];
    text += str(axis > 0 ? ", " : "", extent == Extent::Bound ? "<= " : "",
                extent == Extent::Any ? "?" : str(sizes[axis]));
  }
  return text + "]";
}

}  // namespace

void check_operators(std::span<const CustomCall> calls, std::span<const CustomOperator> operators) {
  std::set<std::string_view> given;
  for (const CustomOperator& each : operators) {
    if (!given.insert(each.name).second) {
      throw Error(str("the custom operator '", each.name, "' is given twice"));
    }
  }
  std::set<std::string> missing;
  for (const CustomCall& call : calls) {
    const auto found = std::ranges::find(operators, call.name, &CustomOperator::name);
    if (found == operators.end() || !found->compute) {
      missing.insert(str("\n  ", call.name, ": ", call.signature));
    } else if (without_space(found->signature) != without_space(call.signature)) {
      throw Error(str("the custom operator '", call.name, "' has the signature ", found->signature,
                      ", but the executable was compiled for ", call.signature));
    }
  }
  if (missing.empty()) return;
  std::string text = "the executable calls operators for which custom_operators has no function:";
  for (const std::string& line : missing) text += line;
  throw Error(text);
}

CustomCaller::CustomCaller(const CustomCall& call, std::span<const CustomOperator> operators,
                           Heap& heap)
    : call_(call),
      operator_(*std::ranges::find(operators, call.name, &CustomOperator::name)),
      heap_(heap),
      attributes_(call.attributes),
      inputs_(call.has_input.size()),
      outputs_(call.outputs.size()),
      results_(call.outputs.size()) {}

Register CustomCaller::run(std::string_view origin, std::span<const Register> operands,
                           std::span<const int64_t> sizes) {
  struct Cleanup {
    CustomCaller& caller;
    ~Cleanup() { caller.release_outputs(); }
  } const cleanup = {*this};
  origin_ = origin;
  take_operands(operands);
  try {
    prepare_outputs(sizes);
    operator_.compute(*this);
    for (size_t position = 0; position < outputs_.size(); ++position) {
      if (outputs_[position].is_settled) continue;
      throw Error(str(subject(), " did not resize its output ", position, ", which is ",
                      describe(call_.outputs[position], outputs_[position].sizes)));
    }
    return heap_.make_data(0, results_);
  } catch (const Cancelled&) {
    throw;
  } catch (const DeadlineExceeded&) {
    throw;
  } catch (const Error& error) {
    fail_at(origin, error);
  } catch (const std::bad_alloc&) {
    fail_at(origin, OutOfMemory(subject() + " ran out of memory"));
  } catch (const std::exception& error) {
    fail_at(origin, str(subject(), " failed: ", error.what()));
  }
}

void CustomCaller::trim() {
  for (Output& output : outputs_) output.hint = {};
}

void CustomCaller::take_operands(std::span<const Register> operands) {
  auto next = operands.begin();
  for (size_t position = 0; position < inputs_.size(); ++position) {
    if (call_.has_input[position] != 0) inputs_[position] = *next++;
  }
  for (auto& [name, value] : attributes_) {
    if (std::holds_alternative<TensorView>(value)) value = view_of(*next++);
  }
}

void CustomCaller::prepare_outputs(std::span<const int64_t> sizes) {
  for (size_t position = 0; position < outputs_.size(); ++position) {
    const std::vector<Extent>& axes = call_.outputs[position].axes;
    Output& output = outputs_[position];
    output.sizes = std::exchange(sizes, sizes.subspan(axes.size())).first(axes.size());
    output.is_settled = std::ranges::count(axes, Extent::Exact) == std::ssize(axes);
    if (std::ranges::count(axes, Extent::Any) == 0) allocate(position, output.sizes);
  }
}

void CustomCaller::release_outputs() {
  for (Register& result : results_) heap_.release(std::exchange(result, {}));
}

void CustomCaller::allocate(size_t position, std::span<const int64_t> shape) {
  const DType type = call_.outputs[position].type;
  Output& output = outputs_[position];
  const Register made = heap_.make_tensor(type, shape, &output.hint);
  output.room = byte_size(type, shape);
  heap_.release(std::exchange(results_[position], made));
}

bool CustomCaller::has_input(size_t position) const {
  require_position("input", position, inputs_.size());
  return call_.has_input[position] != 0;
}

TensorView CustomCaller::input(size_t position) const {
  if (has_input(position)) return view_of(inputs_[position]);
  throw Error(str(subject(), " reads its input ", position, ", which the node leaves out"));
}

TensorView CustomCaller::output(size_t position) const {
  require_position("output", position, outputs_.size());
  if (results_[position].owner != nullptr) return view_of(results_[position]);
  throw Error(str(subject(), " must resize its output ", position, " before it can write it"));
}

TensorView CustomCaller::resize(size_t position, std::span<const int64_t> shape) {
  require_position("output", position, outputs_.size());
  const DType type = call_.outputs[position].type;
  require_allowed(position, type, shape);
  if (results_[position].owner == nullptr || byte_size(type, shape) > outputs_[position].room) {
    allocate(position, shape);
  } else {
    // The operator may pass the output's own shape, which rules out a plain copy.
    int64_t* next = as<TensorObject>(results_[position]).shape().data();
    for (const int64_t dim : shape) *next++ = dim;
  }
  outputs_[position].is_settled = true;
  return view_of(results_[position]);
}

void CustomCaller::assign(size_t position, const Tensor& value) {
  require_position("output", position, outputs_.size());
  require_allowed(position, value.dtype(), value.shape());
  const Tensor source = value.to_host();
  auto* first = resize(position, value.shape()).data<std::byte>();
  if (first != source.data()) std::copy_n(source.data<std::byte>(), source.bytes(), first);
}

void CustomCaller::require_position(std::string_view what, size_t position, size_t count) const {
  if (position < count) return;
  throw Error(str(subject(), " has no ", what, " ", position, ": it is ", call_.signature));
}

void CustomCaller::require_allowed(size_t position, DType type,
                                   std::span<const int64_t> shape) const {
  const CustomCall::Output& declared = call_.outputs[position];
  const std::span<const int64_t> sizes = outputs_[position].sizes;
  bool fits = type == declared.type && shape.size() == sizes.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    const Extent extent = declared.axes[axis];
    fits = shape[axis] >= (extent == Extent::Exact ? sizes[axis] : 0) &&
           shape[axis] <= (extent == Extent::Any ? kLongestAxis : sizes[axis]);
  }
  if (fits) return;
  throw Error(str(subject(), " gave ", vm::describe(type, shape), " as its output ", position,
                  ", which must be ", describe(declared, sizes)));
}

std::string CustomCaller::subject() const { return str("the custom operator '", call_.name, "'"); }

}  // namespace supple::vm
