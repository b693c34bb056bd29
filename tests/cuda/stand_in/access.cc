// Instructions that touch memory.

#include "statement.h"

namespace stand_in {
namespace {

using std::string_view;
using Use = SharedMemory::Use;

enum class Space : uint8_t { Generic, Global, Shared, Local, Parameter };

/// Where generic addresses find the shared and the local space. Global addresses lie higher.
constexpr uint64_t kSharedWindow = uint64_t{1} << 48, kLocalWindow = uint64_t{2} << 48;

Space take_space(Statement& s) {
  if (s.take("global") || s.take("const")) return Space::Global;
  if (s.take("shared") || s.take("shared::cta")) return Space::Shared;
  if (s.take("local")) return Space::Local;
  return s.take("param") || s.take("param::entry") ? Space::Parameter : Space::Generic;
}

/// Drops what only matters to caches, or to threads that run at the same time.
void take_hints(Statement& s) {
  for (const string_view hint : {"nc", "ca", "cg", "cs", "volatile", "relaxed", "acquire",
                                 "release", "acq_rel", "cta", "gpu", "sys", "L2::128B"}) {
    s.take(hint);
  }
}

struct Address {
  Address(Space where, const Argument& argument)
      : space(where), base(argument.parts.at(0)), offset(argument.offset) {}

  Space space;
  Operand base;
  int64_t offset;
};

/// The memory that the lanes of a warp name.
class Locator {
 public:
  Locator(Warp& warp, const Address& address)
      : warp_(warp), space_(address.space), addresses_(warp.read(address.base)) {
    const uint64_t kept = address.base.wide < 0 ? UINT32_MAX : UINT64_MAX;
    for (uint64_t& each : addresses_) each = (each + address.offset) & kept;
  }

  uint64_t address(int lane) const { return addresses_[lane]; }

  template <size_t kBytes>
  std::byte* at(int lane, Use use) {
    const uint64_t address = addresses_[lane];
    if (address % kBytes != 0)
      fault(kMisalignedAddress, "an access of ", kBytes, " bytes at 0x", std::hex, address);
    if (space_ == Space::Shared) return warp_.shared.at<kBytes>(address, use);
    if (range_.holds(address, kBytes)) return range_.data + (address - range_.address);
    const uint64_t window = space_ == Space::Generic ? address >> 32 << 32 : 0;
    if (window == kSharedWindow) return warp_.shared.at<kBytes>(address - window, use);
    return elsewhere(lane, window == kLocalWindow ? Space::Local : space_, kBytes);
  }

 private:
  std::byte* elsewhere(int lane, Space space, size_t bytes) {
    const uint64_t address = addresses_[lane];
    if (space == Space::Local) {
      const uint64_t size = warp_.launch.entry.local_bytes, offset = address & ~kLocalWindow;
      if (!Memory::Range{0, size}.holds(offset, bytes))
        fault(kIllegalAddress, "an access at offset ", offset, " of local memory of ", size);
      return &warp_.local[lane * size + offset];
    }
    const std::vector<uint64_t>& all = warp_.launch.parameters;
    range_ = space == Space::Parameter
                 ? Memory::Range{0, 8 * all.size(),
                                 reinterpret_cast<std::byte*>(const_cast<uint64_t*>(all.data()))}
                 : warp_.launch.memory.range_of(address, bytes);
    if (!range_.holds(address, bytes)) fault(kIllegalAddress, "there is no such parameter");
    return range_.data + (address - range_.address);
  }

