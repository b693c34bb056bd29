#include "supple/c_api.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "vm/programs.h"

namespace supple::vm::test {
namespace {

/// Frees `error`, and gives its code and its message.
std::string outcome(supple_error* error) {
  if (error == nullptr) return "ok";
  std::string text = str(supple_error_code(error), ": ", supple_error_message(error));
  supple_error_free(error);
  return text;
}

DLTensor vector_of(int64_t* data, int64_t* length) {
  return {
      .data = data, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLInt, 64, 1}, .shape = length};
}

Ints read(const supple_value* value) {
  DLTensor view;
  EXPECT_EQ(outcome(supple_value_view(value, &view)), "ok");
  const auto* first = static_cast<const int64_t*>(view.data);
  return {first, first + (view.ndim == 0 ? 1 : view.shape[0])};
}

/// Frees the handles that a test makes.
class CApi : public testing::Test {
 protected:
  ~CApi() override {
    supple_executable_free(executable_);
    supple_vm_free(vm_);
    std::ranges::for_each(values_, supple_value_free);
  }

  void open(const std::shared_ptr<const Executable>& made, supple_vm_options options = {}) {
    const std::string bytes = made->to_bytes();
    options.size = sizeof options;
    ASSERT_EQ(outcome(supple_executable_from_bytes(bytes.data(), bytes.size(), &executable_)),
              "ok");
    ASSERT_EQ(outcome(supple_vm_create(executable_, &options, &vm_)), "ok");
  }

  supple_value** place() { return &values_.emplace_back(); }

  supple_value* borrowed(const DLTensor& tensor) {
    EXPECT_EQ(outcome(supple_value_borrow(&tensor, place())), "ok");
    return values_.back();
  }

  supple_value* number(int64_t value) {
    EXPECT_EQ(outcome(supple_value_from_dlpack(scalar(value).to_dlpack(), place())), "ok");
    return values_.back();
  }

  std::string run(const std::vector<supple_named_value>& inputs, supple_run_options options = {}) {
    options.size = sizeof options;
    outputs_.resize(supple_executable_output_count(executable_));
    supple_error* error = supple_vm_run(vm_, inputs.data(), inputs.size(), &options,
                                        outputs_.data(), outputs_.size());
    values_.insert(values_.end(), outputs_.begin(), outputs_.end());
    return outcome(error);
  }

