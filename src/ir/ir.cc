#include "ir/ir.h"

#include <sys/mman.h>

#include <dmlc/logging.h>

#include <algorithm>
#include <cstdlib>

namespace supple::ir {
namespace {

/// The expressions that the death of a node frees in turn wait in a list, and not on the call
/// stack.
struct OwnedNode : Node {
  explicit OwnedNode(Node&& node) : Node(std::move(node)) {}

  ~OwnedNode() {
    thread_local std::vector<Expr>* waiting = nullptr;
    if (waiting) {
      waiting->push_back(std::move(expr));
      return;
    }
    std::vector<Expr> list;
    waiting = &list;
    expr = Parameter{};
    while (!list.empty()) {
      const Expr next = std::move(list.back());
      list.pop_back();
    }
    waiting = nullptr;
  }
};

}  // namespace

const TensorType& Node::tensor() const {
  const auto* tensor = type.as<TensorType>();
  if (!tensor) throw Error(str("expected a tensor, but got ", type));
  return *tensor;
}

Var make_var(Type type, Expr expr, Origins origins, std::string name) {
  return std::make_shared<OwnedNode>(
      Node{std::move(type), std::move(expr), std::move(origins), std::move(name)});
}

Var make_parameter(Type type, std::string name) {
  return make_var(std::move(type), Parameter{}, {}, std::move(name));
}

std::string origin_of(const Var& var) { return var->origins.empty() ? "" : var->origins.back(); }

std::shared_ptr<std::byte> allocate_constant(int64_t bytes) {
  // As in a file that is loaded, large ones get huge pages, which spare lookups their TLB misses.
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const int64_t alignment = bytes < kHugePage ? 64 : kHugePage;
  void* memory = std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
  if (!memory) throw Error(str("there is no memory for a constant of ", bytes, " bytes"));
  if (bytes >= kHugePage) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

Var make_constant(TensorType type, std::span<const std::byte> bytes) {
  CHECK(byte_size(type) == Dim(std::ssize(bytes))) << "a constant's size is not its type's";
  auto data = allocate_constant(std::ssize(bytes));
  std::ranges::copy(bytes, data.get());
  return make_var(std::move(type), Constant{std::move(data)});
}

}  // namespace supple::ir
