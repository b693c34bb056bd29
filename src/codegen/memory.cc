#include "codegen/memory.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/MDBuilder.h>

#include <algorithm>
#include <bit>

#include "codegen/dims.h"
#include "kernel/gpu.h"

namespace supple::codegen {
namespace {

/// Up to this stride, whole vectors and shuffles beat a load for each lane.
constexpr int64_t kMaxShuffledStride = 4;
/// In a vector of AVX-512.
constexpr int kWords = 16;

/// One load or store, of values as memory holds them.
class Access {
 public:
  Access(Emitter& e, const kernel::Buffer& buffer, const Dim& index)
      : e_(e),
        ir_(e.ir),
        buffer_(buffer),
        index_(index),
        linear_(e.linear(index)),
        element_(buffer->type == DType::Bool ? e.ir.getInt8Ty() : e.type_of(buffer->type)),
        align_(size_of(buffer->type)) {
    // A GPU's threads would part ways at a guard, and wait for each other on both sides.
    if (e.device && linear_ && linear_->guard != 1) linear_.reset();
  }

  Value* load() {
    if (!linear_) return gather();
    const Dim& stride = linear_->stride;
    return guarded([&] { return gather(); },
                   [&] {
                     return choose(
                         eq(stride, 1), [&] { return load_contiguous(0, mask()); },
                         [&] { return load_other(stride); });
                   });
  }

  void store(Value* value) {
    const auto scattered = [&] { return scatter(value); };
    if (!linear_) {
      scattered();
      return;
    }
    guarded(scattered, [&] {
      if (linear_->stride == 0) return store_uniform(value);
      return choose(
          eq(linear_->stride, 1), [&] { return store_contiguous(value); },
          [&] { return mask() ? scatter(value) : store_strided(value); });
    });
  }

 private:
  int width() const { return e_.gang->width; }
  Value* mask() const { return e_.gang->mask; }
  llvm::Type* vector_type() const { return llvm::FixedVectorType::get(element_, width()); }

  Value* choose(const Dim& condition, const Emitter::Code& yes, const Emitter::Code& no) {
    if (const auto known = condition.constant()) return *known ? yes() : no();
    return e_.branch(emit_condition(e_, condition), yes, no);
  }

  Value* guarded(const Emitter::Code& otherwise, const Emitter::Code& linear) {
    return choose(linear_->guard, linear, otherwise);
  }

  Placed address(int64_t offset = 0) {
    return emit_address(e_, buffer_, linear_->base + offset).base;
  }

  /// Of the element `offset` after the first lane's. A GPU has vector accesses only where it is
  /// known.
  llvm::Align alignment(int64_t offset = 0) const {
    if (!e_.device || !linear_) return align_;
    llvm::Align known(kernel::gpu::kVectorBytes);
    while (known > align_ &&
           !exact_quotient(linear_->base + offset,
                           static_cast<int64_t>(known.value() / align_.value()))) {
      known = known.previous();
    }
    return known;
  }

  /// Says that the instruction does not overlap other buffers. That is not quite true, since
  /// a kernel may work in place; but it reads an element before it writes it, so a load may always
  /// move earlier. Hence only stores and loads that can leave a loop are marked, and the marks are
  /// dropped before instructions are scheduled.
  Value* mark(llvm::Instruction* access) {
    const auto number =
        std::ranges::find(e_.buffers, buffer_, [](auto& entry) { return entry.first; }) -
        e_.buffers.begin();
    llvm::MDBuilder metadata(ir_.getContext());
    llvm::MDNode* type =
        metadata.createTBAAScalarTypeNode(str(number), metadata.createTBAARoot("buffers"));
    access->setMetadata(llvm::LLVMContext::MD_tbaa,
                        metadata.createTBAAStructTagNode(type, type, 0));
    return access;
  }

