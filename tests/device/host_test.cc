// A saved executable for a GPU, through the C++ and C interfaces. This program links the VM and the
// stand-in for the driver, and no compiler.

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <string>
#include <vector>

#include "supple/c_api.h"
#include "supple/versioned_tensor.h"
#include "supple/vm.h"
#include "vm/cuda/context.h"

extern "C" int64_t stand_in_count(const char* name);

namespace supple {
namespace {

using Floats = std::vector<float>;
using Ints = std::vector<int64_t>;

constexpr const char* kFile = SUPPLE_TEST_DATA "/released/cuda-1.supple";
constexpr std::array<float, 6> kX = {1, 5, 2, -1, 0, -2};
constexpr std::array<int64_t, 2> kRows = {1, 2};

/// One row is in range, and two are not.
std::map<std::string, Value> inputs(int64_t rows = 1) {
  return {{"x", Tensor::borrow(DType::F32, {2, 3}, kX.data())},
          {"rows", Tensor::borrow(DType::I64, {rows}, kRows.data())}};
}

template <typename T = float>
std::vector<T> values_of(const Value& value) {
  const Tensor tensor = value.tensor().to_host();
  return {tensor.data<T>(), tensor.data<T>() + tensor.size()};
}

class Device : public ::testing::Test {
 protected:
  void SetUp() override {
#ifndef __x86_64__
    GTEST_SKIP() << "the file holds x86-64 code";
#endif
  }
};

TEST_F(Device, AReleasedExecutableGivesItsResults) {
  VM vm(Executable::load(kFile));
  EXPECT_EQ(vm.device(), 0);
  try {
    vm.run(inputs(2));
    ADD_FAILURE() << "an index out of range is accepted";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "the pick: index 2 is out of range for an axis of size 2");
  }
  const std::vector<Value> outputs = vm.run(inputs());
  EXPECT_FALSE(outputs[0].tensor().device());
  EXPECT_EQ(values_of(outputs[0]), (Floats{26, 34, 0, 0}));
  EXPECT_EQ(values_of<int64_t>(outputs[1]), (Ints{3, 5}));
  EXPECT_EQ(values_of(outputs[2]), (Floats{-1, 0, -2}));
  EXPECT_EQ(values_of(outputs[3]), (Floats{0, 5, 0}));
}

TEST_F(Device, TensorsAndStateStayOnTheDevice) {
  VM vm(Executable::load(kFile), {.state = {{"sum", "next"}}, .device_outputs = true});
  std::map<std::string, Value> given = inputs();
  for (auto& [name, value] : given)
    value = Tensor::from_dlpack(value.tensor().to_device(0).to_dlpack());
  vm.run(given);

  const int64_t before = stand_in_count("bytes in");
  const std::vector<Value> outputs = vm.run(given);
  // Only the positions that the host has found go to the device.
  EXPECT_EQ(stand_in_count("bytes in") - before, 2 * sizeof(int64_t));
  EXPECT_EQ(outputs[1].tensor().device(), 0);
  EXPECT_EQ(values_of<int64_t>(outputs[1]), (Ints{3, 5}));
  EXPECT_EQ(values_of(vm.state("sum")), (Floats{0, 10, 0}));
}

TEST_F(Device, AReadOnlyTensorIsNoBufferInEitherMemory) {
  VM vm(Executable::load(kFile));
  const Tensor room = Tensor::empty(DType::F32, {4});
  for (const Tensor& each : {room, room.to_device(0)}) {
    DLManagedTensorVersioned* managed = each.to_dlpack_versioned();
    VersionedTensor::of(managed)->flags = VersionedTensor::kReadOnly;
    const std::string& name = vm.signature().outputs[0].name;
    try {
      vm.run(inputs(), {.buffers = {{name, Tensor::from_dlpack_versioned(managed)}}});
      ADD_FAILURE() << "it is accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.what(), "output '" + name + "': its buffer is read-only");
    }
  }
}

TEST_F(Device, CKeepsATensorForAStreamThatStillReadsIt) {
  const vm::cuda::Context& context = vm::cuda::Context::of(0);
  const vm::cuda::Current current(context);
  const auto stream = context.make_stream(vm::cuda::kNonBlockingStream);
  supple_value* value = nullptr;
  DLManagedTensorVersioned* managed = inputs()["x"].tensor().to_device(0).to_dlpack_versioned();
  const void* data = VersionedTensor::of(managed)->dl_tensor.data;
  ASSERT_EQ(supple_value_from_dlpack_versioned(managed, &value), nullptr);
  ASSERT_EQ(supple_value_to_dlpack_versioned(value, &managed), nullptr);
  EXPECT_EQ(Tensor::from_dlpack_versioned(managed).data(), data);

  std::array<float, 6> read = {};
  vm::cuda::driver().copy_out(read.data(), vm::cuda::address_of(data), sizeof read, stream.get());
  ASSERT_EQ(supple_value_keep_for_stream(value, stream.get()), nullptr);
  supple_value_free(value);
  vm::cuda::driver().wait_for_stream(stream.get());
  EXPECT_EQ(read, kX);
}

TEST_F(Device, CTakesAndGivesDeviceTensors) {
  supple_executable* executable = nullptr;
  supple_vm* vm = nullptr;
  ASSERT_EQ(supple_executable_load(kFile, &executable), nullptr);
  supple_vm_options options = {.size = sizeof options, .device = 1, .device_outputs = 1};
  supple_error* error = supple_vm_create(executable, &options, &vm);
  ASSERT_NE(error, nullptr);
  EXPECT_TRUE(std::string(supple_error_message(error)).starts_with("there is no CUDA device 1"));
  supple_error_free(error);
  options.device = 0;
  ASSERT_EQ(supple_vm_create(executable, &options, &vm), nullptr);

  supple_value *x = nullptr, *rows = nullptr, *copy = nullptr;
  ASSERT_EQ(supple_value_from_dlpack(inputs()["x"].tensor().to_device(0).to_dlpack(), &x), nullptr);
  ASSERT_EQ(supple_value_from_dlpack(inputs()["rows"].tensor().to_dlpack(), &rows), nullptr);
  const std::array<supple_named_value, 2> named = {{{"x", x}, {"rows", rows}}};
  std::array<supple_value*, 4> outputs = {};
  ASSERT_EQ(supple_vm_run(vm, named.data(), 2, nullptr, outputs.data(), 4), nullptr);
  supple_vm_free(vm);
  supple_executable_free(executable);

  DLTensor view;
  ASSERT_EQ(supple_value_view(outputs[0], &view), nullptr);
  EXPECT_EQ(view.device.device_type, kDLCUDA);
  ASSERT_EQ(supple_value_to_host(outputs[0], &copy), nullptr);
  ASSERT_EQ(supple_value_view(copy, &view), nullptr);
  ASSERT_EQ(view.device.device_type, kDLCPU);
  EXPECT_EQ(static_cast<const float*>(view.data)[1], 34);
  for (supple_value* value : outputs) supple_value_free(value);
  for (supple_value* value : {x, rows, copy}) supple_value_free(value);
}

}  // namespace
}  // namespace supple
