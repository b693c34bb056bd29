// Key/value caches.
//
// A cache is a number of *lines*, one for each index before its axis, and each line has room for
// some positions. The present is written over the past where the VM may change that and it has the
// room. Otherwise the past is copied, into memory with room to spare if the present stays as state.

#include "vm/interpreter/caches.h"

#include <algorithm>
#include <cstring>

#include "format/shapes.h"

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
        type_(as<TensorObject>(past_).type),
        shape_(as<TensorObject>(past_).shape().begin(), as<TensorObject>(past_).shape().end()),
        length_(length),
        clears_(cache.clears != 0 && !use.shares_buffer) {
    const std::span<const int64_t> fresh = as<TensorObject>(fresh_).shape();
    const std::span<const int64_t> samples = as<TensorObject>(starts_).shape();
    if (cache.axis >= std::ssize(shape_) || fresh.size() != shape_.size() || samples.size() != 1)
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
    CacheLayout& now = use_.layout;
    now.filled = clears_ ? 0 : length_;
    for (int64_t sample = 0; sample < samples_ && bytes_ > 0; ++sample) {
      const int64_t lines = lines_ / samples_;
      const Lines own{memory.get().data + sample * lines * now.room * step_, sample * lines, lines};
      int64_t start = 0;
      std::memcpy(&start, starts_.data + sample * sizeof start, sizeof start);
      now.filled = std::max(now.filled, write_sample(own, start, old));
    }

    const Held present(heap_, heap_.make_tensor(memory.get(), type_, shape_));
    shape_[cache_.axis] = now.room;
    const Held whole(heap_, heap_.make_tensor(memory.get(), type_, shape_));
    return heap_.make_data(0, std::array{whole.get(), present.get()});
  }

 private:
  /// Those of one sample.
  struct Lines {
    std::byte* data;
    int64_t first, count;
  };

  /// The memory for the present. It sets that one's room.
  Register place(int64_t old_room) {
    int64_t& room = use_.layout.room;
    const bool fits_buffer = bytes_ > 0 && bytes_ <= std::ssize(use_.buffer);
    // In a caller's buffer the lines must lie end to end, before the run and after it.
    is_in_place_ = use_.is_state ? held_ > 0 && length_ <= old_room
                                 : fits_buffer && past_.data == use_.buffer.data() &&
                                       (length_ == held_ || lines_ == 1);
    room = use_.is_state && is_in_place_ ? old_room : length_;
    if (is_in_place_) return retain(buffer_of(past_));
    if (use_.shares_buffer) {
      // The present is copied there when the run ends, which may still fail.
      use_.undo->save(use_.buffer.data(), 1, std::min(lines_ * held_ * step_, bytes_), 0);
    } else if (fits_buffer) {
      return {nullptr, use_.buffer.data()};
    }
    if (!use_.stays || length_ == held_ || bytes_ == 0) return heap_.make_storage(bytes_);

    // Under a memory limit, the room is only what the pool's block has to spare anyway.
    if (!heap_.memory().limit()) room += std::max(length_ / 2, kLeastSpare);
    const Register storage =
        heap_.make_storage(byte_size(DType::U8, std::array{lines_, room, step_}));
    room =
        std::max(room, (as<StorageObject>(storage).block.capacity - kPadding) / (lines_ * step_));
    return storage;
  }

  /// Gives the end of the new positions.
  int64_t write_sample(const Lines& lines, int64_t start, const CacheLayout& old) {
    if (cache_.wraps != 0) start = (start % length_ + length_) % length_;
    start = std::clamp(start, -count_, length_);
    const int64_t begin = std::max<int64_t>(start, 0);
    const int64_t end = std::min(start + count_, length_);
    const int64_t kept = clears_ ? std::min(begin, held_) : held_;
    if (!is_in_place_) copy(lines, 0, kept, past_.data, old.room);
    clear(lines, kept, begin);
    if (is_in_place_ && clears_) clear(lines, end, std::min(old.filled, held_));
    clear(lines, std::max(end, is_in_place_ ? held_ : kept), length_);

    copy(lines, begin, end, fresh_.data + (begin - start) * step_, count_);
    if (cache_.wraps != 0) {
      copy(lines, 0, std::min(start + count_ - length_, start),
           fresh_.data + (length_ - start) * step_, count_);
    }
    return end;
  }

  /// Calls `write` with each line's number and the place of its positions from `begin` to `end`.
  void change(const Lines& lines, int64_t begin, int64_t end, const auto& write) {
    if (begin >= end) return;
    const int64_t stride = use_.layout.room * step_;
    std::byte* first = lines.data + begin * step_;
    if (is_in_place_ && begin < held_)
      use_.undo->save(first, lines.count, (std::min(end, held_) - begin) * step_, stride);
    for (int64_t line = 0; line < lines.count; ++line)
      write(lines.first + line, first + line * stride, (end - begin) * step_);
  }

  void clear(const Lines& lines, int64_t begin, int64_t end) {
    change(lines, begin, end,
           [](int64_t, std::byte* to, int64_t size) { std::memset(to, 0, size); });
  }

  /// From lines of `room` positions.
  void copy(const Lines& lines, int64_t begin, int64_t end, const std::byte* from, int64_t room) {
    change(lines, begin, end, [&](int64_t line, std::byte* to, int64_t size) {
      std::memcpy(to, from + line * room * step_, size);
    });
  }

  Heap& heap_;
  const Cache& cache_;
  CacheUse& use_;
  Register past_, fresh_, starts_;
  DType type_;
  std::vector<int64_t> shape_;
  int64_t length_;
  bool clears_;
  int64_t held_, count_;  ///< The positions of the past, and the new ones.
  int64_t samples_, bytes_;
  int64_t lines_ = 0;
  int64_t step_ = 0;  ///< The bytes of a position.
  bool is_in_place_ = false;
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
