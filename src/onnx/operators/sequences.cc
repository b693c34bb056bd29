// Sequences and optionals.

#include "nn/loop.h"
#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

using ir::Primitive;

/// A split into at most this many parts is written out, so that each keeps its own shape.
constexpr int64_t kMostUnrolled = 64;

const ir::Type& element_type(const ir::Var& sequence) {
  return sequence->type.as<ir::SequenceType>()->element.front();
}

/// The elements of a sequence that is built from a list.
const Values* listed_elements(const ir::Var& sequence) {
  const auto* made = sequence->as<ir::Builtin>();
  return made != nullptr && made->primitive == Primitive::SequenceMake ? &made->operands : nullptr;
}

ir::Var length_of(ir::Builder& builder, const ir::Var& sequence) {
  if (const Values* elements = listed_elements(sequence)) {
    return ops::from_dim(builder, std::ssize(*elements)).var();
  }
  return builder.builtin(Primitive::SequenceLength, {sequence});
}

/// Input 0, which must be a sequence that can have elements.
ir::Var filled_sequence(const Node& node) {
  ir::Var sequence = node.sequence(0);
  if (element_type(sequence).as<ir::NeverType>() != nullptr) throw Error("the sequence is empty");
  return sequence;
}

Results import_sequence_at(const Node& node) {
  const ir::Var sequence = filled_sequence(node);
  const Dim position = node.dim(1);
  const Values* elements = listed_elements(sequence);
  if (const std::optional<int64_t> known = position.constant(); known && elements != nullptr) {
    const int64_t length = std::ssize(*elements);
    if (-length <= *known && *known < length) return (*elements)[(*known + length) % length];
  }
  return node.builder().builtin(Primitive::SequenceAt, {sequence}, {position});
}

Results import_sequence_insert(const Node& node) {
  const Values operands = {node.sequence(0), unwrap_optional(node.builder(), node.value(1))};
  if (!node.has_input(2)) return node.builder().builtin(Primitive::SequenceAppend, operands);
  return node.builder().builtin(Primitive::SequenceInsert, operands, {node.dim(2)});
}

Results import_sequence_erase(const Node& node) {
  const ir::Var sequence = node.sequence(0);
  const Dim position = node.has_input(1) ? node.dim(1) : -1;
  return node.builder().builtin(Primitive::SequenceErase, {sequence}, {position});
}

Results import_concat_from_sequence(const Node& node) {
  ir::Builder& builder = node.builder();
  const ir::Var sequence = filled_sequence(node);
  const int64_t added = node.flag("new_axis") ? 1 : 0;
  const auto* known = element_type(sequence).as<ir::TensorType>();
  // The elements must agree in rank, so the first one stands for all.
  const auto rank_of_first = [&] {
    const ir::Var first = builder.builtin(Primitive::SequenceAt, {sequence}, {0});
    return node.tensor(first, "the sequence's first element").rank();
  };
  const int64_t rank = known != nullptr ? std::ssize(known->shape) : rank_of_first();
  const ir::Var result = builder.builtin(Primitive::SequenceConcat, {sequence},
                                         {node.axis("axis", rank + added), added});
  return builder.match_rank(result, static_cast<int>(rank + added));
}

/// The sequence of `piece(i)` for each i below `count`.
ir::Var collect_pieces(ir::Builder& builder, const Dim& count,
                       const std::function<Tensor(const Dim&)>& piece) {
  if (const std::optional<int64_t> known = count.constant(); known && *known <= kMostUnrolled) {
    Values pieces;
    for (int64_t i = 0; i < *known; ++i) pieces.push_back(piece(i).var());
    return builder.builtin(Primitive::SequenceMake, pieces);
  }
  const nn::Loop loop{.limit = count, .initial = {builder.builtin(Primitive::SequenceMake, {})}};
  const auto append = [&](const Dim& i, const Values& carried) {
    return nn::Trip{
        {builder.builtin(Primitive::SequenceAppend, {carried.front(), piece(i).var()})}};
  };
  return nn::run_loop(builder, loop, append).carried.front();
}

