// Key/value caches.
//
// A cache is a number of *lines*, one for each index before its axis, and each line has room for
// some positions. The present is written over the past where the VM may change that and it has the
// room. Otherwise the past is copied, into memory with room to spare if the present stays as state.
//
// On a device, the host still decides what goes where. The past, the zeros and all the samples' new
// positions are one launch there. Only what wraps around, and may overlap those, is a second.

#include "vm/interpreter/caches.h"

#include <algorithm>
#include <cstring>

#include "format/shapes.h"
#include "vm/cuda/device.h"

namespace supple::vm {
namespace {

/// A cache that grows gets half its length as spare room, and at least this many positions.
constexpr int64_t kLeastSpare = 16;

class CacheWriter {
 public:
  CacheWriter(Heap& heap, const Cache& cache, CacheUse& use, std::span<const Register> operands,
              int64_t length)
      : heap_(heap),
        cache_(cache),
        use_(use),
        past_(operands[0]),
        fresh_(operands[1]),
        starts_(operands[2]),
        device_(is_on_device(fresh_) ? heap.device() : nullptr),
        type_(as<TensorObject>(past_).type),
        shape_(as<TensorObject>(past_).shape().begin(), as<TensorObject>(past_).shape().end()),
        length_(length),
        clears_(cache.clears != 0 && !use.shares_buffer) {
    const std::span<const int64_t> fresh = as<TensorObject>(fresh_).shape();
    const std::span<const int64_t> samples = as<TensorObject>(starts_).shape();
    if (cache.axis >= std::ssize(shape_) || fresh.size() != shape_.size() || samples.size() != 1 ||
        is_on_device(starts_))
      fail_internally("the operands of a cache do not fit each other");
    held_ = std::exchange(shape_[cache.axis], length);
    count_ = fresh[cache.axis];
    samples_ = samples[0];
    bytes_ = byte_size(type_, shape_);
    if (bytes_ == 0) return;
    step_ = byte_size(type_, std::span(shape_).subspan(cache.axis + 1));
    lines_ = bytes_ / step_ / length;
  }

  Register write() {
    const CacheLayout old = use_.is_state ? use_.layout : CacheLayout{held_, held_};
    const Held memory(heap_, place(old.room));
    const Held past(heap_, reachable_past(old.room));
    CacheLayout& now = use_.layout;
    now.filled = clears_ ? 0 : length_;
    for (int64_t first = 0, end = 0; first < samples_ && bytes_ > 0; first = end) {
      while (end < samples_ && start_of(end) == start_of(first)) ++end;
      const int64_t each = lines_ / samples_;
      const Lines own{memory.get().data + first * each * now.room * step_, first * each,
                      (end - first) * each};
      now.filled = std::max(now.filled, write_samples(own, start_of(first), past.get().data, old));
    }
    if (device_ != nullptr) {
      for (const auto* copies : {&queued_, &wrapped_}) device_->row_copier().copy(*copies);
    }

    const Held present(heap_, heap_.make_tensor(memory.get(), type_, shape_));
    shape_[cache_.axis] = now.room;
    const Held whole(heap_, heap_.make_tensor(memory.get(), type_, shape_));
    return heap_.make_data(0, std::array{whole.get(), present.get()});
  }

 private:
  /// Those of neighbouring samples with one start.
  struct Lines {
    std::byte* data;
    int64_t first, count;
  };

  int64_t start_of(int64_t sample) const {
    int64_t start = 0;
    std::memcpy(&start, starts_.data + sample * sizeof start, sizeof start);
    return start;
  }

  bool is_past_here() const { return is_on_device(past_) == (device_ != nullptr); }

  /// The past in the memory that is written.
  Register reachable_past(int64_t room) {
    if (is_past_here()) return retain(past_);
    const int64_t bytes = lines_ * room * step_;
    return device_ != nullptr ? device_->to_device(past_, bytes)
                              : heap_.device()->to_host(past_, bytes);
  }

  /// The memory for the present. It sets that one's room.
  Register place(int64_t old_room) {
    int64_t& room = use_.layout.room;
    const bool is_buffer_here =
        device_ != nullptr ? use_.buffer_device == device_->number() : !use_.buffer_device;
    const bool fits_buffer = is_buffer_here && bytes_ > 0 && bytes_ <= std::ssize(use_.buffer);
    // In a caller's buffer the lines must lie end to end, before the run and after it.
    is_in_place_ = use_.is_state ? is_past_here() && held_ > 0 && length_ <= old_room
                                 : fits_buffer && past_.data == use_.buffer.data() &&
                                       (length_ == held_ || lines_ == 1);
    room = use_.is_state && is_in_place_ ? old_room : length_;
    if (is_in_place_) return retain(buffer_of(past_));
    std::byte* buffer = use_.buffer.data();
    if (use_.shares_buffer) {
      // The present is copied there when the run ends, which may still fail.
      save_buffer(std::min(lines_ * held_ * step_, bytes_));
    } else if (fits_buffer) {
      return device_ != nullptr ? heap_.make_device_storage({}, buffer) : Register{nullptr, buffer};
    }
    if (!use_.stays || length_ == held_ || bytes_ == 0) return make_storage(bytes_);

    // Under a memory limit, the room is only what the pool's block has to spare anyway.
    if (!heap_.memory().limit()) room += std::max(length_ / 2, kLeastSpare);
    const Register storage = make_storage(byte_size(DType::U8, std::array{lines_, room, step_}));
    const int64_t capacity = as<StorageObject>(storage).block.capacity;
    room = std::max(room, (capacity - kPadding) / (lines_ * step_));
    return storage;
  }

