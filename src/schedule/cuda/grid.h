#pragma once

#include <functional>
#include <string>

#include "kernel/gpu.h"
#include "schedule/kernel.h"

/// How the GPU's schedules launch their threads.
namespace supple::schedule::cuda {

namespace gpu = kernel::gpu;
using kernel::Builder;

/// The threads of a block, where a schedule has no reason to want another number.
inline constexpr int kBlockThreads = 256;

/// The elements that a thread takes at once, where they lie side by side.
inline constexpr int kLanes = 4;

/// `kLanes` if that always divides `extent`, else 1.
inline int lanes_for(const Dim& extent) { return exact_quotient(extent, kLanes) ? kLanes : 1; }

/// The elements in the most that a thread moves at once.
inline int vector_of(DType type) { return gpu::kVectorBytes / static_cast<int>(size_of(type)); }

/// One thread's view of its block, while the body of a launch is written.
class ThreadBlock {
 public:
  ThreadBlock(Builder& builder, gpu::Launch& launch)
      : builder(builder),
        number(launch.block),
        thread(launch.thread),
        threads(launch.threads),
        launch_(launch) {}

  /// Shared memory, not initialized.
  kernel::Buffer shared(std::string name, DType type, int64_t elements);
  /// Waits until no thread needs the shared memory any longer, and lets later buffers have it.
  void reuse_shared();
  void barrier() const { builder.add(gpu::stmt(gpu::Barrier{})); }
  void commit_copies() const { builder.add(gpu::stmt(gpu::CommitCopies{})); }
  /// Shows all threads what all have copied, except in their `pending` latest groups.
  void await_copies(int pending = 0) const;
  /// Keeps its registers so few that `blocks` like it fit on a multiprocessor.
  void leave_room_for(int blocks) const { launch_.least_resident = blocks; }

  Builder& builder;
  const Dim number;
  const Dim thread;
  const int threads;

 private:
  gpu::Launch& launch_;
  int64_t used_bytes_ = 0;
};

/// A kernel that is being scheduled for the GPU. It runs on the host, and launches the work.
class Grid {
 public:
  explicit Grid(const Kernel& kernel) : kernel(kernel), builder(kernel.builder) {}

  /// Runs `body` in each thread of `blocks` blocks. `role` goes into the entry's name.
  void launch(std::string_view role, const Dim& blocks, int threads,
              const std::function<void(ThreadBlock&)>& body);
  /// Runs `body` for each index of `shape`, in a thread of its own.
  void for_each(std::string_view role, const Shape& shape,
                const std::function<void(const Shape&)>& body);
  /// Device memory for the rest of the kernel, not initialized.
  kernel::Buffer temporary(std::string name, DType type, const Dim& elements);

  const target::Gpu& gpu() const { return *kernel.options.target.gpu; }

  const Kernel& kernel;
  Builder& builder;

 private:
  int launches_ = 0;
};

/// Loops over first, first + stride and so on, below `end`. `first` is less than `stride`.
void for_each_strided(Builder& builder, const Dim& first, const Dim& stride, const Dim& end,
                      const Builder::IndexScope& body);

/// The index at `offset` in a tensor of `shape`, with a name for each position.
Shape let_index(Builder& builder, const Dim& offset, const Shape& shape);

}  // namespace supple::schedule::cuda