  supple_executable* executable_ = nullptr;
  supple_vm* vm_ = nullptr;
  std::vector<supple_value*> values_;
  std::vector<supple_value*> outputs_;
};

TEST_F(CApi, DescribesAndPassesSequencesAndOptionals) {
  const ValueType rows = {.dtype = DType::I64, .shape = std::vector<Axis>{{-1, "rows"}}};
  const ValueType optional = {.kind = ValueType::Kind::Optional, .elements = {any()}};
  const std::vector types = {sequence_of(rows), optional};
  open(make_executable(assemble(types, types, "r0 = make_data 0 r0 r1\nreturn r0")));

  EXPECT_TRUE(std::string_view(supple_executable_level(executable_)).starts_with("cpu:"));
  const supple_port& first = *supple_executable_input(executable_, 0);
  EXPECT_STREQ(first.name, "a");
  EXPECT_STREQ(first.type->text, "sequence of int64[rows]");
  EXPECT_EQ(first.type->kind, SUPPLE_SEQUENCE);
  const supple_type& element = *first.type->elements[0];
  EXPECT_EQ(str(element.rank, element.shape[0], element.axis_names[0], +element.dtype.bits),
            "1-1rows64");
  EXPECT_EQ(supple_executable_input(executable_, 1)->required, 0);
  EXPECT_EQ(supple_executable_output(executable_, 2), nullptr);

  Ints data = {4, 5};
  int64_t length = 2;
  supple_value* const tensor = borrowed(vector_of(data.data(), &length));
  data[1] = 6;
  ASSERT_EQ(outcome(supple_value_sequence(&tensor, 1, place())), "ok");
  ASSERT_EQ(run({{"a", values_.back()}}), "ok");
  EXPECT_EQ(supple_value_kind(outputs_[1]), SUPPLE_OPTIONAL);
  ASSERT_EQ(outcome(supple_value_element(outputs_[0], 0, place())), "ok");
  EXPECT_EQ(read(values_.back()), (Ints{4, 6}));
  EXPECT_EQ(outcome(supple_value_element(outputs_[0], 1, place())),
            "1: position 1 is out of range for 1 elements");
}

TEST_F(CApi, FillsBuffersOnTheHostsPool) {
  int loops = 0;
  open(counting(), {.threads = 2,
                    .parallel_for =
                        [](void* pool, int count, void (*task)(void*, int), void* closure) {
                          ++*static_cast<int*>(pool);
                          for (int i = 0; i < count; ++i) task(closure, i);
                        },
                    .pool = &loops});
  Ints memory(8);
  int64_t length = 4;
  DLTensor tensor = vector_of(memory.data(), &length);
  supple_named_value buffer = {"out0", borrowed(tensor)};
  ASSERT_EQ(run({{"a", number(3)}}, {.buffers = &buffer, .buffer_count = 1}), "ok");
  EXPECT_EQ(memory, (Ints{0, 1, 2, 0, 0, 0, 0, 0}));
  EXPECT_EQ(loops, 1);

  int64_t stride = 2;
  tensor.strides = &stride;
  buffer.value = borrowed(tensor);
  EXPECT_EQ(run({{"a", number(3)}}, {.buffers = &buffer, .buffer_count = 1}),
            "1: output 'out0': its buffer is strided");
}

TEST_F(CApi, TellsHowARunStoppedAndKeepsTheState) {
  const supple_binding binding = {"b", "out0"};
  open(summing(), {.state = &binding, .state_count = 1});
  ASSERT_EQ(run({{"a", number(3)}, {"b", number(0)}}), "ok");
  EXPECT_EQ(run({{"a", number(-1)}}, {.timeout_ns = 1'000'000}),
            "3: the run did not finish before its deadline");
  const auto cancel = [](void* vm) { return supple_vm_cancel(static_cast<supple_vm*>(vm)), 0; };
  EXPECT_EQ(run({{"a", number(-1)}}, {.should_stop = cancel, .context = vm_}),
            "2: the run was cancelled");
  EXPECT_EQ(outputs_[0], nullptr);
  ASSERT_EQ(run({{"a", number(1)}}), "ok");
  ASSERT_EQ(outcome(supple_vm_state(vm_, "b", place())), "ok");
  EXPECT_EQ(read(values_.back()), Ints{7});
  EXPECT_TRUE(outcome(supple_vm_truncate_state(vm_, 2, 0, "b"))
                  .starts_with("1: the state of input 'b' cannot be cut back"));
  EXPECT_EQ(outcome(supple_vm_truncate_state(vm_, 0, 0, "a")),
            "1: input 'a' is not bound to an output");
  ASSERT_EQ(outcome(supple_vm_reset_state(vm_)), "ok");
  EXPECT_TRUE(run({{"a", number(1)}}).starts_with("1: input 'b' is missing"));
}

TEST_F(CApi, ReportsAnAllocatorThatRefuses) {
  open(counting(), {.allocate =
                        [](void*, size_t bytes, size_t alignment) {
                          return bytes > 4096 ? nullptr : std::aligned_alloc(alignment, bytes);
                        },
                    .deallocate = [](void*, void* block, size_t) { std::free(block); }});
  EXPECT_EQ(run({{"a", number(1000)}}),
            "4: node 'first': cannot allocate 8064 bytes: out of memory");
  EXPECT_EQ(run({{"a", number(10)}}), "ok");
  int64_t held = -1;
  EXPECT_EQ(outcome(supple_vm_trim(vm_)), "ok");
  EXPECT_EQ(outcome(supple_vm_held_bytes(vm_, &held)), "ok");
  EXPECT_EQ(held, 0);
}

TEST_F(CApi, ReadsOptionsOfOlderAndNewerHeaders) {
  open(counting());
  struct {
    supple_vm_options known = {.threads = 3, .pin_cores = -1};
    int64_t later = 0;
  } options;
  const auto threads = [&](size_t size) {
    options.known.size = size;
    supple_vm* vm = nullptr;
    std::string result = outcome(supple_vm_create(executable_, &options.known, &vm));
    if (vm != nullptr) result = str(supple_vm_threads(vm));
    supple_vm_free(vm);
    return result;
  };
  EXPECT_EQ(threads(offsetof(supple_vm_options, pin_cores)), "3");
  options.known.pin_cores = 0;
  EXPECT_EQ(threads(sizeof options), "3");
  options.later = 1;
  EXPECT_EQ(threads(sizeof options), "1: supple_vm_options sets a field that needs a newer Supple");
  EXPECT_TRUE(threads(0).starts_with("1: the size field of supple_vm_options is 0"));
}

TEST_F(CApi, MapsAFileOnlyIfAsked) {
  const std::string path = str(testing::TempDir(), "supple-c-api-test-", getpid());
  Program program = assemble({}, {}, "r0 = make_data 0\nreturn r0");
  program.constants = {constant(scalar(1))};  // Only weights stay in the file.
  make_executable(std::move(program))->save(path);
  const auto is_mapped = [&] {
    return str(std::ifstream("/proc/self/maps").rdbuf()).find(path) != std::string::npos;
  };
  ASSERT_EQ(outcome(supple_executable_load(path.c_str(), &executable_)), "ok");
  EXPECT_FALSE(is_mapped());
  supple_executable_free(executable_);
  ASSERT_EQ(outcome(supple_executable_map(path.c_str(), &executable_)), "ok");
  EXPECT_TRUE(is_mapped());
  std::filesystem::remove(path);
}

TEST_F(CApi, RefusesWrongArguments) {
  EXPECT_EQ(outcome(supple_executable_from_bytes("ONNX", 4, &executable_)),
            "1: cannot load an executable from 4 bytes: it is not a Supple executable");
  EXPECT_EQ(outcome(supple_executable_load(nullptr, &executable_)), "1: the path is null");
  EXPECT_EQ(outcome(supple_vm_create(nullptr, nullptr, &vm_)), "1: the executable is null");
  open(counting());
  EXPECT_EQ(run({{"a", nullptr}}), "1: input 'a': its value is null");
  EXPECT_EQ(run({{"a", number(1)}, {"a", number(1)}}), "1: input 'a': it is given twice");
  EXPECT_EQ(outcome(supple_vm_run(vm_, nullptr, 0, nullptr, nullptr, 0)),
            "1: output_count must be 2 for this model, not 0");
}

TEST_F(CApi, TakesAndGivesStringsAndMaps) {
#ifndef __x86_64__
  GTEST_SKIP() << "it holds x86-64 code";
#endif
  open(Executable::load(SUPPLE_TEST_DATA "/released/strings.supple"));
  EXPECT_STREQ(supple_executable_input(executable_, 0)->type->element_type, "string");
  EXPECT_EQ(supple_executable_input(executable_, 1)->type->kind, SUPPLE_MAP);

  const char* texts[] = {"b\0C", "b"};
  const size_t lengths[] = {3, 0};
  int64_t two = 2, one = 1;
  float weight = 2.5;
  ASSERT_EQ(outcome(supple_value_strings(texts, lengths, &two, 1, place())), "ok");
  ASSERT_EQ(outcome(supple_value_strings(texts, nullptr, &one, 1, place())), "ok");
  supple_value* weights = borrowed({&weight, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &one});
  const supple_value* keys = values_[1];
  ASSERT_EQ(outcome(supple_value_map(keys, weights, place())), "ok");
  ASSERT_EQ(run({{"text", values_[0]}, {"weights", values_[3]}}), "ok");

  size_t rank = 0, length = 0;
  EXPECT_EQ(supple_value_shape(outputs_[0], &rank)[0], 2);
  EXPECT_EQ(rank, 1);
  const char* second = supple_value_string(outputs_[0], 1, &length);
  EXPECT_EQ(std::string(second, length + 1), std::string("b\0c\0", 4));
  EXPECT_EQ(supple_value_string(outputs_[0], 2, nullptr), nullptr);
  EXPECT_EQ(supple_value_string(outputs_[1], 0, nullptr), nullptr);

  ASSERT_EQ(supple_value_kind(outputs_[2]), SUPPLE_MAP);
  ASSERT_EQ(outcome(supple_value_element(outputs_[2], 1, place())), "ok");
  DLTensor rows;
  ASSERT_EQ(outcome(supple_value_view(values_.back(), &rows)), "ok");
  EXPECT_EQ(*static_cast<const float*>(rows.data), weight);

  const char* missing[] = {nullptr};
  EXPECT_EQ(outcome(supple_value_strings(missing, nullptr, &one, 1, place())),
            "1: a string is null");
  EXPECT_EQ(outcome(supple_value_strings(missing, lengths, &one, 1, place())),
            "1: a string is null");
  EXPECT_EQ(
      run({{"text", values_[0]}, {"weights", values_[3]}},
          {.buffers = std::array{supple_named_value{"distinct", values_[0]}}.data(),
           .buffer_count = 1}),
      "1: output 'distinct': only a tensor of numbers can have a buffer, and this is string[?]");
}

}  // namespace
}  // namespace supple::vm::test