  Value* load_at(const Placed& address, llvm::Type* type, llvm::Align align,
                 Value* lanes = nullptr) {
    // Told of more alignment, LLVM joins three neighbouring loads into one of four, which may reach
    // past the end of a tensor. Shared memory ends at a whole vector.
    if (e_.device && buffer_->space == kernel::Space::Global) {
      align = llvm::commonAlignment(align, type->getPrimitiveSizeInBits() / 8);
    }
    llvm::Instruction* load = nullptr;
    if (lanes) {
      load = ir_.CreateMaskedLoad(type, address.value, align_, lanes,
                                  llvm::Constant::getNullValue(type));
    } else {
      load = ir_.CreateAlignedLoad(type, address.value, align);
    }
    const bool invariant = e_.home(address.depth) + 1 < e_.scopes.size();
    return invariant ? mark(load) : load;
  }

  Value* load_contiguous(int64_t offset, Value* lanes) {
    return load_at(address(offset), vector_type(), alignment(offset), lanes);
  }

  /// For a stride that is not 1.
  Value* load_other(const Dim& stride) {
    const auto uniform = [&] { return load_at(address(), element_, alignment()); };
    if (const shape::Range range = stride.range(); range.min >= 0 && range.max <= 1)
      return uniform();
    const int64_t known = stride.constant().value_or(0);
    if (known == -1) {
      Value* lanes = mask() ? ir_.CreateVectorReverse(mask()) : nullptr;
      return ir_.CreateVectorReverse(load_contiguous(1 - width(), lanes));
    }
    if (known > 1 && known <= kMaxShuffledStride && !mask()) return load_shuffled(known);
    return choose(eq(stride, 0), uniform,
                  [&] { return e_.gang->prefix ? load_strided() : gather(); });
  }

  /// The last vector ends at the last lane's element, so nothing beyond that is read.
  Value* load_shuffled(int64_t stride) {
    const int64_t span = stride * (width() - 1) + 1;
    Value* result = llvm::PoisonValue::get(vector_type());
    for (int64_t next = 0; next < span; next += width()) {
      const int64_t start = std::min(next, span - width());
      std::vector<int> picks;
      for (int lane = 0; lane < width(); ++lane) {
        const int64_t position = lane * stride;
        const bool here = position >= next && position < start + width();
        picks.push_back(here ? width() + position - start : lane);
      }
      result = ir_.CreateShuffleVector(result, load_contiguous(start, nullptr), picks);
    }
    return result;
  }

  Value* lane_address(const Dim& lane) {
    Value* first = address().value;
    return ir_.CreateGEP(element_, first, emit_dim(e_, linear_->stride * lane));
  }

  Value* load_each(const std::function<Value*(int)>& address_of) {
    Value* result = llvm::PoisonValue::get(vector_type());
    for (int lane = 0; lane < width(); ++lane) {
      Value* one = ir_.CreateAlignedLoad(element_, address_of(lane), align_);
      result = ir_.CreateInsertElement(result, one, lane);
    }
    return result;
  }

  /// Inactive lanes repeat the last active one, which needs no branches.
  Value* load_strided() {
    return load_each([&](int lane) { return lane_address(min(lane, max(e_.gang->last, 0))); });
  }

  Value* pointers(const Address& at) {
    return e_.varying(at.offsets ? ir_.CreateGEP(element_, at.base.value, at.offsets)
                                 : at.base.value);
  }

  /// Lanes at fixed offsets within one vector are a load and a shuffle. Null for any others.
  Value* load_permuted(const Address& at) {
    const auto* offsets = llvm::dyn_cast<llvm::ConstantDataVector>(at.offsets);
    if (!offsets || mask()) return nullptr;
    std::vector<int> picks;
    for (int lane = 0; lane < width(); ++lane) {
      const uint64_t offset = offsets->getElementAsInteger(lane);
      if (std::cmp_greater_equal(offset, width())) return nullptr;
      picks.push_back(static_cast<int>(offset));
    }
    const auto [first, last] = std::ranges::minmax(picks);
    std::vector<llvm::Constant*> wanted;
    for (int lane = 0; lane < width(); ++lane)
      wanted.push_back(ir_.getInt1(lane >= first && lane <= last));
    return ir_.CreateShuffleVector(
        load_at(at.base, vector_type(), align_, llvm::ConstantVector::get(wanted)), picks);
  }

