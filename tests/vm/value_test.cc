#include <dlpack/dlpack.h>
#include <gtest/gtest.h>

#include "supple/versioned_tensor.h"
#include "vm/assembler.h"

namespace supple::vm::test {
namespace {

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_EQ(error_of([] { Tensor::empty(DType::F32, {2, -1}); }),
            "float32[2, -1] has a negative dim");
  EXPECT_THROW(Tensor::empty(DType::F32, {INT64_MAX, 2}), Error);
  EXPECT_EQ(Tensor::empty(DType::F32, {INT64_MAX, 2, 0}).bytes(), 0);
}

TEST(Tensor, SharesItsElementsThroughDLPack) {
  const Tensor original = tensor<uint8_t>({2}, {1, 0}, DType::Bool);
  {
    const Tensor shared = Tensor::from_dlpack(original.to_dlpack());
    EXPECT_EQ(shared.data(), original.data());
    EXPECT_EQ(shared.dtype(), DType::Bool);
    EXPECT_EQ(shared.shape(), Ints{2});
    EXPECT_EQ(original.memory().use_count(), 2);
  }
  EXPECT_EQ(original.memory().use_count(), 1);
  EXPECT_THROW(Tensor::empty(DType::I4, {2}).to_dlpack(), Error);
}

TEST(Tensor, CompactsAStridedDLPackTensor) {
  DLManagedTensor* managed = tensor({3, 2}, {1, 2, 3, 4, 5, 6}).to_dlpack();
  Ints strides = {-1, 3};
  managed->dl_tensor.strides = strides.data();
  managed->dl_tensor.byte_offset = 16;
  EXPECT_EQ(values_of(Tensor::from_dlpack(managed)), (Ints{3, 6, 2, 5, 1, 4}));
}

TEST(Tensor, ReleasesADLPackTensorThatItRefuses) {
  const Tensor original = scalar(1);
  DLManagedTensor* managed = original.to_dlpack();
  managed->dl_tensor.device.device_type = kDLOpenCL;
  EXPECT_THROW(Tensor::from_dlpack(managed), Error);
  EXPECT_EQ(original.memory().use_count(), 1);
}

TEST(Tensor, StaysReadOnlyThroughVersionedDLPack) {
  const Tensor original = Tensor::empty(DType::F8E5M2, {2, 3, 4});
  VersionedTensor* managed = VersionedTensor::of(original.to_dlpack_versioned());
  EXPECT_EQ((Ints{managed->major, managed->minor}), (Ints{1, 1}));
  EXPECT_EQ(managed->flags, 0);
  EXPECT_EQ(Ints(managed->dl_tensor.strides, managed->dl_tensor.strides + 3), (Ints{12, 4, 1}));
  managed->flags = VersionedTensor::kReadOnly;
  const Tensor shared = Tensor::from_dlpack_versioned(managed->handle());
  EXPECT_EQ(shared.data(), original.data());
  EXPECT_TRUE(Tensor::from_dlpack_versioned(shared.to_dlpack_versioned()).is_read_only());
  EXPECT_EQ(error_of([&] { shared.to_dlpack(); }),
            "a read-only tensor needs DLPack's versioned form");
}

TEST(Tensor, ReleasesADLPackTensorOfALaterVersion) {
  const Tensor original = scalar(1);
  VersionedTensor* managed = VersionedTensor::of(original.to_dlpack_versioned());
  managed->major = 2;
  EXPECT_EQ(error_of([&] { Tensor::from_dlpack_versioned(managed->handle()); }),
            "the DLPack tensor has version 2.0, and not 1");
  EXPECT_EQ(original.memory().use_count(), 1);
}

TEST(Tensor, KeepsCopiesOfItsStrings) {
  std::string text("a\0b", 3);
  const Tensor made = strings({text, "", "日本"});
  text[0] = 'x';
  EXPECT_EQ(strings_of(made), (Strings{{"a\0b", 3}, "", "日本"}));
  EXPECT_EQ(error_of([&] { made.string(3); }), "string[3] has no string at position 3");
  EXPECT_EQ(error_of([] { scalar(1).string(0); }), "int64[] has no string at position 0");
  EXPECT_EQ(error_of([] { Tensor::of_strings({2}, {}); }),
            "0 strings do not fill a tensor of string[2]");
  EXPECT_EQ(error_of([&] { made.to_dlpack(); }), "DLPack cannot hold string elements");
  EXPECT_THROW(Tensor::empty(DType::String, {1}), Error);
  EXPECT_THROW(Tensor::borrow(DType::String, {1}, &text), Error);
}

TEST(Value, AMapHasAValueForEachKey) {
  EXPECT_EQ(Value::map(strings({"a"}), tensor({1}, {5})).elements().size(), 2);
  EXPECT_THROW(Value::map(strings({"a", "b"}), tensor({1}, {5})), Error);
  EXPECT_THROW(Value::map(scalar(1), scalar(5)), Error);
}

TEST(Value, IsDestroyedAtAnyDepth) {
  const Tensor leaf = scalar(1);
  Value value = leaf;
  for (int depth = 0; depth < 200'000; ++depth) value = Value::sequence({value, value});
  value = {};
  EXPECT_EQ(leaf.memory().use_count(), 1);
  EXPECT_THROW(value.tensor(), Error);
  EXPECT_THROW(value.constructor(), Error);
}

}  // namespace
}  // namespace supple::vm::test
