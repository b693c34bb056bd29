#pragma once

#include <cstddef>
#include <string>

// NOLINTBEGIN(readability-identifier-naming): the driver's own names
struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUmod_st;
struct CUstream_st;
// NOLINTEND(readability-identifier-naming)

/// The VM's device: an NVIDIA GPU. Nothing here runs until an executable or a tensor needs one.
namespace supple::vm::cuda {

// The driver's constants and calls are declared here, so that the VM builds without the CUDA
// Toolkit. tests/python/test_cuda_header.py compares them with cuda.h, by the names in the comments
// and the strings.

using Address = unsigned long long;  // NOLINT(google-runtime-int): CUdeviceptr

constexpr int kOutOfMemory = 2;              // CUDA_ERROR_OUT_OF_MEMORY
constexpr int kNoDevice = 100;               // CUDA_ERROR_NO_DEVICE
constexpr int kUnsupportedPtxVersion = 222;  // CUDA_ERROR_UNSUPPORTED_PTX_VERSION
constexpr int kImplicitCapture = 906;        // CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
constexpr int kMajorCapability = 75;         // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kMinorCapability = 76;         // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
constexpr int kMostDynamicShared = 8;        // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
constexpr int kErrorLog = 5;                 // CU_JIT_ERROR_LOG_BUFFER
constexpr int kErrorLogSize = 6;             // CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
constexpr int kBlockingStream = 0;           // CU_STREAM_DEFAULT
constexpr int kNonBlockingStream = 1;        // CU_STREAM_NON_BLOCKING
constexpr int kNotCapturing = 0;             // CU_STREAM_CAPTURE_STATUS_NONE
constexpr int kRelaxedCapture = 2;           // CU_STREAM_CAPTURE_MODE_RELAXED
constexpr int kMemoryType = 2;               // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
constexpr int kPinnedMemory = 1;             // CU_MEMORYTYPE_HOST
constexpr int kUntimedEvent = 2;             // CU_EVENT_DISABLE_TIMING

void* find_symbol(void* library, const char* name);
/// Throws `Error` with the driver's words for `status`, or `OutOfMemory`.
[[noreturn]] void fail_call(const char* name, int status);

template <typename... Parameters>
struct Call {
  using Function = int (*)(Parameters...);

  Call(void* library, const char* symbol)
      : name(symbol), attempt(reinterpret_cast<Function>(find_symbol(library, symbol))) {}

  void operator()(Parameters... arguments) const {
    if (const int status = attempt(arguments...)) fail_call(name, status);
  }

  const char* name;
  Function attempt;  ///< Gives the status, and throws nothing.
};

struct Driver {
  void* library;
  Call<unsigned> init{library, "cuInit"};
  Call<int*> version{library, "cuDriverGetVersion"};
  Call<int, const char**> error_text{library, "cuGetErrorString"};
  Call<int*> count_devices{library, "cuDeviceGetCount"};
  Call<int*, int> get_device{library, "cuDeviceGet"};
  Call<char*, int, int> device_name{library, "cuDeviceGetName"};
  Call<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};
  Call<CUctx_st**, int> retain_context{library, "cuDevicePrimaryCtxRetain"};
  Call<CUctx_st*> push_context{library, "cuCtxPushCurrent_v2"};
  Call<CUctx_st**> pop_context{library, "cuCtxPopCurrent_v2"};
  Call<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  Call<CUstream_st**, unsigned> create_stream{library, "cuStreamCreate"};
  Call<CUstream_st*> destroy_stream{library, "cuStreamDestroy_v2"};
  Call<CUstream_st*> wait_for_stream{library, "cuStreamSynchronize"};
  Call<CUstream_st*, int*> capture_status{library, "cuStreamIsCapturing"};
  Call<CUevent_st**, unsigned> create_event{library, "cuEventCreate"};
  Call<CUevent_st*> destroy_event{library, "cuEventDestroy_v2"};
  Call<CUevent_st*, CUstream_st*> record_event{library, "cuEventRecord"};
  Call<CUevent_st*> wait_for_event{library, "cuEventSynchronize"};
  Call<CUmod_st**, const void*, unsigned, int*, void**> load_module{library, "cuModuleLoadDataEx"};
  Call<CUmod_st*> unload_module{library, "cuModuleUnload"};
  Call<CUfunc_st**, CUmod_st*, const char*> find_entry{library, "cuModuleGetFunction"};
  Call<CUfunc_st*, int, int> set_attribute{library, "cuFuncSetAttribute"};
  Call<CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
       CUstream_st*, void**, void**>
      launch{library, "cuLaunchKernel"};
  Call<Address*, size_t> allocate{library, "cuMemAlloc_v2"};
  Call<Address> free{library, "cuMemFree_v2"};
  Call<void**, size_t> allocate_pinned{library, "cuMemAllocHost_v2"};
  Call<void*> free_pinned{library, "cuMemFreeHost"};
  Call<unsigned, int*, void**, Address> describe_memory{library, "cuPointerGetAttributes"};
  Call<Address, const void*, size_t, CUstream_st*> copy_in{library, "cuMemcpyHtoDAsync_v2"};
  Call<void*, Address, size_t, CUstream_st*> copy_out{library, "cuMemcpyDtoHAsync_v2"};
  Call<Address, Address, size_t, CUstream_st*> copy_within{library, "cuMemcpyDtoDAsync_v2"};
  Call<Address, unsigned char, size_t, CUstream_st*> fill{library, "cuMemsetD8Async"};
};

/// Loads libcuda.so.1 the first time. Throws `Error` if there is none, or no device.
const Driver& driver();

/// Registers and tensors hold a device's addresses as pointers, which the host never follows.
inline Address address_of(const void* data) { return reinterpret_cast<Address>(data); }
inline std::byte* pointer_to(Address address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace supple::vm::cuda
