// The VM for C, and for any language that can call C.
//
// Errors. A function that can fail returns a `supple_error*`, which is null on success and which
// the caller otherwise frees. Its results are then null. No function throws, prints or exits.
// Functions that cannot fail take only valid handles, and give null for a position out of range.
//
// Ownership. A handle that comes through a `T**` is the caller's, to be freed once, in any order: a
// VM keeps its executable alive, and a value its elements. Freeing null does nothing. A `const`
// result lives as long as the handle that it came from. Arguments are only borrowed for the call,
// unless a comment says otherwise.
//
// Threads. Any thread may use any handle, several at once, except while it is being freed.
//
// Growth. An options struct starts with its size; zero the rest to get the defaults:
//     supple_vm_options options = {.size = sizeof options, .threads = 2};
// Later releases append fields to these, and to the structs that Supple returns by pointer.

#pragma once

#include <stddef.h>
#include <stdint.h>

// An installed tree has a copy, for machines that lack the header.
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include "supple/dlpack.h"
#endif

#include "supple/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Of the library, as "0.1.0".
SUPPLE_API const char* supple_version(void);

// Errors

typedef struct supple_error supple_error;

typedef enum {
  SUPPLE_FAILED = 1,  ///< A model, an input, a file or an argument is at fault.
  SUPPLE_CANCELLED = 2,
  SUPPLE_DEADLINE_EXCEEDED = 3,
  SUPPLE_OUT_OF_MEMORY = 4,  ///< The system, the host's allocator or the memory limit refused.
} supple_code;

SUPPLE_API supple_code supple_error_code(const supple_error* error);
/// The cause, in the model's own names.
SUPPLE_API const char* supple_error_message(const supple_error* error);
SUPPLE_API void supple_error_free(supple_error* error);

// Values

/// An input or an output. Values are immutable, and share their contents.
typedef struct supple_value supple_value;

typedef enum {
  SUPPLE_TENSOR = 0,
  SUPPLE_SEQUENCE = 1,
  /// As a value, an empty one. An optional that is not empty is just the value that it holds.
  SUPPLE_OPTIONAL = 2,
  SUPPLE_TUPLE = 3,
  SUPPLE_DATA = 4,  ///< Of an algebraic data type.
  /// A vector of keys, and a vector of values. ZipMap's has a matrix of values, with a row for each
  /// of its maps.
  SUPPLE_MAP = 5,
} supple_kind;

/// Refers to the caller's elements, which must outlive every use of the value. They are copied only
/// if they are strided. They may be on a CUDA device, for a VM that uses it. Bool has DLPack's
/// code 6.
SUPPLE_API supple_error* supple_value_borrow(const DLTensor* tensor, supple_value** value);
/// The same, but it takes over `tensor`, also on failure, and calls its deleter after the last use.
SUPPLE_API supple_error* supple_value_from_dlpack(DLManagedTensor* tensor, supple_value** value);
/// DLPack 1's form of a tensor, which earlier headers lack.
struct DLManagedTensorVersioned;
/// The same for that form. A tensor that is marked read-only cannot be the buffer for an output.
SUPPLE_API supple_error* supple_value_from_dlpack_versioned(struct DLManagedTensorVersioned* tensor,
                                                            supple_value** value);
/// A tensor with copies of `strings`, in row-major order. `lengths` counts their bytes; if it is
/// null, each ends at a NUL.
SUPPLE_API supple_error* supple_value_strings(const char* const* strings, const size_t* lengths,
                                              const int64_t* shape, size_t rank,
                                              supple_value** value);
/// An empty optional.
SUPPLE_API supple_error* supple_value_none(supple_value** value);
SUPPLE_API supple_error* supple_value_sequence(supple_value* const* elements, size_t count,
                                               supple_value** value);
SUPPLE_API supple_error* supple_value_tuple(supple_value* const* fields, size_t count,
                                            supple_value** value);
SUPPLE_API supple_error* supple_value_data(const char* constructor, supple_value* const* fields,
                                           size_t count, supple_value** value);
/// From two vectors of one length. The keys are distinct, and are int64 or strings.
SUPPLE_API supple_error* supple_value_map(const supple_value* keys, const supple_value* values,
                                          supple_value** value);
SUPPLE_API void supple_value_free(supple_value* value);

