#pragma once

#include <optional>
#include <string_view>

#include "ir/ir.h"
#include "onnx/reader/files.h"

namespace onnx {
class TensorProto;
class SparseTensorProto;
}  // namespace onnx

namespace supple::importer {

/// The element type that ONNX gives this number. Throws `Unsupported` if Supple lacks it.
DType element_type(int64_t number);

/// `tensor` as a constant. `raw` is its raw_data field, where that was taken out of the message.
ir::Var read_tensor(const onnx::TensorProto& tensor, ExternalData& external,
                    std::optional<std::string_view> raw = {});

/// `given` as a constant, in place of `tensor`.
ir::Var replace_tensor(const onnx::TensorProto& tensor, const supple::Tensor& given,
                       ExternalData& external);

/// `tensor` as a dense constant.
ir::Var read_tensor(const onnx::SparseTensorProto& tensor, ExternalData& external);

}  // namespace supple::importer
