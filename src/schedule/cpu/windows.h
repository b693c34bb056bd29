#pragma once

#include "ops/windows.h"
#include "schedule/cpu/gemm.h"

/// The left operand of a convolution, whose rows are the windows of its output pixels.
namespace supple::schedule::cpu {

/// What a tap outside the image reads.
Expr fill_of(const Kernel& kernel);

/// Writes the window of the output `pixel` to `row`, for the input channels of `group`. It may
/// write a vector too many.
void copy_window(const Kernel& kernel, const GemmFormat& format, const kernel::Pointer& row,
                 const Shape& pixel, const Dim& group);

/// For a task's blocks of at most `most` pixels, in rising order.
Gemm::Rows windows_of(const Kernel& kernel, const GemmFormat& format, const Dim& group,
                      const Dim& most);

}  // namespace supple::schedule::cpu
