// Stores tied embeddings once.
//
// A language model looks its tokens up in the same matrix that gives its logits. Packing has made a
// second copy of that, if the export had not already. So a large table that is only gathered from
// is compared with the packed products of as many columns, and if one holds the very same numbers,
// the gather reads them from its panels. A quantized table is two: its bytes and its scales.

#include <algorithm>

#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using namespace ops;

constexpr int64_t kLeastBytes = int64_t{1} << 16;

/// A gather of whole rows or whole columns from a constant matrix.
struct Lookup {
  Var table;
  int64_t axis;  ///< That it indexes.

  Dim entries() const { return table->tensor().shape[axis]; }
  Dim width() const { return table->tensor().shape[1 - axis]; }
};

std::optional<Lookup> as_lookup(const Var& var) {
  const auto gather = kGather.match(var);
  if (!gather || gather->follows.size() != 2 || std::ranges::count(gather->follows, -1) != 1)
    return std::nullopt;
  const Var& table = operand(var, 0);
  if (!table->as<ir::Constant>() || byte_size(table->tensor()).constant() < kLeastBytes)
    return std::nullopt;
  return Lookup{table, gather->follows[0] == -1 ? 0 : 1};
}

/// Panels that may hold a table: an entry in each column, and `fields` numbers for each element.
struct Source {
  Var panels;
  UnpackAttributes matrix;
  int64_t fields = 1;

  /// What a gather of `shape` would take from the table, whose other axis follows `axis`.
  Tensor gathered(const Tensor& entry, int64_t axis, const Shape& shape, DType type) const {
    const Tensor all = make(kUnpack, {Tensor(entry.builder(), panels)}, matrix);
    const WeightFormat& format = matrix.packing.format();
    const auto field = [&](int64_t i) {
      const Tensor part = slice(all, {i, 0}, {fields, 1}, {all.dim(0) / fields, all.dim(1)});
      return gather(part, {axis, entry}, shape);
    };
    if (format.kind == WeightFormat::Kind::Plain) return cast(field(0), type);
    Tensor number = is_signed(type) ? field(0) - format.middle() : field(0) - format.least;
    for (int64_t i = 1; i < fields; ++i) number = number + field(i) * (1 << (i * format.bits));
    return cast(number, type);
  }
};

std::vector<Source> sources_in(const Var& product, const Lookup& lookup) {
  const auto [packing, columns, widens] = kPackedMatmul.of(product);
  const Var& panels = operand(product, 1);
  if (packing.format().kind == WeightFormat::Kind::BFloat16 || columns != lookup.entries() ||
      panels->tensor().shape.size() != 3)
    return {};
  const Dim& depth = operand(product, 0)->tensor().shape.back();
  const DType type = lookup.table->tensor().dtype;
  std::vector<Source> found;
  if (is_float(type) == (packing.format().kind == WeightFormat::Kind::Plain)) {
    const int64_t fields = packing.format().bits == 4 && depth != lookup.width() ? 2 : 1;
    found.push_back({panels, {packing, {depth, columns}}, fields});
  }
  if (const auto at = packing.position(Packing::Extra::Scales); at && is_float(type)) {
    const Var& scales = operand(product, *at);
    found.push_back({scales, {{nullptr, packing.width}, {scales->tensor().shape[1], columns}}});
  }
  std::erase_if(found, [&](const Source& source) {
    return !source.panels->as<ir::Constant>() ||
           source.matrix.shape[0] != lookup.width() * source.fields;
  });
  return found;
}

/// Whether both have the same bits throughout.
bool agree(const Lookup& lookup, const Source& source, const Evaluator& evaluate) {
  ir::Module module;
  ir::Builder builder(module);
  const ir::Block body = builder.block([&] {
    const Tensor table(builder, lookup.table);
    const Tensor read = source.gathered(iota(builder, lookup.entries(), lookup.axis, 2),
                                        1 - lookup.axis, table.shape(), table.dtype());
    const int64_t size = size_of(table.dtype());
    const DType bits = size == 1   ? DType::U8
                       : size == 2 ? DType::U16
                       : size == 4 ? DType::U32
                                   : DType::U64;
    const Tensor same = equal(bitcast(table, bits), bitcast(read, bits));
    return builder.tuple({reduce(BinaryOp::And, reduce(BinaryOp::And, same, {1}), {0}).var()});
  });
  module.outputs = {{"agree"}};
  module.functions["main"] = {"main", {}, {}, body.result->type, body};
  return scalar_value(evaluate(module).at(0)) == 1;
}

}  // namespace

ir::Module share_tables(const ir::Module& module, const Evaluator& evaluate) {
  std::vector<Var> products;
  std::vector<Lookup> lookups;
  for (const auto& [name, function] : module.functions) {
    for_each_binding(function.body, [&](const Var& var) {
      if (as_op(var, kPackedMatmul)) products.push_back(var);
      if (const auto lookup = as_lookup(var)) lookups.push_back(*lookup);
    });
  }

  // A table is compared with few products: each comparison is a compilation.
  constexpr int kMostTries = 2;
  std::map<std::pair<Var, int64_t>, std::optional<Source>> sources;
  for (const Lookup& lookup : lookups) {
    const auto [entry, is_new] = sources.try_emplace({lookup.table, lookup.axis});
    int tries = 0;
    for (auto product = products.rbegin(); is_new && product != products.rend(); ++product) {
      for (const Source& source : sources_in(*product, lookup)) {
        if (!entry->second && tries++ < kMostTries && agree(lookup, source, evaluate))
          entry->second = source;
      }
    }
  }
  if (std::ranges::none_of(sources, [](const auto& each) { return each.second.has_value(); }))
    return module;

  return rewrite(module, [&](const Application& app) -> std::optional<Tensor> {
    const auto lookup = as_lookup(app.old);
    const auto source = lookup ? sources.at({lookup->table, lookup->axis}) : std::nullopt;
    if (!lookup || !source) return std::nullopt;
    const auto [follows, shape] = app.as(kGather);
    return source->gathered(app.operands[1], follows[1 - lookup->axis], shape,
                            app.operands[0].dtype());
  });
}

}  // namespace supple::passes
