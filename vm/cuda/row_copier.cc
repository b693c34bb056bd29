#include "vm/cuda/row_copier.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "vm/cuda/device.h"

namespace supple::vm::cuda {
namespace {

constexpr const char* kEntry = "supple_copy_rows";
constexpr int64_t kThreads = 256, kMostBlocks = 4096;
constexpr size_t kMostPieces = UINT16_MAX;
constexpr int64_t kWideUnit = 16;
/// So many pieces need no table, which would be a copy of its own: a past and what follows it.
constexpr size_t kPiecesAsParameters = 2;

int64_t number_of(const std::byte* address) { return reinterpret_cast<int64_t>(address); }

}  // namespace

struct RowCopier::Piece {
  int64_t to, from;
  int64_t saved;  ///< Where the old bytes go, without gaps; or 0.
  int64_t bytes, width, to_pitch, from_pitch;
  int64_t unit;  ///< The bytes that a thread moves at once: 1 or `kWideUnit`.
};

// Each row of the grid takes a piece: one of the two among the parameters, or from `table` if that
// is not 0.
const char* const RowCopier::kPtx = R"(
.visible .entry supple_copy_rows(.param .u64 to, .param .u64 from, .param .u64 saved,
    .param .u64 bytes, .param .u64 width, .param .u64 to_pitch, .param .u64 from_pitch,
    .param .u64 unit, .param .u64 to_2, .param .u64 from_2, .param .u64 saved_2,
    .param .u64 bytes_2, .param .u64 width_2, .param .u64 to_pitch_2, .param .u64 from_pitch_2,
    .param .u64 unit_2, .param .u64 table, .param .u64 failure, .param .u64 tag) {
  .reg .pred %is_second, %has_table, %is_done, %is_wide, %reads, %saves;
  .reg .b32 %thread, %block, %threads, %blocks, %piece, %byte, %old_byte;
  .reg .b64 %to, %from, %saved, %bytes, %width, %to_pitch, %from_pitch, %unit, %table;
  .reg .b64 %at, %step, %row, %column, %source, %target, %copy, %low, %high, %old_low, %old_high;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u64 %saved, [saved];
  ld.param.u64 %bytes, [bytes];
  ld.param.u64 %width, [width];
  ld.param.u64 %to_pitch, [to_pitch];
  ld.param.u64 %from_pitch, [from_pitch];
  ld.param.u64 %unit, [unit];
  ld.param.u64 %table, [table];
  setp.ne.u64 %has_table, %table, 0;
  mov.u32 %piece, %ctaid.y;
  setp.ne.u32 %is_second, %piece, 0;
  @%is_second ld.param.u64 %to, [to_2];
  @%is_second ld.param.u64 %from, [from_2];
  @%is_second ld.param.u64 %saved, [saved_2];
  @%is_second ld.param.u64 %bytes, [bytes_2];
  @%is_second ld.param.u64 %width, [width_2];
  @%is_second ld.param.u64 %to_pitch, [to_pitch_2];
  @%is_second ld.param.u64 %from_pitch, [from_pitch_2];
  @%is_second ld.param.u64 %unit, [unit_2];
  mad.wide.u32 %table, %piece, 64, %table;
  @%has_table ld.v2.u64 {%to, %from}, [%table];
  @%has_table ld.v2.u64 {%saved, %bytes}, [%table+16];
  @%has_table ld.v2.u64 {%width, %to_pitch}, [%table+32];
  @%has_table ld.v2.u64 {%from_pitch, %unit}, [%table+48];
  setp.ne.u64 %is_wide, %unit, 1;
  setp.ne.u64 %reads, %from, 0;
  setp.ne.u64 %saves, %saved, 0;
  mov.u32 %thread, %tid.x;
  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %blocks, %nctaid.x;
  cvt.u64.u32 %at, %thread;
  mad.wide.u32 %at, %block, %threads, %at;
  mul.lo.u64 %at, %at, %unit;
  mul.wide.u32 %step, %blocks, %threads;
  mul.lo.u64 %step, %step, %unit;
  mov.u32 %byte, 0;
  mov.u64 %low, 0;
  mov.u64 %high, 0;
NEXT:
  setp.ge.u64 %is_done, %at, %bytes;
  @%is_done ret;
  div.u64 %row, %at, %width;
  mul.lo.u64 %column, %row, %width;
  sub.u64 %column, %at, %column;
  mad.lo.u64 %source, %row, %from_pitch, %column;
  add.u64 %source, %source, %from;
  mad.lo.u64 %target, %row, %to_pitch, %column;
  add.u64 %target, %target, %to;
  add.u64 %copy, %saved, %at;
  add.u64 %at, %at, %step;
  @%is_wide bra WIDE;
  @%reads ld.u8 %byte, [%source];
  @%saves ld.u8 %old_byte, [%target];
  @%saves st.u8 [%copy], %old_byte;
  st.u8 [%target], %byte;
  bra NEXT;
WIDE:
  @%reads ld.v2.u64 {%low, %high}, [%source];
  @%saves ld.v2.u64 {%old_low, %old_high}, [%target];
  @%saves st.v2.u64 [%copy], {%old_low, %old_high};
  st.v2.u64 [%target], {%low, %high};
  bra NEXT;
}
)";