SUPPLE_API supple_kind supple_value_kind(const supple_value* value);
/// Describes a tensor, which is dense and row-major. What `view` points at lives as long as
/// `value`. It fails for other values, for strings, and for elements narrower than a byte, which
/// DLPack packs.
SUPPLE_API supple_error* supple_value_view(const supple_value* value, DLTensor* view);
/// The shape of a tensor of any elements. Other values have a rank of 0.
SUPPLE_API const int64_t* supple_value_shape(const supple_value* value, size_t* rank);
/// The string at a row-major position, which a NUL follows. Null unless this is a tensor of
/// strings. `length` may be null.
SUPPLE_API const char* supple_value_string(const supple_value* value, size_t position,
                                           size_t* length);
/// Shares a tensor's elements with a DLPack consumer, who calls the result's deleter. Only the
/// second takes a read-only tensor.
SUPPLE_API supple_error* supple_value_to_dlpack(const supple_value* value,
                                                DLManagedTensor** tensor);
SUPPLE_API supple_error* supple_value_to_dlpack_versioned(const supple_value* value,
                                                          struct DLManagedTensorVersioned** tensor);
/// The same value with all its tensors in the host's memory. It first waits for their device's
/// default stream, its blocking streams and those that VMs were given.
SUPPLE_API supple_error* supple_value_to_host(const supple_value* value, supple_value** copy);
/// Keeps Supple from reusing or freeing its tensors before a CUstream has done the work that it has
/// been given so far. The streams that `supple_value_to_host` waits for need no such call.
SUPPLE_API supple_error* supple_value_keep_for_stream(const supple_value* value, void* stream);
/// How many elements a sequence has, or fields a tuple or a data value. A map has two, its keys and
/// its values. Others have none.
SUPPLE_API size_t supple_value_length(const supple_value* value);
SUPPLE_API supple_error* supple_value_element(const supple_value* value, size_t position,
                                              supple_value** element);
/// Null unless it is a data value.
SUPPLE_API const char* supple_value_constructor(const supple_value* value);

// Executables

/// A compiled model. It holds native code: load only what you would trust as a shared library.
typedef struct supple_executable supple_executable;

typedef struct supple_type {
  const char* text;  ///< As error messages spell it, such as "float32[batch, 3]".
  supple_kind kind;
  DLDataType dtype;               ///< Of a tensor. All zeros if DLPack cannot hold its elements.
  int64_t rank;                   ///< Of a tensor; -1 if it varies, and for other kinds.
  const int64_t* shape;           ///< -1 for each dynamic axis.
  const char* const* axis_names;  ///< What the model calls each dynamic axis, or "".
  /// 1 for a sequence or an optional; a tuple's fields; a map's keys and values.
  size_t element_count;
  const struct supple_type* const* elements;
  const char* element_type;  ///< Of a tensor, such as "float32" or "string"; otherwise null.
} supple_type;

typedef struct {
  const char* name;
  const supple_type* type;
  int required;  ///< 0 for an input that may be left out.
} supple_port;

/// Reads a saved executable into memory of its own, so the file may then be changed at will.
SUPPLE_API supple_error* supple_executable_load(const char* path, supple_executable** executable);
/// The same, but the weights stay in the file, so all processes that map it share one copy. It may
/// be deleted or renamed over. Rewriting it in place changes the results or ends the process.
SUPPLE_API supple_error* supple_executable_map(const char* path, supple_executable** executable);
/// The same for the content of such a file, which it copies.
SUPPLE_API supple_error* supple_executable_from_bytes(const void* bytes, size_t size,
                                                      supple_executable** executable);
SUPPLE_API void supple_executable_free(supple_executable* executable);

SUPPLE_API size_t supple_executable_input_count(const supple_executable* executable);
SUPPLE_API size_t supple_executable_output_count(const supple_executable* executable);
SUPPLE_API const supple_port* supple_executable_input(const supple_executable* executable,
                                                      size_t position);
SUPPLE_API const supple_port* supple_executable_output(const supple_executable* executable,
                                                       size_t position);
/// What the model says about itself under `key`, or null.
SUPPLE_API const char* supple_executable_metadata(const supple_executable* executable,
                                                  const char* key);
/// The level of processor whose kernels a VM runs here, such as "cpu:x86-64-v3,avxvnni". An
/// executable for "cpu:x86-64-any" has several, and this is the best that the processor has.
SUPPLE_API const char* supple_executable_level(const supple_executable* executable);