Results import_split_to_sequence(const Node& node) {
  ir::Builder& builder = node.builder();
  const Tensor x = node.input(0);
  const int64_t axis = node.axis("axis", x.rank(), 0);
  const Dim length = x.dim(axis);
  if (!node.has_input(1)) {
    const bool keeps_axis = node.flag("keepdims", true);
    return collect_pieces(builder, length, [&](const Dim& i) {
      const Tensor piece = slice(x, axis, i, 1);
      return keeps_axis ? piece : squeeze(piece, {axis});
    });
  }
  if (node.input(1).rank() == 0) {
    const Dim given = bounded(node.dim(1));
    builder.require(gt(given, 0), message("cannot split into pieces of ", given));
    const Dim most = max(given, 1);
    return collect_pieces(builder, ceil_div(length, most), [&](const Dim& i) {
      return slice(x, axis, i * most, clamp(length - i * most, 0, most));
    });
  }
  const Tensor lengths = cast(node.input(1, 1), DType::I64);
  const Tensor ends = cumulate(BinaryOp::Add, lengths, 0);
  const ir::Message otherwise = message("the pieces do not make up an axis of ", length);
  builder.require(eq(bounded(read_values(sum(lengths, {0})).front()), length), otherwise);
  return collect_pieces(builder, lengths.dim(0), [&](const Dim& i) {
    const Dim own = extent(builder, read_values(row(lengths, i)).front(), otherwise);
    const Dim end = bounded(read_values(row(ends, i)).front());
    builder.require(both(le(own, end), le(end, length)), otherwise);
    return slice(x, axis, end - own, own);
  });
}

Results import_sequence_map(const Node& node) {
  ir::Builder& builder = node.builder();
  const Graph& body = node.graph("body");
  const Values inputs = node.values();
  const auto count_elements = [&](const ir::Var& sequence) {
    return bounded(ops::read_values({builder, length_of(builder, sequence)}).front());
  };
  const Dim count = count_elements(node.sequence(0));
  const Values empty(body.outputs.size(), builder.builtin(Primitive::SequenceMake, {}));
  for (const ir::Var& input : inputs) {
    if (input->type.as<ir::SequenceType>() == nullptr) continue;
    const Dim own = count_elements(input);
    builder.require(eq(own, count),
                    message("the sequences have ", count, " and ", own, " elements"));
    if (element_type(input).as<ir::NeverType>() != nullptr) return empty;
  }
  const auto map_element = [&](const Dim& i, Values results) {
    Values arguments = inputs;
    for (ir::Var& argument : arguments) {
      if (argument->type.as<ir::SequenceType>() == nullptr) continue;
      argument = builder.builtin(Primitive::SequenceAt, {argument}, {i});
    }
    const Values outputs = node.run(body, arguments);
    for (size_t j = 0; j < outputs.size(); ++j) {
      results[j] = builder.builtin(Primitive::SequenceAppend, {results[j], outputs[j]});
    }
    return nn::Trip{results};
  };
  return nn::run_loop(builder, {.limit = count, .initial = empty}, map_element).carried;
}

Results import_optional(const Node& node) {
  if (node.has_input(0)) return make_optional(node.builder(), node.value(0));
  return node.builder().bind(ir::SequenceType{{ir::NeverType{}}, true},
                             ir::Builtin{Primitive::SequenceMake, {}, {}});
}

Results import_optional_has_element(const Node& node) {
  ir::Builder& builder = node.builder();
  if (!node.has_input(0) || !is_optional(node.value(0))) {
    return ops::from_dim(builder, node.has_input(0) ? 1 : 0, DType::Bool);
  }
  return Tensor(builder, length_of(builder, node.value(0))) > 0;
}

Results import_optional_get_element(const Node& node) {
  return unwrap_optional(node.builder(), node.value(0));
}

Results import_sequence_construct(const Node& node) {
  return node.builder().builtin(Primitive::SequenceMake, node.values());
}

Results import_sequence_length(const Node& node) {
  return length_of(node.builder(), node.sequence(0));
}

}  // namespace

Table sequence_operators() {
  return {
      {"ConcatFromSequence", import_concat_from_sequence},
      {"Optional", import_optional},
      {"OptionalGetElement", import_optional_get_element},
      {"OptionalHasElement", import_optional_has_element},
      {"SequenceAt", import_sequence_at},
      {"SequenceConstruct", import_sequence_construct},
      {"SequenceEmpty", import_sequence_construct},
      {"SequenceErase", import_sequence_erase},
      {"SequenceInsert", import_sequence_insert},
      {"SequenceLength", import_sequence_length},
      {"SequenceMap", import_sequence_map},
      {"SplitToSequence", import_split_to_sequence},
  };
}

}  // namespace supple::importer
