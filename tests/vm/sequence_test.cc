#include <gtest/gtest.h>

#include <utility>
#include "vm/assembler.h"
#include "vm/memory/heap.h"

namespace supple::vm::test {
namespace {

/// Applies `instruction` to a sequence in r0, the scalar 9 in r2, and two scalars in s0 and s1.
Value apply(std::string_view instruction, const ValueType& result, std::vector<Value> elements,
            int64_t first = 0, int64_t second = 0) {
  const std::string text = str("match_values i64 r1 s0 s1\nr3 = call_builtin ", instruction,
                               "\nr3 = make_data 0 r3\nreturn r3");
  VM vm(make_executable(assemble({sequence_of(any()), any(), any()}, {result}, text)),
        {.checked = true});
  return vm.run({{"a", Value::sequence(std::move(elements))},
                 {"b", tensor({2}, {first, second})},
                 {"c", scalar(9)}})[0];
}

/// The same for the sequence 1, 2, 3 and a result that is a sequence.
Ints edit(std::string_view instruction, int64_t position = 0) {
  const Value result =
      apply(instruction, sequence_of(any()), {scalar(1), scalar(2), scalar(3)}, position);
  Ints values;
  for (const Value& element : result.elements()) values.push_back(values_of(element)[0]);
  return values;
}

Value concat(std::vector<Value> parts, int64_t axis, bool new_axis) {
  return apply("sequence_concat r0 s0 s1", any(), std::move(parts), axis, new_axis ? 1 : 0);
}

TEST(Builtins, EditSequences) {
  EXPECT_EQ(edit("sequence_make"), Ints{});
  EXPECT_EQ(edit("sequence_make r2 r2"), (Ints{9, 9}));
  EXPECT_EQ(edit("sequence_append r0 r2"), (Ints{1, 2, 3, 9}));
  EXPECT_EQ(edit("sequence_insert r0 r2 s0", 3), (Ints{1, 2, 3, 9}));
  EXPECT_EQ(edit("sequence_insert r0 r2 s0", -1), (Ints{1, 2, 9, 3}));
  EXPECT_EQ(edit("sequence_insert r0 r2 s0", -3), (Ints{9, 1, 2, 3}));
  EXPECT_EQ(edit("sequence_erase r0 s0", 1), (Ints{1, 3}));
  EXPECT_EQ(edit("sequence_erase r0 s0", -1), (Ints{1, 2}));
}

TEST(Builtins, ReadSequencesAndRanks) {
  EXPECT_EQ(values_of(apply("sequence_at r0 s0", any(), {scalar(1), scalar(2)}, -2)), Ints{1});
  EXPECT_EQ(values_of(apply("sequence_length r0", any(), {scalar(1), scalar(1)})), Ints{2});
  EXPECT_EQ(values_of(apply("rank r1", any(), {})), Ints{1});
}

TEST(Builtins, RefusePositionsOutOfRange) {
  EXPECT_EQ(error_of([] { edit("sequence_insert r0 r2 s0", 4); }), "node 'first': got 4 and 3");
  EXPECT_EQ(error_of([] { edit("sequence_erase r0 s0", 3); }), "node 'first': got 3 and 3");
  EXPECT_EQ(error_of([] { edit("sequence_at r0 s0", -4); }), "node 'first': got -4 and 3");
  EXPECT_EQ(error_of([] { apply("sequence_at r0 s0", any(), {}); }), "node 'first': got 0 and 0");
}

TEST(Builtins, Concatenate) {
  const Tensor wide = tensor({2, 2}, {1, 2, 3, 4});
  const Tensor narrow = tensor({2, 1}, {5, 6});
  const Tensor empty = Tensor::empty(DType::I64, {2, 0});
  const Value joined = concat({wide, empty, narrow}, -1, false);
  EXPECT_EQ(joined.tensor().shape(), (Ints{2, 3}));
  EXPECT_EQ(values_of(joined), (Ints{1, 2, 5, 3, 4, 6}));

  const Value stacked = concat({narrow, tensor({2, 1}, {7, 8})}, 2, true);
  EXPECT_EQ(stacked.tensor().shape(), (Ints{2, 1, 2}));
  EXPECT_EQ(values_of(stacked), (Ints{5, 7, 6, 8}));
  EXPECT_EQ(concat({empty, empty}, 0, true).tensor().shape(), (Ints{2, 2, 0}));

  EXPECT_TRUE(error_of([&] { concat({}, 0, false); }).starts_with("node 'first'"));
  EXPECT_EQ(error_of([&] { concat({wide, wide, narrow}, 0, false); }), "node 'second': bad 2");
  EXPECT_EQ(error_of([&] { concat({wide}, 2, false); }),
            "node 'first': axis 2 is out of range for rank 2");
}

TEST(Sequence, AppendsCopyOnlyLogarithmicallyOften) {
  Heap heap(false);
  const Held element(heap, heap.make_data(0, {}));
  Register sequence = heap.make_sequence({});
  int copies = 0;
  for (int step = 0; step < 100'000; ++step) {
    const auto& before = as<SequenceObject>(sequence);
    // A longer sequence that has died must not stand in the way.
    heap.release(heap.append(before, element.get()));
    const Register longer = heap.append(before, element.get());
    copies += as<SequenceObject>(longer).elements != before.elements ? 1 : 0;
    heap.release(std::exchange(sequence, longer));
  }
  EXPECT_LE(copies, 17);
  heap.release(sequence);
  EXPECT_EQ(element.get().owner->references, 1);
}

TEST(Sequence, BranchesDoNotSeeEachOther) {
  Heap heap(false);
  const Held left(heap, heap.make_data(0, {}));
  const Held right(heap, heap.make_data(1, {}));
  const Held empty(heap, heap.make_sequence({}));
  const Held stem(heap, heap.append(as<SequenceObject>(empty.get()), left.get()));
  {
    const Held first(heap, heap.append(as<SequenceObject>(stem.get()), right.get()));
    const Held second(heap, heap.append(as<SequenceObject>(stem.get()), left.get()));
    EXPECT_EQ(as<SequenceObject>(first.get())[1].owner, right.get().owner);
    EXPECT_EQ(as<SequenceObject>(second.get())[1].owner, left.get().owner);
    EXPECT_EQ(as<SequenceObject>(stem.get()).length, 1);
  }
  EXPECT_EQ(right.get().owner->references, 1);
}

TEST(Sequence, AppendingItselfMakesNoCycle) {
  Heap heap(false);
  const Held element(heap, heap.make_data(0, {}));
  {
    const Held empty(heap, heap.make_sequence({}));
    const Held one(heap, heap.append(as<SequenceObject>(empty.get()), element.get()));
    const Held wrapped(heap, heap.make_data(0, std::array{one.get()}));
    const Held two(heap, heap.append(as<SequenceObject>(one.get()), wrapped.get()));
    const Held three(heap, heap.append(as<SequenceObject>(two.get()), two.get()));
  }
  EXPECT_EQ(element.get().owner->references, 1);
}

}  // namespace
}  // namespace supple::vm::test