  Value* gather() {
    const Address at = emit_address(e_, buffer_, index_);
    if (!at.offsets) return load_at(at.base, element_, align_);
    if (Value* permuted = load_permuted(at)) return permuted;
    const bool may_be_near = !e_.device && !mask() && width() == kWords &&
                             align_ == sizeof(float) && e_.target.has("avx512f");
    return may_be_near ? gather_near(at, 2) : gather_each(at);
  }

  /// Lanes that lie between the first and the last, within a few `vectors`, as they do when an
  /// image is resized, are picked from those. That takes a third of the time of a gather.
  Value* gather_near(const Address& at, int vectors) {
    if (vectors > 4) return gather_each(at);
    Value* first = ir_.CreateExtractElement(at.offsets, uint64_t{0});
    Value* apart = ir_.CreateSub(at.offsets, e_.varying(first));
    Value* last = ir_.CreateExtractElement(apart, kWords - 1);
    Value* is_near = ir_.CreateAnd(
        ir_.CreateICmpULT(last, llvm::ConstantInt::get(last->getType(), int64_t{vectors} * kWords)),
        ir_.CreateNot(e_.any(ir_.CreateICmpUGT(apart, e_.varying(last)))));
    const auto pick = [&] {
      llvm::Type* words = llvm::FixedVectorType::get(ir_.getInt32Ty(), kWords);
      Value* picks = ir_.CreateTrunc(apart, words);
      Value* start = ir_.CreateGEP(element_, at.base.value, first);
      Value* wanted =
          ir_.CreateLShr(ir_.getInt64(UINT64_MAX),
                         ir_.CreateSub(ir_.getInt64(63), ir_.CreateZExt(last, ir_.getInt64Ty())));
      const auto part = [&](int number) {
        Value* bits =
            ir_.CreateTrunc(ir_.CreateLShr(wanted, int64_t{number} * kWords), ir_.getInt16Ty());
        return ir_.CreateMaskedLoad(
            words, ir_.CreateConstGEP1_64(words, start, number), align_,
            ir_.CreateBitCast(bits, llvm::FixedVectorType::get(ir_.getInt1Ty(), kWords)),
            llvm::Constant::getNullValue(words));
      };
      const auto from = [&](int number) {
        return ir_.CreateIntrinsic(words, llvm::Intrinsic::x86_avx512_vpermi2var_d_512,
                                   {part(number), picks, part(number + 1)});
      };
      Value* found = from(0);
      if (vectors > 2)
        found = ir_.CreateSelect(
            ir_.CreateICmpULT(picks, llvm::ConstantInt::get(words, int64_t{2} * kWords)), found,
            from(2));
      return ir_.CreateBitCast(found, vector_type());
    };
    return e_.branch(is_near, pick, [&] { return gather_near(at, 2 * vectors); });
  }

  Value* gather_each(const Address& at) {
    if (e_.device || (e_.target.has("avx512f") && align_ >= sizeof(float))) {
      return ir_.CreateMaskedGather(vector_type(), pointers(at), align_, mask(),
                                    llvm::Constant::getNullValue(vector_type()));
    }
    // Elsewhere LLVM would take a vector of pointers apart, and branch around each lane's load.
    // Offsets are narrower and often constant, and inactive lanes can repeat an active one.
    Value* offsets = at.offsets;
    if (mask()) {
      offsets =
          e_.select(mask(), offsets, ir_.CreateExtractElement(offsets, e_.first_active_lane()));
    }
    return load_each([&](int lane) {
      return ir_.CreateGEP(element_, at.base.value, ir_.CreateExtractElement(offsets, lane));
    });
  }

  // Stores return null, which tells a branch that there is nothing to merge.

