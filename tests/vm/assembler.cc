#include "vm/assembler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <sstream>

#include "format/instruction_set.h"
#include "format/processor.h"

namespace supple::vm::test {
namespace {

constexpr auto kKernels =
    std::to_array<std::string_view>({"constants", "product", "store", "decrement", "add",
                                     "count_up", "require_even", "poke", "address"});

// These declare the context for themselves, as generated code does, so they notice a changed ABI.
constexpr std::string_view kKernelSource = R"(
typedef long i64;
typedef struct Context {
  i64 size, threads, status;
  void (*parallel_for)(struct Context*, void (*)(void*, i64, void*), void*, i64, i64);
  void (*fail)(struct Context*, i64, const i64*, i64);
} Context;
#define KERNEL(name, ...) i64 name(i64* a, Context* c) { __VA_ARGS__; return c->status; }
#define AT(n) ((i64*)a[n])

/* Shape functions: s14 = 0 and s15 = 8; s2 = s0 * s1. */
KERNEL(constants, AT(0)[14] = 0; AT(0)[15] = 8)
KERNEL(product, AT(0)[2] = AT(0)[0] * AT(0)[1])
/* (out; value), (out, x), (out, x, y) */
KERNEL(store, *AT(0) = a[1])
KERNEL(decrement, *AT(0) = *AT(1) - 1)
KERNEL(add, *AT(0) = *AT(1) + *AT(2))
/* (out; n, scratch bytes). Each number passes through the last byte of the scratch. */
static void count_task(void* closure, i64 index, void* scratch) {
  i64* a = closure;
  volatile unsigned char* last = (unsigned char*)scratch + a[2] - 1;
  *last = index % 256;
  AT(0)[index] = index / 256 * 256 + *last;
}
KERNEL(count_up, c->parallel_for(c, count_task, a, a[1], a[2]))
/* (; value). It fails check 1, and then check 0. */
KERNEL(require_even, i64 v[] = {a[0], 2}; if (a[0] % 2) c->fail(c, 1, v, 2), c->fail(c, 0, v, 2))
/* (out; offset) */
KERNEL(poke, ((char*)a[0])[a[1]] = 1)
/* (out) */
KERNEL(address, *AT(0) = a[0])
)";

std::string compile_kernels() {
  const std::string path = str(testing::TempDir(), "supple-kernels-", getpid(), ".so");
  const std::string command = str("cc -x c -O2 -shared -fPIC -nostdlib -o '", path, "' -");
  FILE* compiler = popen(command.c_str(), "w");  // NOLINT(bugprone-command-processor)
  std::fwrite(kKernelSource.data(), 1, kKernelSource.size(), compiler);
  EXPECT_EQ(pclose(compiler), 0);
  std::string image = str(std::ifstream(path, std::ios::binary).rdbuf());
  std::filesystem::remove(path);
  return image;
}

int32_t parse_index(Index kind, const std::string& word) {
  const auto position = [&](const auto& list, auto name) {
    return static_cast<int32_t>(std::ranges::find(list, word, name) - list.begin());
  };
  if (std::isalpha(word[0]) == 0) return std::stoi(word);
  if (kind == Index::Kernel) return position(kKernels, std::identity());
  if (kind == Index::Routine) return position(kRoutines, &CalleeInfo::name);
  if (kind == Index::Builtin) return position(kBuiltins, &CalleeInfo::name);
  return static_cast<int32_t>(dtype_named(word).value());
}

Instruction parse_instruction(std::string word, std::istream& rest) {
  Instruction instruction;
  if (word[0] == 'r' && std::isdigit(word[1]) != 0) {
    instruction.result = std::stoi(word.substr(1));
    rest >> word >> word;
  }
  const OpcodeInfo& info =
      kOpcodes.at(std::ranges::find(kOpcodes, word, &OpcodeInfo::name) - kOpcodes.begin());
  instruction.opcode = info.opcode;
  if (info.index != Index::None && rest >> word) instruction.index = parse_index(info.index, word);
  while (rest >> word) {
    const int32_t number = std::stoi(word.substr(1));
    if (word[0] == 'r') instruction.registers.push_back(number);
    if (word[0] == 's') instruction.slots.push_back(number);
    if (word[0] == '!') instruction.site = number;
  }
  return instruction;
}

}  // namespace

Program assemble(const std::vector<ValueType>& inputs, const std::vector<ValueType>& outputs,
                 std::string_view text) {
  static const std::string library = compile_kernels();
  Program program = {
      .arch = std::string(kHostArch),
      .signature = {.data_types = {{"List", {{"Nil", {}}, {"Cons", {any(), list_type()}}}}}},
      .functions = {{"f0", static_cast<int32_t>(inputs.size()), 0, 16, 16}},
      .sites = {{"node 'first'", "got {} and {}"}, {"node 'second'", "bad {}"}, {"", "plain {}"}},
      .kernels = {kKernels.begin(), kKernels.end()},
      .library = library,
  };
  Signature& signature = program.signature;
  for (const ValueType& type : inputs) {
    signature.inputs.push_back({str(static_cast<char>('a' + signature.inputs.size())), type});
  }
  for (const ValueType& type : outputs) {
    signature.outputs.push_back({str("out", signature.outputs.size()), type});
  }

  std::istringstream lines{std::string(text)};
  for (std::string line, word; std::getline(lines, line);) {
    std::istringstream words(line);
    if (!(words >> word)) continue;
    if (word == "def") {
      Function function = {
          .name = str("f", program.functions.size()), .registers = 16, .slots = 16};
      words >> function.parameters >> function.slot_parameters;
      program.functions.push_back(function);
    } else {
      program.functions.back().code.push_back(parse_instruction(word, words));
    }
  }
  return program;
}

ValueType any(DType dtype) { return {.dtype = dtype}; }

ValueType sequence_of(ValueType element) {
  return {.kind = ValueType::Kind::Sequence, .elements = {std::move(element)}};
}

ValueType list_type() { return {.kind = ValueType::Kind::Data, .name = "List"}; }

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace supple::vm::test