void RowCopier::copy(std::span<const RowCopy> copies) {
  while (!copies.empty()) {
    const std::span batch = copies.first(std::min(copies.size(), kMostPieces));
    copies = copies.subspan(batch.size());
    std::vector<Piece> pieces;
    for (const RowCopy& each : batch) pieces.push_back(prepare(each));
    // A copy is listed only once it is queued, and then nothing may fail.
    const size_t room = undoing_.size() + batch.size();
    if (room > undoing_.capacity()) undoing_.reserve(2 * room);
    launch(pieces);
    for (size_t i = 0; i < batch.size(); ++i) {
      const RowCopy& done = batch[i];
      if (pieces[i].saved == 0) continue;
      undoing_.push_back(
          {done.to, pointer_to(pieces[i].saved), done.rows, done.width, done.to_pitch, done.width});
    }
  }
}

RowCopier::Piece RowCopier::prepare(const RowCopy& copy) {
  const int64_t bytes = copy.rows * copy.width;
  int64_t saved = 0;
  if (copy.is_undone_on_failure) {
    saved_.push(device_.make_storage(bytes));
    saved = number_of(saved_.values().back().data);
  }
  const int64_t to = number_of(copy.to), from = number_of(copy.from);
  const bool is_wide = (to | from | copy.width | copy.to_pitch | copy.from_pitch) % kWideUnit == 0;
  return {to,         from,          saved,           bytes,
          copy.width, copy.to_pitch, copy.from_pitch, is_wide ? kWideUnit : 1};
}

void RowCopier::launch(std::span<const Piece> pieces) {
  std::array<int64_t, kPiecesAsParameters * sizeof(Piece) / sizeof(int64_t) + 1> arguments = {};
  const auto bytes = std::as_bytes(pieces);
  const bool has_table = pieces.size() > kPiecesAsParameters;
  const Held table(heap_, has_table ? device_.make_storage(std::ssize(bytes)) : Register{});
  if (has_table) {
    device_.copy_in(table.get().data, bytes);
  } else {
    std::memcpy(arguments.data(), bytes.data(), bytes.size());
  }
  arguments.back() = number_of(table.get().data);
  int64_t most_units = 1;
  for (const Piece& piece : pieces) most_units = std::max(most_units, piece.bytes / piece.unit);
  const std::array<int64_t, 3> grid = {std::min((most_units - 1) / kThreads + 1, kMostBlocks),
                                       std::ssize(pieces), 1};
  device_.launch(kEntry, grid, kThreads, 0, arguments);
}

/// One at a time, they need no table, and so no memory.
void RowCopier::roll_back() {
  for (; !undoing_.empty(); undoing_.pop_back()) launch(std::array{prepare(undoing_.back())});
}

void RowCopier::commit() {
  undoing_.clear();
  saved_.pop(saved_.values().size());
}

}  // namespace supple::vm::cuda
