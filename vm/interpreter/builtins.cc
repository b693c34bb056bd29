#include "vm/interpreter/builtins.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "format/shapes.h"
#include "supple/error.h"
#include "vm/cuda/device.h"

namespace supple::vm {
namespace {

/// Whether two shapes are equal, leaving `free_axis` aside.
bool agree(std::span<const int64_t> first, std::span<const int64_t> second, int64_t free_axis) {
  if (first.size() != second.size()) return false;
  for (int64_t axis = 0; axis < std::ssize(first); ++axis) {
    if (axis != free_axis && first[axis] != second[axis]) return false;
  }
  return true;
}

}  // namespace

Register Builtins::call(Builtin builtin, int32_t site, std::span<const Register> values,
                        std::span<const int64_t> scalars) {
  if (builtin == Builtin::SequenceMake) return heap_.make_sequence(values);
  if (builtin == Builtin::Rank) return scalar(std::ssize(as<TensorObject>(values[0]).shape()));
  if (builtin == Builtin::WriteCache) return write(site, values, scalars[0], scalars[1]);

  const auto& sequence = as<SequenceObject>(values[0]);
  const int64_t length = sequence.length;
  switch (builtin) {
    case Builtin::SequenceAppend:
      return heap_.append(sequence, values[1]);
    case Builtin::SequenceStack:
      return stack(sequence, values[1], scalars[0]);
    case Builtin::SequenceInsert: {
      const int64_t position = resolve(site, scalars[0], length, length);
      if (position == length) return heap_.append(sequence, values[1]);
      return splice(sequence, position, &values[1]);
    }
    case Builtin::SequenceErase: {
      const int64_t position = resolve(site, scalars[0], length, length - 1);
      if (position == length - 1) return heap_.prefix(sequence, position);
      return splice(sequence, position, nullptr);
    }
    case Builtin::SequenceAt:
      return retain(sequence[resolve(site, scalars[0], length, length - 1)]);
    case Builtin::SequenceLength:
      return scalar(length);
    case Builtin::SequenceConcat:
      return concat(site, sequence, scalars[0], scalars[1] != 0);
    default:
      fail_internally("a builtin has no implementation");
  }
}

Register Builtins::write(int32_t site, std::span<const Register> operands, int64_t cache,
                         int64_t length) {
  if (cache < 0 || cache >= std::ssize(caches_)) fail_internally("a cache is not listed");
  if (outputs_->wants_shapes()) {
    const Cache& listed = program_.caches[cache];
    const std::span<const int64_t> past = as<TensorObject>(operands[0]).shape();
    shape_.assign(past.begin(), past.end());
    if (listed.axis < std::ssize(shape_)) shape_[listed.axis] = length;
    outputs_->learn_shape(listed.output, shape_);
  }
  try {
    return write_cache(heap_, program_.caches[cache], caches_[cache], operands, length);
  } catch (const Error& error) {
    fail_at(program_.sites[site].origin, error);
  }
}

/// `position` counted from the start, which must not be past `last`.
int64_t Builtins::resolve(int32_t site, int64_t position, int64_t length, int64_t last) const {
  if (position < -length || position > last) {
    fail_check(program_, site, std::array{position, length});
  }
  return position < 0 ? position + length : position;
}

/// A copy of `sequence` with `inserted` at `position`, or if that is null without the element
/// there.
Register Builtins::splice(const SequenceObject& sequence, int64_t position,
                          const Register* inserted) {
  elements_.clear();
  for (int64_t index = 0; index < sequence.length; ++index) {
    if (index == position && inserted == nullptr) continue;
    if (index == position) elements_.push_back(*inserted);
    elements_.push_back(sequence[index]);
  }
  return heap_.make_sequence(elements_);
}

Register Builtins::concat(int32_t site, const SequenceObject& sequence, int64_t axis,
                          bool new_axis) {
  if (sequence.length == 0) fail_check(program_, site, {});
  auto& first = as<TensorObject>(sequence[0]);
  const int64_t rank = std::ssize(first.shape()) + (new_axis ? 1 : 0);
  if (axis < -rank || axis >= rank) {
    fail_at(program_.sites[site].origin, str("axis ", axis, " is out of range for rank ", rank));
  }
  if (axis < 0) axis += rank;
  const auto extent = [&](TensorObject& part) { return new_axis ? 1 : part.shape()[axis]; };

  shape_.assign(first.shape().begin(), first.shape().end());
  if (new_axis) shape_.insert(shape_.begin() + axis, 0);
  shape_[axis] = 0;

  bool is_in_place = axis == 0 && first.storage != nullptr;
  bool on_device = false;
  const std::byte* end = sequence[0].data;
  for (int64_t position = 0; position < sequence.length; ++position) {
    auto& part = as<TensorObject>(sequence[position]);
    if (part.type != first.type) fail_internally("a sequence mixes element types");
    if (!agree(first.shape(), part.shape(), new_axis ? -1 : axis)) {
      fail_check(program_, site + 1, {&position, 1});
    }
    if (extent(part) > kLongestAxis - shape_[axis]) {
      fail_at(program_.sites[site].origin, str("axis ", axis, " of the result is too long"));
    }
    shape_[axis] += extent(part);
    on_device = on_device || is_on_device(sequence[position]);
    is_in_place = is_in_place && part.storage == first.storage && sequence[position].data == end;
    end = sequence[position].data + byte_size(part.type, part.shape());
  }
  if (is_in_place) return heap_.make_tensor(sequence[0], first.type, shape_);

  Register storage;
  try {
    storage = make_storage(on_device, byte_size(first.type, shape_), joined_);
  } catch (const Error& error) {
    fail_at(program_.sites[site].origin, error);
  }
  const Held result(heap_, storage);
  const int64_t bytes = byte_size(first.type, shape_);
  if (bytes == 0) return heap_.make_tensor(storage, first.type, shape_);

  // A row is all that follows the axes before `axis`. Each part fills a span of every row.
  const int64_t step = byte_size(first.type, std::span(shape_).subspan(axis + 1));
  const int64_t row_bytes = step * shape_[axis];
  const int64_t rows = bytes / row_bytes;
  std::byte* column = storage.data;
  for (int64_t position = 0; position < sequence.length; ++position) {
    const Register part = sequence[position];
    const int64_t width = step * extent(as<TensorObject>(part));
    if (on_device) heap_.device()->copy_rows(column, part, rows, width, row_bytes);
    for (int64_t row = 0; !on_device && width > 0 && row < rows; ++row) {
      std::memcpy(column + row * row_bytes, part.data + row * width, width);
    }
    column += width;
  }
  return heap_.make_tensor(storage, first.type, shape_);
}

Register Builtins::stack(const SequenceObject& sequence, Register element, int64_t expected) {
  constexpr int64_t kMostReserved = int64_t{1} << 30;
  auto& tensor = as<TensorObject>(element);
  const int64_t bytes = byte_size(tensor.type, tensor.shape());
  const bool starts = sequence.length == 0;
  if (bytes == 0 || (starts && (expected < 2 || expected > kMostReserved / bytes))) {
    return heap_.append(sequence, element);
  }
  const bool on_device = is_on_device(element);
  const Held buffer(heap_, starts ? make_storage(on_device, expected * bytes, stacked_)
                                  : retain(buffer_of(sequence[sequence.length - 1])));
  if (!holds<StorageObject>(buffer.get())) return heap_.append(sequence, element);
  auto& storage = as<StorageObject>(buffer.get());
  if (starts) storage.room = expected * bytes;
  if (storage.room < bytes || storage.on_device != on_device)
    return heap_.append(sequence, element);

  // No byte is written twice, so other sequences that share these elements do not change.
  const Register place = {&storage, storage.block.data + storage.filled};
  if (on_device) {
    heap_.device()->copy(place.data, element, bytes);
  } else {
    std::memcpy(place.data, element.data, bytes);
  }
  storage.filled += bytes;
  storage.room -= bytes;
  const Held copy(heap_, heap_.make_tensor(place, tensor.type, tensor.shape()));
  return heap_.append(sequence, copy.get());
}

Register Builtins::make_storage(bool on_device, int64_t bytes, AllocationHint& hint) {
  return on_device ? heap_.device()->make_storage(bytes, &hint) : heap_.make_storage(bytes, &hint);
}

Register Builtins::scalar(int64_t value) {
  const Register result = heap_.make_tensor(DType::I64, {});
  std::memcpy(result.data, &value, sizeof value);
  return result;
}

}  // namespace supple::vm
