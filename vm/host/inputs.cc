#include <algorithm>

#include "format/shapes.h"
#include "supple/error.h"
#include "supple/executable.h"
#include "vm/cuda/device.h"
#include "vm/host/boundary.h"

namespace supple::vm {
namespace {

using Kind = ValueType::Kind;

/// An error shows this many of the innermost steps to the value at fault.
constexpr size_t kStepsShown = 4;

std::string describe(const Value& value) {
  const size_t count = value.elements().size();
  switch (value.kind()) {
    case Value::Kind::Tensor:
      return vm::describe(value.tensor().dtype(), value.tensor().shape());
    case Value::Kind::Sequence:
      return str("a sequence of length ", count);
    case Value::Kind::Tuple:
      return str("a tuple of length ", count);
    case Value::Kind::Data:
      return str("constructor '", value.constructor(), "'");
    case Value::Kind::Map:
      return str("a map from ", value.elements()[0].tensor().dtype(), " to ",
                 value.elements()[1].tensor().dtype());
    case Value::Kind::None:
      break;
  }
  return "an empty optional";
}

template <typename Named>
std::string names_of(const std::vector<Named>& items) {
  std::string text;
  for (const Named& item : items) text += str(text.empty() ? "'" : ", '", item.name, "'");
  return text.empty() ? "none" : text;
}

/// Whether the axes that are not empty have more positions than a size may count.
bool is_vast(std::span<const int64_t> shape) {
  int64_t room = kLongestAxis;
  for (const int64_t size : shape) room /= std::max<int64_t>(size, 1);
  return room == 0;
}

/// The shape that `tensor` is taken to have. Clients of ONNX Runtime often pass a scalar with shape
/// [1], so any tensor of one element serves as one.
std::span<const int64_t> shape_as(const ValueType& type, const Tensor& tensor) {
  const bool is_scalar =
      type.shape && type.shape->empty() &&
      std::ranges::all_of(tensor.shape(), [](int64_t size) { return size == 1; });
  return std::span(tensor.shape()).first(is_scalar ? 0 : tensor.shape().size());
}

/// Converts one input in post-order. Finished values wait in `done` for their parent.
class Importer {
 public:
  Importer(const Signature& signature, const Port& port, Heap& heap, HeldList& done,
           bool is_state = false)
      : signature_(signature), port_(port), heap_(heap), done_(done), is_state_(is_state) {}

  void convert(const Value& value) {
    visit(value, port_.type);
    while (!path_.empty()) {
      Parent& parent = path_.back();
      if (parent.visited < parent.children.size()) {
        const size_t child = parent.visited++;
        visit(parent.children[child], parent.types[parent.is_sequence() ? 0 : child]);
        continue;
      }
      const std::span<const Register> children = done_.values().last(parent.visited);
      const Register whole = parent.is_sequence() ? heap_.make_sequence(children)
                                                  : heap_.make_data(parent.constructor, children);
      done_.pop(children.size());
      done_.push(whole);
      path_.pop_back();
    }
  }

 private:
  struct Parent {
    const Value& value;
    Kind kind;
    std::span<const Value> children;
    std::span<const ValueType> types;
    int32_t constructor = 0;
    size_t visited = 0;

    bool is_sequence() const { return kind == Kind::Sequence || kind == Kind::Optional; }
  };

  void visit(const Value& value, const ValueType& type) {
    Parent parent = {value, type.kind, value.elements(), type.elements};
    switch (type.kind) {
      case Kind::Tensor:
        check_tensor(value, type);
        return done_.push(adopt(value.tensor(), shape_as(type, value.tensor())));
      case Kind::Optional:
        parent.children = {&value, value.kind() == Value::Kind::None ? 0U : 1U};
        break;
      case Kind::Sequence:
        if (value.kind() != Value::Kind::Sequence) refuse(value, type);
        break;
      case Kind::Tuple:
        if (value.kind() != Value::Kind::Tuple || parent.children.size() != parent.types.size()) {
          refuse(value, type);
        }
        break;
      case Kind::Map:
        check_map(value, type);
        break;
      case Kind::Data:
        parent.constructor = find_constructor(value, type);
        parent.types = constructors_of(signature_, type)[parent.constructor].fields;
        break;
    }
    path_.push_back(parent);
  }

