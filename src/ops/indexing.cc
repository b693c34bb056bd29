#include "ops/indexing.h"

namespace supple::ops {

Dim flatten(const Shape& index, const Shape& shape) {
  Dim offset = 0;
  for (size_t i = 0; i < shape.size(); ++i) offset = offset * shape[i] + index[i];
  return offset;
}

Shape unflatten(const Dim& offset, const Shape& shape) {
  Shape index(shape.size());
  size_t first = 0;
  while (first < shape.size() && shape[first] == Dim(1)) ++first;
  Dim rest = offset;
  for (size_t i = shape.size(); i-- > first;) {
    index[i] = i == first ? rest : rest % shape[i];
    rest = rest / shape[i];
  }
  return index;
}

Shape broadcast_index(const Shape& index, const Shape& result, const Shape& operand) {
  const size_t skipped = result.size() - operand.size();
  Shape mapped(operand.size());
  for (size_t i = 0; i < operand.size(); ++i) {
    const Dim& position = index[skipped + i];
    if (operand[i] == Dim(1)) continue;
    mapped[i] = operand[i] == result[skipped + i] ? position : position * ne(operand[i], 1);
  }
  return mapped;
}

Shape reshape_index(const Shape& index, const Shape& to, const Shape& from) {
  // Runs of axes that hold the same number of elements map to each other, the last run first.
  Shape mapped(from.size());
  size_t to_end = to.size();
  size_t from_end = from.size();
  const auto map_run = [&](size_t to_begin, size_t from_begin) {
    const auto part = [](const Shape& all, size_t begin, size_t end) {
      return Shape(all.begin() + static_cast<int64_t>(begin),
                   all.begin() + static_cast<int64_t>(end));
    };
    const Dim offset = flatten(part(index, to_begin, to_end), part(to, to_begin, to_end));
    const Shape run = unflatten(offset, part(from, from_begin, from_end));
    for (size_t i = 0; i < run.size(); ++i) mapped[from_begin + i] = run[i];
    to_end = to_begin;
    from_end = from_begin;
  };
  const auto map_shortest_run = [&] {
    Dim to_size = 1;
    for (size_t i = to_end; i-- > 0;) {
      to_size = to_size * to[i];
      Dim from_size = 1;
      for (size_t j = from_end; j-- > 0;) {
        from_size = from_size * from[j];
        if (from_size != to_size) continue;
        map_run(i, j);
        return true;
      }
    }
    return false;
  };
  while (map_shortest_run()) {
  }
  map_run(0, 0);
  return mapped;
}

kernel::Expr load_element(const kernel::Buffer& buffer, const Dim& offset) {
  return cast(load(buffer, offset), compute_type(buffer->type));
}

void store_element(kernel::Builder& builder, const kernel::Buffer& buffer, const Dim& offset,
                   const kernel::Expr& value) {
  const auto* widened = value.as<kernel::Cast>();
  const bool is_copy = widened && widened->x.type() == buffer->type;
  builder.store(buffer, offset, is_copy ? widened->x : cast(value, buffer->type));
}

}  // namespace supple::ops
