#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "format/program.h"
#include "ir/ir.h"

/// From the lowered graph IR to bytecode.
namespace supple::emit {

/// How a kernel function runs.
struct KernelInfo {
  /// A routine of the VM, which takes the function's first `routine_scalars` dims; else native
  /// code that is named after the function.
  std::optional<vm::Routine> routine;
  size_t routine_scalars = 0;
  /// What a failed check means, for each binding of the function.
  std::vector<std::string> failures;
  /// The binding that does most of the work. Profiles name the kernel's calls after it.
  size_t principal = 0;
  /// For profiles, as `vm::Work` has them: sums of products of the function's dims.
  Dim operations, bytes;
  std::string workload;
  Dim rows;
};

/// A shape function that the bytecode calls by `name`.
struct ShapeKernel {
  std::string name;
  ir::Var function;
  std::unordered_map<Dim, int32_t> slots;  ///< Of the symbols that it reads and binds.
};

struct Emitted {
  vm::Program program;  ///< Without its native code, and without its target.
  std::vector<ShapeKernel> shape_kernels;
  std::unordered_map<ir::Var, int32_t> allocation_sites;  ///< Of each `AllocStorage`.
};

/// `module` has explicit allocation, and all its shape arithmetic is in shape functions.
Emitted emit(const ir::Module& module, const std::map<std::string, KernelInfo>& kernels);

/// What a profile shows for a call of `kernel` at `site`.
vm::Work work_at(int32_t site, const ir::Origins& origins, const ir::Function& kernel,
                 const KernelInfo& info);

/// What users see of `module`. `constant` numbers an input's default value.
Signature signature_of(const ir::Module& module,
                       const std::function<int32_t(const ir::Var&)>& constant);

}  // namespace supple::emit