  Register make_storage(int64_t bytes) {
    return device_ != nullptr ? device_->make_storage(bytes) : heap_.make_storage(bytes);
  }

  void save_buffer(int64_t bytes) {
    std::byte* buffer = use_.buffer.data();
    if (!use_.buffer_device) return use_.undo->save(buffer, 1, bytes, 0);
    if (bytes > 0)
      heap_.device()->row_copier().copy(std::array{RowCopy{buffer, buffer, 1, bytes, 0, 0, true}});
  }

  /// Gives the end of the new positions.
  int64_t write_samples(const Lines& lines, int64_t start, const std::byte* past,
                        const CacheLayout& old) {
    if (cache_.wraps != 0) start = (start % length_ + length_) % length_;
    start = std::clamp(start, -count_, length_);
    const int64_t begin = std::max<int64_t>(start, 0);
    const int64_t end = std::min(start + count_, length_);
    const int64_t kept = clears_ ? std::min(begin, held_) : held_;
    if (!is_in_place_) {
      copy(queued_, lines, 0, std::min(kept, begin), past, old.room);
      if (end < kept) copy(queued_, lines, end, kept, past + end * step_, old.room);
    }
    clear(lines, kept, begin);
    if (is_in_place_ && clears_) clear(lines, end, std::min(old.filled, held_));
    clear(lines, std::max(end, is_in_place_ ? held_ : kept), length_);

    copy(queued_, lines, begin, end, fresh_.data + (begin - start) * step_, count_);
    if (cache_.wraps != 0) {
      copy(wrapped_, lines, 0, std::min(start + count_ - length_, start),
           fresh_.data + (length_ - start) * step_, count_);
    }
    return end;
  }

  void clear(const Lines& lines, int64_t begin, int64_t end) {
    copy(queued_, lines, begin, end, nullptr, 0);
  }

  /// Fills the positions from `begin` to `end`, from lines of `room` positions or with zeros. For a
  /// device it adds to `queue`.
  void copy(std::vector<RowCopy>& queue, const Lines& lines, int64_t begin, int64_t end,
            const std::byte* from, int64_t room) {
    if (begin >= end) return;
    const RowCopy rows = {.to = lines.data + begin * step_,
                          .from = from != nullptr ? from + lines.first * room * step_ : nullptr,
                          .rows = lines.count,
                          .width = (end - begin) * step_,
                          .to_pitch = use_.layout.room * step_,
                          .from_pitch = room * step_,
                          .is_undone_on_failure = is_in_place_ && begin < held_};
    if (device_ != nullptr) return queue.push_back(rows);
    if (rows.is_undone_on_failure)
      use_.undo->save(rows.to, rows.rows, (std::min(end, held_) - begin) * step_, rows.to_pitch);
    for (int64_t row = 0; row < rows.rows; ++row) {
      std::byte* to = rows.to + row * rows.to_pitch;
      from != nullptr ? std::memcpy(to, rows.from + row * rows.from_pitch, rows.width)
                      : std::memset(to, 0, rows.width);
    }
  }

  Heap& heap_;
  const Cache& cache_;
  CacheUse& use_;
  Register past_, fresh_, starts_;
  cuda::Device* device_;  ///< Null if the host writes.
  DType type_;
  std::vector<int64_t> shape_;
  int64_t length_;
  bool clears_;
  int64_t held_, count_;  ///< The positions of the past, and the new ones.
  int64_t samples_, bytes_;
  int64_t lines_ = 0;
  int64_t step_ = 0;  ///< The bytes of a position.
  bool is_in_place_ = false;
  /// What the device is to copy, in this order.
  std::vector<RowCopy> queued_, wrapped_;
};

}  // namespace

void UndoLog::save(std::byte* start, int64_t rows, int64_t bytes, int64_t stride) {
  std::vector<std::byte> saved(rows * bytes);
  for (int64_t row = 0; row < rows; ++row)
    std::copy_n(start + row * stride, bytes, saved.data() + row * bytes);
  entries_.push_front({start, bytes, stride, std::move(saved)});
}

void UndoLog::roll_back() {
  for (; !entries_.empty(); entries_.pop_front()) {
    const auto& [start, bytes, stride, saved] = entries_.front();
    for (int64_t row = 0; row * bytes < std::ssize(saved); ++row)
      std::copy_n(saved.data() + row * bytes, bytes, start + row * stride);
  }
}

Register write_cache(Heap& heap, const Cache& cache, CacheUse& use,
                     std::span<const Register> operands, int64_t length) {
  return CacheWriter(heap, cache, use, operands, length).write();
}

}  // namespace supple::vm