// Custom operators

/// What a node gives to its operator. It, and all that it refers to, lives until the operator
/// returns, and is for one thread at a time.
typedef struct supple_call supple_call;

/// An operator that the host computes. docs/custom-operators.md has the details.
typedef struct {
  const char* name;       ///< "DOMAIN.OpType".
  const char* signature;  ///< As the compiler had it, but for white space.
  /// Runs on the thread that called the VM, so on several at once in throughput mode. It returns
  /// null, or an error that the VM takes over and fails the run with.
  supple_error* (*compute)(void* context, supple_call* call);
  void* context;  ///< It must outlive the VM.
} supple_custom_operator;

/// An error for an operator to return, with a copy of `message`.
SUPPLE_API supple_error* supple_error_create(const char* message);

// The tensors below are dense and in the host's memory. One that is not there has `ndim` -1, and
// one whose elements DLPack cannot hold has a `dtype` of zeros.

/// It fits the signature, and must not be written.
SUPPLE_API DLTensor supple_call_input(const supple_call* call, size_t position);
/// Uninitialized memory, all of which the operator writes. An axis with a bound is that long until
/// the output is resized. With a `?`, the output is not there until then.
SUPPLE_API DLTensor supple_call_output(const supple_call* call, size_t position);
/// Gives an output its true shape, which one with a bound or a `?` must get. The first elements
/// stay in place, unless the output has never been as large: then earlier views of it are void.
SUPPLE_API supple_error* supple_call_resize(supple_call* call, size_t position,
                                            const int64_t* shape, size_t rank);

/// An attribute of the node, where a single item counts as a list of one. Null if the node has none
/// of that name and kind. `count` may be null.
SUPPLE_API const int64_t* supple_call_integers(const supple_call* call, const char* name,
                                               size_t* count);
SUPPLE_API const double* supple_call_reals(const supple_call* call, const char* name,
                                           size_t* count);
SUPPLE_API const char* supple_call_text(const supple_call* call, const char* name, size_t position);
SUPPLE_API DLTensor supple_call_tensor(const supple_call* call, const char* name);

// VMs

/// Runs an executable, with threads and pooled memory of its own. VMs share their executable's
/// weights and code. A VM works in a forked child.
typedef struct supple_vm supple_vm;

typedef enum {
  /// Each request is spread over the VM's threads, and requests take turns.
  SUPPLE_LATENCY = 0,
  /// Each request runs wholly on its caller's thread. Requests run side by side and share no lock.
  SUPPLE_THROUGHPUT = 1,
} supple_mode;

/// The output that becomes an input of the next run. It stays in the VM, and is never changed in
/// place: a run that extends it copies it.
typedef struct {
  const char* input;
  const char* output;
} supple_binding;

typedef struct {
  size_t size;  ///< sizeof(supple_vm_options)
  supple_mode mode;
  /// How many threads compute a request, the caller's among them. 0 means one for each processor
  /// that the affinity mask, the container's quota and pinning leave.
  int threads;
  /// Keeps the computing threads on the first so many cores of the affinity mask; 0 means no such
  /// bound. The caller's thread is kept there while it runs a request.
  int pin_cores;
  int pin_one_per_core;  ///< Keeps them on the first hardware thread of each core.
  /// The most bytes that the VM holds, or in throughput mode each request; 0 means no limit.
  /// Weights do not count, nor do outputs once they are returned.
  int64_t memory_limit;
  const supple_binding* state;
  size_t state_count;

  /// A host's thread pool, with which the VM starts no thread. It calls `task(closure, i)` once for
  /// each 0 <= i < `count`, and returns when all have returned. Any threads may do so, in any
  /// order, together or one after another. `threads` bounds `count`. `pool` must outlive the VM.
  void (*parallel_for)(void* pool, int count, void (*task)(void* closure, int i), void* closure);
  void* pool;

  /// A host's allocator, for tensors, scratch and frames, in blocks that the VM pools. `allocate`
  /// gives null if it has no memory. Any thread may call both, until the VM and all of its outputs
  /// are freed.
  void* (*allocate)(void* allocator, size_t bytes, size_t alignment);
  void (*deallocate)(void* allocator, void* block, size_t bytes);
  void* allocator;

  /// Ends every buffer at a guard page and fills it with 0xFF bytes first. Slow; for finding
  /// faults.
  int64_t checked;

  /// For an executable that was compiled for CUDA: the number of the device. `memory_limit` then
  /// holds for the host's memory and for the device's, each, and state stays on the device.
  int64_t device;
  /// A CUstream of that device's primary context, which gets all the work and must outlive the VM.
  /// Without one the VM makes its own, which follows the default stream.
  void* stream;
  /// Leaves the outputs on the device. They are complete when a run returns, all the same.
  int64_t device_outputs;

  /// The operators that the executable leaves to the host. Others are ignored.
  const supple_custom_operator* custom_operators;
  size_t custom_operator_count;

  /// Takes the host's memory for intermediate tensors at once, and keeps it. The executable needs
  /// bounds on all of its dims.
  int64_t reserve;

  /// The most requests that run side by side, each with pooled memory and `threads` of its own. 0
  /// means one, or in throughput mode 512. With more than one, the VM takes no state.
  int64_t concurrent_runs;

  /// The seed of the random operators that have none. If it is null, they use the system's entropy.
  const int64_t* seed;
  /// Each random operator draws from a series of its own, so two with one seed give the same
  /// numbers. Otherwise all draw from one.
  int64_t series_per_node;
} supple_vm_options;

