// Merges sibling products, such as attention's Q, K and V.
//
// Consecutive products of one tensor with constant matrices become one product with the matrices
// side by side, and their biases likewise. That reads the tensor once and synchronizes the threads
// once. Each result is then a slice, so a product takes part only if its users just rearrange or
// scale it: any other would lose its fused epilogue.

#include <algorithm>
#include <utility>

#include "ir/traverse.h"
#include "ir/value_map.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

/// More would save little, and their matrices are joined by one kernel.
constexpr size_t kMostSiblings = 32;

struct Sibling {
  Var product;
  Var result;  ///< The product, or its sum with `bias`.
  Var bias;

  const Var& operand(size_t i) const { return product->as<ir::Apply>()->operands[i]; }
  const Dim& columns() const { return product->tensor().shape.back(); }
};

struct Family {
  std::vector<Sibling> siblings;
  std::optional<Tensor> merged;
};

class Merger {
 public:
  explicit Merger(const ir::Module& module) : uses_(count_uses(module)) {
    for (const auto& [name, function] : module.functions) find_families(function.body);
  }

  std::optional<Tensor> operator()(const Application& app) {
    const auto found = families_.find(app.old);
    if (found == families_.end()) return std::nullopt;
    Family& family = *found->second;
    if (app.old == family.siblings[0].product) family.merged = merge(family, app.operands[0]);
    Dim start = 0;
    for (const Sibling& sibling : family.siblings) {
      if (sibling.result == app.old) {
        return slice(*family.merged, family.merged->rank() - 1, start, sibling.columns());
      }
      start = start + sibling.columns();
    }
    return std::nullopt;
  }

 private:
  using Users = ir::ValueMap<Var, std::vector<Var>>;

  static Tensor merge(const Family& family, const Tensor& x) {
    ir::Builder& builder = x.builder();
    std::vector<Tensor> matrices;
    std::vector<Tensor> biases;
    for (const Sibling& sibling : family.siblings) {
      matrices.push_back(repeat_constant(builder, sibling.operand(1)));
      // Adding -0 changes nothing, not even the sign of a zero.
      biases.push_back(sibling.bias ? repeat_constant(builder, sibling.bias)
                                    : ops::full(builder, x.dtype(), {sibling.columns()}, -0.0));
    }
    Tensor whole = matmul(x, concat(matrices, 1));
    const auto has_bias = [](const Sibling& sibling) { return sibling.bias != nullptr; };
    return std::ranges::any_of(family.siblings, has_bias) ? whole + concat(biases, 0) : whole;
  }

  std::optional<Sibling> as_sibling(const Var& product, Users& users) const {
    Sibling sibling{product, product, nullptr};
    if (!is_plain_constant(sibling.operand(1)) || sibling.operand(1)->tensor().shape.size() != 2) {
      return std::nullopt;
    }
    if (uses_.at(product.get()) == 1 && users[product].size() == 1) {
      const ir::Apply* sum = ops::as_op(users[product][0], ops::kAdd);
      const Var bias = sum ? sum->operands[sum->operands[0] == product ? 1 : 0] : nullptr;
      if (bias && is_plain_constant(bias) && bias->tensor().shape == Shape{sibling.columns()}) {
        sibling = {product, users[product][0], bias};
      }
    }
    const auto only_arranges = [](const Var& user) {
      const ir::Apply* scale = ops::as_op(user, ops::kMul);
      return ops::is_any_of(user, {ops::kReshape, ops::kTranspose, ops::kGather}) ||
             (scale && scalar_value(scale->operands[1]));
    };
    const std::vector<Var>& own = users[sibling.result];
    const bool is_arranged = std::ssize(own) == uses_.at(sibling.result.get()) &&
                             std::ranges::all_of(own, only_arranges);
    return is_arranged ? std::optional(sibling) : std::nullopt;
  }

  void find_families(const ir::Block& block) {
    Users users;
    for (const Var& var : block.bindings) {
      for (const ir::Block* inner : blocks(var->expr)) find_families(*inner);
      for (const Var& operand : operands(var->expr)) users[operand].push_back(var);
    }
    std::vector<Sibling> open;
    const auto close = [&] {
      const auto family = std::make_shared<Family>(Family{std::exchange(open, {}), {}});
      if (family->siblings.size() < 2) return;
      for (const Sibling& sibling : family->siblings) {
        families_[sibling.product] = family;
        families_[sibling.result] = family;
      }
    };
    for (const Var& var : block.bindings) {
      const ir::Apply* product = ops::as_op(var, ops::kMatmul);
      if (!product) continue;
      if (!open.empty() && open[0].operand(0) != product->operands[0]) close();
      if (open.size() == kMostSiblings) close();
      const auto sibling = as_sibling(var, users);
      if (sibling && (open.empty() || open[0].operand(1)->tensor().shape[0] ==
                                          sibling->operand(1)->tensor().shape[0])) {
        open.push_back(*sibling);
      }
    }
    close();
  }

  ir::ValueMap<const ir::Node*, int> uses_;
  ir::ValueMap<Var, std::shared_ptr<Family>> families_;  ///< By their products and results.
};

}  // namespace

ir::Module merge_sibling_products(const ir::Module& module) {
  return rewrite(module, Merger(module));
}

}  // namespace supple::passes