  Warp& warp_;
  Space space_;
  Lanes<uint64_t> addresses_;
  Memory::Range range_;  ///< That the last lane used.
};

/// A register that is wider than `T` is extended by a load, and cut by a store.
template <typename T, size_t kCount>
Action move(Statement& s) {
  const bool is_load = s.name == "ld";
  const Address address(take_space(s), s.arguments.at(is_load ? 1 : 0));
  const std::vector<Operand> parts = s.arguments.at(is_load ? 0 : 1).parts;
  if (parts.size() != kCount) return {};
  constexpr size_t kBytes = sizeof(T) * kCount;
  if (is_load) {
    return [=](Warp& warp, Mask mask) {
      Locator memory(warp, address);
      Lanes<std::array<T, kCount>> loaded = {};
      for_lanes(mask, [&](int lane) {
        std::memcpy(&loaded[lane], memory.at<kBytes>(lane, Use::Read), kBytes);
      });
      for (size_t i = 0; i < kCount; ++i) {
        Lanes<uint64_t> values;
        for (int lane = 0; lane < kLanes; ++lane) values[lane] = +loaded[lane][i];
        warp.write(parts[i], values, mask);
      }
    };
  }
  return [=](Warp& warp, Mask mask) {
    Locator memory(warp, address);
    Lanes<std::array<T, kCount>> stored;
    for (size_t i = 0; i < kCount; ++i) {
      const Lanes<uint64_t> values = warp.read(parts[i]);
      for (int lane = 0; lane < kLanes; ++lane) stored[lane][i] = static_cast<T>(values[lane]);
    }
    for_lanes(mask, [&](int lane) {
      std::memcpy(memory.at<kBytes>(lane, Use::Write), &stored[lane], kBytes);
      if (memory.address(lane) >= kLocalWindow + kSharedWindow) warp.launch.memory.stored += kBytes;
    });
  };
}

template <typename T>
Action move_vector(Statement& s) {
  if (s.take("v2")) return move<T, 2>(s);
  if constexpr (sizeof(T) < 8) {
    if (s.take("v4")) return move<T, 4>(s);
  }
  return move<T, 1>(s);
}

Action load_or_store(Statement& s, Type type) {
  const bool is_signed = type.kind == Type::Signed;
  if (type.width() == 8) return is_signed ? move_vector<int8_t>(s) : move_vector<uint8_t>(s);
  if (type.width() == 16) return is_signed ? move_vector<int16_t>(s) : move_vector<uint16_t>(s);
  if (type.width() == 32) return is_signed ? move_vector<int32_t>(s) : move_vector<uint32_t>(s);
  return move_vector<uint64_t>(s);
}

/// The new contents, from the old and the operands, all extended as their type is.
using Update = std::function<uint64_t(uint64_t, uint64_t, uint64_t)>;

Update update_of(Statement& s, Type type) {
  using U = uint64_t;
  if (type.kind == Type::Float) {
    if (type.bits < 32 || !s.take("add")) return {};
    return [type](U old, U b, U) -> U {
      if (type.bits == 64) return std::bit_cast<U>(float_value(type, old) + float_value(type, b));
      // In float32, it flushes subnormal operands and results.
      const auto flush = [](double x) { return std::abs(x) < 0x1p-126 ? x * 0 : x; };
      const double sum = flush(flush(float_value(type, old)) + flush(float_value(type, b)));
      return std::bit_cast<uint32_t>(static_cast<float>(sum));
    };
  }
  const U sign = type.kind == Type::Signed ? U{1} << 63 : 0;
  if (s.take("cas")) return [](U old, U b, U c) { return old == b ? c : old; };
  if (s.take("exch")) return [](U, U b, U) { return b; };
  if (s.take("add")) return [](U old, U b, U) { return old + b; };
  if (s.take("inc")) return [](U old, U b, U) { return old >= b ? 0 : old + 1; };
  if (s.take("and")) return [](U old, U b, U) { return old & b; };
  if (s.take("or")) return [](U old, U b, U) { return old | b; };
  if (s.take("xor")) return [](U old, U b, U) { return old ^ b; };
  if (s.take("min")) return [=](U old, U b, U) { return (old ^ sign) < (b ^ sign) ? old : b; };
  if (s.take("max")) return [=](U old, U b, U) { return (old ^ sign) < (b ^ sign) ? b : old; };
  return {};
}

template <size_t kBytes>
Action atomic(Statement& s, Type type) {
  const Update update = update_of(s, type);
  if (!update) return {};
  const size_t first = s.name == "atom";
  const Address address(take_space(s), s.arguments.at(first));
  return [=, target = s.operand(0), b = s.operand(first + 1),
          c = s.operand(s.arguments.size() - 1)](Warp& warp, Mask mask) {
    Locator memory(warp, address);
    const Lanes<uint64_t> x = warp.read(b), y = warp.read(c);
    Lanes<uint64_t> old = {};
    for_lanes(mask, [&](int lane) {
      std::byte* data = memory.at<kBytes>(lane, Use::Atomic);
      std::memcpy(&old[lane], data, kBytes);
      const uint64_t next = update(type.extend(old[lane]), type.extend(x[lane]), y[lane]);
      std::memcpy(data, &next, kBytes);
    });
    if (first) warp.write(target, old, mask);
  };
}

/// The destination holds poison until the copy is waited for. Bytes beyond the source's are 0.
template <size_t kBytes>
Action start_copy(Statement& s) {
  if (!s.take("global") || take_space(s) != Space::Shared) return {};
  const Address to(Space::Shared, s.arguments[0]), from(Space::Global, s.arguments[1]);
  return [=, size = s.operand<uint32_t>(s.arguments.size() - 1)](Warp& warp, Mask mask) {
    Locator target(warp, to), source(warp, from);
    for_lanes(mask, [&](int lane) {
      const uint32_t bytes = warp.cells<uint32_t>(size)[lane];
      if (bytes > kBytes) fault(kLaunchFailed, "the source is larger than the copy");
      if (source.address(lane) % kBytes != 0) fault(kMisalignedAddress, "the source is misaligned");
      PendingCopy copy{lane, warp.committed_groups[lane], target.address(lane), kBytes, {}};
      if (bytes == kBytes) {
        std::memcpy(&copy.data, source.at<kBytes>(lane, Use::Read), kBytes);
      } else if (bytes > 0) {
        std::memcpy(&copy.data, warp.launch.memory.at(source.address(lane), bytes), bytes);
      }
      std::fill_n(target.at<kBytes>(lane, Use::Write), kBytes, kPoison);
      warp.copies.push_back(copy);
    });
  };
}

/// Completes the copies of all but each lane's `left` latest groups.
void finish_copies(Warp& warp, Mask mask, int64_t left) {
  std::erase_if(warp.copies, [&](const PendingCopy& copy) {
    if (!(mask >> copy.lane & 1) || copy.group + left >= warp.committed_groups[copy.lane])
      return false;
    for (size_t i = 0; i < copy.bytes; i += 4)
      std::memcpy(warp.shared.at<4>(copy.destination + i, Use::Write), &copy.data[i], 4);
    return true;
  });
}

Action asynchronous_copy(Statement& s) {
  if (s.take("commit_group")) {
    return [](Warp& warp, Mask mask) {
      for_lanes(mask, [&](int lane) { ++warp.committed_groups[lane]; });
    };
  }
  if (s.take("wait_all")) return [](Warp& warp, Mask mask) { finish_copies(warp, mask, -1); };
  if (s.take("wait_group")) {
    return [left = s.arguments.at(0).value.value_or(0)](Warp& warp, Mask mask) {
      finish_copies(warp, mask, left);
    };
  }
  const std::optional<int64_t> bytes = s.arguments.at(2).value;
  if (bytes == 4) return start_copy<4>(s);
  if (bytes == 8) return start_copy<8>(s);
  return bytes == 16 ? start_copy<16>(s) : Action{};
}

Action convert_address(Statement& s) {
  const bool to_space = s.take("to");
  const Space space = take_space(s);
  const uint64_t window = space == Space::Shared  ? kSharedWindow
                          : space == Space::Local ? kLocalWindow
                                                  : 0;
  const uint64_t change = to_space ? -window : window;
  return lanewise<uint64_t, uint64_t>(s, [=](uint64_t address) { return address + change; });
}

}  // namespace

std::function<MatrixRows(Warp&)> decode_rows(Statement& s, int rows) {
  return [rows, address = Address(take_space(s), s.arguments.at(1))](Warp& warp) {
    Locator memory(warp, address);
    MatrixRows loaded;
    for (int row = 0; row < rows; ++row)
      std::memcpy(&loaded[row], memory.at<16>(row, Use::Read), 16);
    return loaded;
  };
}

Action decode_access(Statement& s) {
  take_hints(s);
  if (s.name == "ld" || s.name == "st") return load_or_store(s, s.types.at(0));
  if (s.name == "cvta") return convert_address(s);
  if (s.name == "cp" && s.take("async")) return asynchronous_copy(s);
  if (s.name == "atom" || s.name == "red") {
    const Type type = s.types.at(0);
    if (type.bits == 16) return atomic<2>(s, type);
    return type.bits == 32 ? atomic<4>(s, type) : atomic<8>(s, type);
  }
  if (s.name == "membar" || s.name == "fence") {
    s.modifiers.clear();
    return [](Warp&, Mask) {};
  }
  return {};
}

}  // namespace stand_in