  void check_tensor(const Value& value, const ValueType& type) const {
    if (value.kind() != Value::Kind::Tensor) refuse(value, type);
    const Tensor& tensor = value.tensor();
    if (tensor.dtype() != type.dtype) refuse(value, type);
    if (tensor.data() == nullptr && tensor.bytes() > 0) refuse(value, type, "it has no data");
    if (const std::string problem = misplacement(tensor, heap_); !problem.empty())
      refuse(value, type, problem);
    if (tensor.bytes() == 0 && is_vast(tensor.shape())) {
      refuse(value, type, "it is empty, but its other axes are too long for any tensor");
    }
    if (!type.shape) return;
    const std::vector<Axis>& axes = *type.shape;
    if (shape_as(type, tensor).size() != axes.size()) {
      refuse(value, type, str("the rank must be ", axes.size()));
    }
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].size >= 0 && axes[axis].size != tensor.shape()[axis]) {
        refuse(value, type, str("axis ", axis, " must have size ", axes[axis].size));
      }
    }
  }

  void check_map(const Value& value, const ValueType& type) {
    const auto dtype_of = [](const Value& part) { return part.tensor().dtype(); };
    if (value.kind() != Value::Kind::Map ||
        !std::ranges::equal(value.elements(), type.elements, {}, dtype_of, &ValueType::dtype)) {
      refuse(value, type);
    }
    check_tensor(value.elements()[0], type.elements[0]);
    const Tensor& keys = value.elements()[0].tensor();
    const Held numbers(heap_, adopt(keys, keys.shape()));
    const auto* first = reinterpret_cast<const int64_t*>(numbers.get().data);
    std::vector sorted(first, first + keys.size());
    std::ranges::sort(sorted);
    if (std::ranges::adjacent_find(sorted) != sorted.end())
      refuse(value, type, "a key is repeated");
  }

  int32_t find_constructor(const Value& value, const ValueType& type) const {
    if (value.kind() != Value::Kind::Data) refuse(value, type);
    const auto& constructors = constructors_of(signature_, type);
    const auto found =
        std::ranges::find(constructors, value.constructor(), &DataDefinition::Constructor::name);
    if (found == constructors.end()) {
      refuse(value, type, "the constructors are " + names_of(constructors));
    }
    if (value.elements().size() != found->fields.size()) {
      refuse(
          value, type,
          str("its fields must number ", found->fields.size(), ", not ", value.elements().size()));
    }
    return static_cast<int32_t>(found - constructors.begin());
  }

  Register adopt(const Tensor& tensor, std::span<const int64_t> shape) {
    if (tensor.dtype() == DType::String) return number_strings(tensor, shape);
    if (tensor.device()) {
      const Held buffer(heap_, heap_.make_device_storage({}, tensor.data<std::byte>()));
      if (is_state_) as<StorageObject>(buffer.get()).state = &tensor.memory();
      return heap_.make_tensor(buffer.get(), tensor.dtype(), shape);
    }
    const bool aligned = reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
    if (aligned && tensor.bytes() > 0 && !heap_.memory().checked()) {
      const Held buffer(heap_, is_state_ ? heap_.lend_storage(tensor.memory())
                                         : Register{nullptr, tensor.data<std::byte>()});
      return heap_.make_tensor(buffer.get(), tensor.dtype(), shape);
    }
    const Register copy = heap_.make_tensor(tensor.dtype(), shape);
    std::copy_n(tensor.data<std::byte>(), tensor.bytes(), copy.data);
    return copy;
  }

  Register number_strings(const Tensor& tensor, std::span<const int64_t> shape) {
    Held numbers(heap_, heap_.make_tensor(DType::String, shape));
    auto* next = reinterpret_cast<int64_t*>(numbers.get().data);
    for (int64_t i = 0, count = tensor.size(); i < count; ++i)
      next[i] = heap_.strings().number_of(tensor.string(i));
    return numbers.take();
  }

  [[noreturn]] void refuse(const Value& value, const ValueType& type,
                           const std::string& reason = "") const {
    std::string place = str(is_state_ ? "the state of " : "", "input '", port_.name, "'",
                            path_.size() > kStepsShown ? ", ..." : "");
    for (const Parent& parent : std::span(path_).last(std::min(path_.size(), kStepsShown))) {
      if (parent.kind == Kind::Optional) continue;
      place += str(parent.kind == Kind::Sequence ? ", element " : ", field ", parent.visited - 1);
      if (parent.kind == Kind::Data) place += " of " + parent.value.constructor();
    }
    fail_at(place, str("expected ", to_string(type), ", got ", describe(value),
                       reason.empty() ? "" : ": ", reason));
  }

  const Signature& signature_;
  const Port& port_;
  Heap& heap_;
  HeldList& done_;
  bool is_state_;
  std::vector<Parent> path_;
};

void refuse_unknown_names(const Signature& signature, const std::map<std::string, Value>& inputs) {
  for (const auto& [name, value] : inputs) input_number(signature, name);
}

size_t number_of(const std::vector<Port>& ports, const std::string& name, std::string_view kind,
                 std::string_view verb) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  throw Error(str("unknown ", kind, " '", name, "': the model ", verb, " ", names_of(ports)));
}

}  // namespace

std::string misplacement(const Tensor& tensor, const Heap& heap) {
  const std::optional<int> device = tensor.device();
  if (!device || (heap.device() != nullptr && heap.device()->number() == *device)) return "";
  return str("it is on CUDA device ", *device, ", not in host memory, and ",
             heap.device() != nullptr ? str("the VM uses device ", heap.device()->number())
                                      : "the executable is for the CPU");
}

size_t input_number(const Signature& signature, const std::string& name) {
  return number_of(signature.inputs, name, "input", "takes");
}

size_t output_number(const Signature& signature, const std::string& name) {
  return number_of(signature.outputs, name, "output", "gives");
}

void import_value(const Signature& signature, const Port& port, const Value& value, Heap& heap,
                  HeldList& result) {
  Importer(signature, port, heap, result).convert(value);
}

void import_inputs(const Signature& signature, const std::map<std::string, Value>& inputs,
                   const CarriedState& state, std::span<const Register> constants, Heap& heap,
                   HeldList& result) {
  size_t known = 0;
  for (size_t number = 0; number < signature.inputs.size(); ++number) {
    const Port& port = signature.inputs[number];
    if (const auto given = inputs.find(port.name); given != inputs.end()) {
      ++known;
      import_value(signature, port, given->second, heap, result);
    } else if (const Value* carried = state.find(number)) {
      Importer(signature, port, heap, result, true).convert(*carried);
    } else if (port.default_constant) {
      result.push(retain(constants[*port.default_constant]));
    } else if (port.type.kind == Kind::Optional) {
      result.push(heap.make_sequence({}));
    } else {
      // A misspelt name is the likelier cause, and its message lists the right ones.
      refuse_unknown_names(signature, inputs);
      throw Error(str("input '", port.name, "' is missing",
                      state.source_of(number) ? ", and has no state yet" : "", ": expected ",
                      to_string(port.type)));
    }
  }
  if (known < inputs.size()) refuse_unknown_names(signature, inputs);
}

}  // namespace supple::vm