typedef struct {
  const char* name;
  const supple_value* value;
} supple_named_value;

/// A run stops between two kernels, or while it waits for its turn.
typedef struct {
  size_t size;  ///< sizeof(supple_run_options)
  /// For an output's name, the caller's memory that receives it: a dense tensor of its element
  /// type, with at least as many elements. The output is then the start of that memory, in its own
  /// shape. Buffers must not overlap inputs or each other. A run may write to all of a buffer, also
  /// when it fails.
  const supple_named_value* buffers;
  size_t buffer_count;
  int64_t timeout_ns;  ///< From the call; 0 means none. A negative one has passed already.
  /// Asked on the caller's thread, at the start and then every few milliseconds. Anything but 0
  /// cancels the run.
  int (*should_stop)(void* context);
  void* context;
  /// Gives back the pooled memory that served the run, when that ends. It waits for no other run.
  int64_t trim;
} supple_run_options;

/// `options` may be null. It fails if the executable needs features that this processor lacks.
SUPPLE_API supple_error* supple_vm_create(const supple_executable* executable,
                                          const supple_vm_options* options, supple_vm** vm);
SUPPLE_API void supple_vm_free(supple_vm* vm);

/// Fills `outputs` in the signature's order; `output_count` must be the signature's. One that stays
/// as state is an empty optional. An input that is not required, or has state, may be left out; one
/// that is given overrides its state. Inputs are only read. Outputs without a buffer are aligned to
/// 64 bytes, overlap nothing, and outlive the VM. `options` may be null. A failure leaves the VM
/// usable, and its state as it was.
SUPPLE_API supple_error* supple_vm_run(supple_vm* vm, const supple_named_value* inputs,
                                       size_t input_count, const supple_run_options* options,
                                       supple_value** outputs, size_t output_count);

/// Stops the runs that have been called and have not ended. Later ones are not affected. It does
/// not wait, and is safe in a signal handler.
SUPPLE_API void supple_vm_cancel(supple_vm* vm);
/// How many threads compute a request.
SUPPLE_API int supple_vm_threads(const supple_vm* vm);

// The functions below wait for runs in progress.

/// A copy of what the last run left for `input`; an empty optional if there has been none since the
/// start or the last reset.
SUPPLE_API supple_error* supple_vm_state(const supple_vm* vm, const char* input,
                                         supple_value** value);
SUPPLE_API supple_error* supple_vm_reset_state(supple_vm* vm);
/// Cuts the state of `input`, or if that is null all state, back to its first `length` positions
/// along `axis`, which counts from the end when negative.
SUPPLE_API supple_error* supple_vm_truncate_state(supple_vm* vm, int64_t length, int64_t axis,
                                                  const char* input);
/// Gives pooled memory back to the system, or to the host's allocator. State stays.
SUPPLE_API supple_error* supple_vm_trim(supple_vm* vm);
/// The memory that the VM holds, as `memory_limit` counts it.
SUPPLE_API supple_error* supple_vm_held_bytes(const supple_vm* vm, int64_t* bytes);

#ifdef __cplusplus
}
#endif
