// Keeps docs/bytecode.md true to the table of instructions.

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <string_view>

#include "format/instruction_set.h"
#include "supple/error.h"

namespace supple::vm::test {
namespace {

constexpr const char* kPage = SUPPLE_TEST_DATA "/../../docs/bytecode.md";
constexpr std::string_view kHeading =
    "| opcode | name | operands | effect |\n| --- | --- | --- | --- |\n";

std::string read_page() { return str(std::ifstream(kPage).rdbuf()); }

std::string operands_of(const OpcodeInfo& info) {
  const std::map<Index, std::string> index_names = {
      {Index::Constant, "constant"},     {Index::ElementType, "element type"},
      {Index::Kernel, "kernel"},         {Index::Routine, "routine"},
      {Index::Builtin, "builtin"},       {Index::Function, "function"},
      {Index::Instruction, "target"},    {Index::Number, "index"},
      {Index::CustomCall, "custom call"}};
  std::string text;
  const auto add = [&](const std::string& operand) {
    text += (text.empty() ? "" : ", ") + operand;
  };
  const auto add_list = [&](const char* letter, Arity arity) {
    if (arity.or_more) return add(letter);
    for (size_t number = 0; number < arity.least; ++number) add(str(letter, number));
  };
  if (info.index != Index::None) add(index_names.at(info.index));
  add_list("r", info.registers);
  add_list("s", info.slots);
  if (info.has_site()) add("site");
  return text;
}

std::string instruction_table() {
  std::string table(kHeading);
  for (const OpcodeInfo& info : kOpcodes) {
    table +=
        str("| ", static_cast<int>(info.opcode), " | `", info.name, info.has_result() ? "` →" : "`",
            " | ", operands_of(info), " | ", info.effect, " |\n");
  }
  return table;
}

TEST(Documentation, HasTheTableOfInstructions) {
  std::string page = read_page();
  const size_t start = page.find(kHeading);
  ASSERT_NE(start, std::string::npos) << kPage;
  const size_t length = page.find("\n\n", start) + 1 - start;
  if (std::getenv("SUPPLE_UPDATE_DOCS") != nullptr) {
    ASSERT_TRUE(std::ofstream(kPage) << page.replace(start, length, instruction_table()));
    return;
  }
  EXPECT_EQ(page.substr(start, length), instruction_table())
      << "Run this test with SUPPLE_UPDATE_DOCS=1 to rewrite the table.";
}

TEST(Documentation, ListsEveryRoutineAndBuiltinUnderItsNumber) {
  const std::string page = read_page();
  const auto expect_rows = [&](const auto& callees) {
    for (size_t number = 0; number < callees.size(); ++number) {
      const std::string row = str("\n| ", number, " | `", callees[number].name, "` |");
      EXPECT_NE(page.find(row), std::string::npos) << row;
    }
  };
  expect_rows(kRoutines);
  expect_rows(kBuiltins);
}

}  // namespace
}  // namespace supple::vm::test