  Value* store_uniform(Value* value) {
    if (is_varying(value)) value = ir_.CreateExtractElement(value, e_.last_active_lane());
    mark(ir_.CreateAlignedStore(value, address().value, alignment()));
    return nullptr;
  }

  /// How many lanes are active, if those are the first and a masked store would be slow for them.
  std::optional<int> known_first_lanes() const {
    const auto* known = llvm::dyn_cast_or_null<llvm::Constant>(mask());
    if (!known || e_.device || e_.target.has("avx512f")) return std::nullopt;
    int count = 0;
    for (int lane = 0; lane < width(); ++lane) {
      if (!known->getAggregateElement(lane)->isOneValue()) continue;
      if (count++ != lane) return std::nullopt;
    }
    return count;
  }

  /// The first `count` lanes, as a plain store for each bit of that number.
  void store_in_pieces(Value* vector, Value* pointer, unsigned count) {
    llvm::Type* element = vector->getType()->getScalarType();
    for (unsigned done = 0; done < count;) {
      const unsigned lanes = std::bit_floor(count - done);
      Value* piece = ir_.CreateShuffleVector(vector, llvm::createSequentialMask(done, lanes, 0));
      mark(ir_.CreateAlignedStore(piece, ir_.CreateConstGEP1_32(element, pointer, done), align_));
      done += lanes;
    }
  }

  Value* store_contiguous(Value* value) {
    Value* pointer = address().value;
    if (const auto count = known_first_lanes()) {
      store_in_pieces(e_.varying(value), pointer, *count);
    } else if (mask()) {
      mark(ir_.CreateMaskedStore(e_.varying(value), pointer, align_, mask()));
    } else {
      mark(ir_.CreateAlignedStore(e_.varying(value), pointer, alignment()));
    }
    return nullptr;
  }

  Value* store_strided(Value* value) {
    for (int lane = 0; lane < width(); ++lane) {
      Value* one = is_varying(value) ? ir_.CreateExtractElement(value, lane) : value;
      mark(ir_.CreateAlignedStore(one, lane_address(lane), align_));
    }
    return nullptr;
  }

  Value* scatter(Value* value) {
    const Address at = emit_address(e_, buffer_, index_);
    ir_.CreateMaskedScatter(e_.varying(value), pointers(at), align_, mask());
    return nullptr;
  }

  Emitter& e_;
  llvm::IRBuilder<>& ir_;
  const kernel::Buffer& buffer_;
  const Dim& index_;
  std::optional<Linear> linear_;
  llvm::Type* element_;
  llvm::Align align_;
};

}  // namespace

Value* emit_load(Emitter& e, const kernel::Buffer& buffer, const Dim& index) {
  Value* value = Access(e, buffer, index).load();
  return buffer->type == DType::Bool ? e.ir.CreateIsNotNull(value) : value;
}

void emit_store(Emitter& e, const kernel::Buffer& buffer, const Dim& index, Value* value) {
  if (buffer->type == DType::Bool) {
    value = e.ir.CreateZExt(value, value->getType()->getWithNewBitWidth(8));
  }
  Access(e, buffer, index).store(value);
}

void emit_prefetch(Emitter& e, const kernel::Buffer& buffer, const Dim& index) {
  const std::optional<Linear> linear = e.linear(index);
  const Address at = emit_address(e, buffer, linear ? linear->base : index);
  Value* pointer = at.base.value;
  if (at.offsets) {
    pointer = e.ir.CreateGEP(e.ir.getIntNTy(8 * size_of(buffer->type)), pointer,
                             e.ir.CreateExtractElement(at.offsets, e.first_active_lane()));
  }
  Value* for_reading = e.ir.getInt32(0);
  Value* second_level = e.ir.getInt32(2);
  Value* data_cache = e.ir.getInt32(1);
  e.ir.CreateIntrinsic(llvm::Intrinsic::prefetch, {e.ir.getPtrTy()},
                       {pointer, for_reading, second_level, data_cache});
}

}  // namespace supple::codegen
