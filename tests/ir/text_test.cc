#include "ir/toy.h"

namespace supple::ir {
namespace {

std::string reprint(const std::string& text, const PrintOptions& options = {}) {
  const Module module = parse(text, toy::find);
  verify(module);
  return print(module, options);
}

void expect_printed_as_written(const std::string& text, const PrintOptions& options = {}) {
  EXPECT_EQ("\n" + reprint(text, options), text);
}

/// Expects that printing settles after one round, and shows each of `parts`.
void expect_printed_with(const std::string& text, const std::vector<std::string>& parts) {
  const std::string printed = reprint(text);
  EXPECT_EQ(reprint(printed), printed);
  for (const std::string& part : parts) {
    EXPECT_NE(printed.find(part), std::string::npos) << part << " is not in\n" << printed;
  }
}

std::string refusal(const std::string& text) {
  return toy::error_of([&] { parse(text, toy::find); });
}

/// The error for `statement`, which is line 2 and starts in column 1.
std::string refusal_of(const std::string& statement) {
  return refusal("def @f[n](%x: f32[n], %i: i64[], %t: Tree) -> f32[n] {\n" + statement +
                 "\n%x\n}\ntype Tree { Leaf, Node(Tree, Tree) }");
}

TEST(RoundTrip, DataTypesClosuresAndBranches) {
  expect_printed_as_written(R"(
type List { Nil(), Cons(f32[2], List) }

def @total[k](%list: List, %sum: f32[2]) -> f32[2] {
  %0: f32[2] = match %list {
    Nil() => {
      %sum
    }
    Cons(%head, %tail) => {
      %1: f32[2] = add(%sum, %head)
      %2: f32[2] = @total[k](%tail, %1)
      %2
    }
  }
  %0
}

def @main(%list: List, %c: bool[] = bool[] {true}) -> ("a sum": f32[2], rest: seq<f32[2]>) {
  match_values(%c) : [c]
  %f: fn(List) -> f32[2] = closure @total[3](f32[2] {0, 0.5})
  %y: f32[2] = if c {
    %0: f32[2] = %f(%list)
    %0
  } else {
    %1: never = fail("c is {}", c)
    %1
  }
  %s: seq<f32[2]> = sequence_make(%y)
  %2: (f32[2], seq<f32[2]>) = (%y, %s)
  %2
}
)");
}

TEST(RoundTrip, LoweredFormsWithOrigins) {
  expect_printed_as_written(R"ir(
kernel @twice[n](%a: f32[n]) -> f32[n] {
  %0: f32[n] = add(%a, %a) from "node 'sum' (Add)"
  %0
}

def @main(%x: f32[?]) -> (y: f32[?]) {
  %0 = match_shape(%x) : f32[n] from "a"
  %1: shape_function = shape_function<data_independent> {
    require(n != 0, "n is {}", n) from "b"
    size f32[n] from "c"
    bytes = n
  } from "d"
  apply_shapes(%1) from "e"
  %2: storage = alloc_storage(bytes) from "f"
  %3: f32[n] = alloc_tensor(%2, 0) from "g"
  invoke @twice[n](%0, %3) from "h", "i"
  kill(%2) from "j"
  %4: (f32[n],) = (%3,) from "k"
  %4
}
)ir",
                            {.origins = true});
}

TEST(RoundTrip, ConstantsKeepTheirBits) {
  for (const std::string constant :
       {"f32[6] {-0, 1e-45, 0.1, -inf, nan, 0x7fc00001}", "f64[1] {1e+300}", "f16[2] {0x3c00, 0x0}",
        "i64[2] {-9223372036854775808, 9223372036854775807}", "u8[1, 2] {0, 255}", "i8[] {-128}",
        "bool[2] {false, true}", "f32[0, 3] {}"}) {
    expect_printed_with("def @main() -> () {\n %t = (" + constant + ",)\n ()\n}", {constant});
  }
}

TEST(RoundTrip, EveryKindOfDim) {
  expect_printed_with(R"(def @main(%x: f32[n, m]) -> () {
    %y = fill(dtype=f32, shape=[(n + 1) // 2, n%4, min(n, m), max(n - m, 0) * 3, broadcast(n, m),
                                select(n < m and m != 3 or n == 7, n, 2 * m)])
    ()
  })",
                      {"//", "%", "min(", "max(", "broadcast(", "select("});
}

TEST(Printer, RenamesWhatClashes) {
  expect_printed_with(R"(def @main(%"a b": f32[2]) -> (f32[2]) {
    %y = add(%"a b", %"a b")
    %y = add(%y, %y)
    (%y,)
  })",
                      {R"(%y: f32[2] = add(%"a b", %"a b"))", "%y_1: f32[2] = add(%y, %y)"});
}

TEST(Parser, LiftsAFunctionLiteralWithWhatItCaptures) {
  expect_printed_with(R"(def @main(%x: f32[n]) -> (f32[n]) {
    %f = fn(%y: f32[n]) -> f32[n] { add(%x, %y) }
    (%f(%x),)
  })",
                      {"def @main_fn[n](%y: f32[n], %0: f32[n])", "closure @main_fn[n](%0)"});
}

TEST(Parser, ChecksWhatItCannotProve) {
  const auto with = [](const std::string& statement) {
    return "def @f[k](%x: f32[k]) -> () { () }\n"
           "def @main(%a: f32[n], %b: f32[m], %i: i64[]) -> () {\n" +
           statement + "\n()\n}";
  };
  expect_printed_with(with("add(%a, %b)"), {"cannot add [{}] and [{}]"});
  expect_printed_with(with("@f[n](%b)"), {"of argument 1 of @f must be {}"});
  expect_printed_with(with("%c: f32[3] = filter(%a)"), {"match_shape", "of %c must be 3"});
  expect_printed_with(with("fill(dtype=f32, shape=[n - 1])"), {"no axis can have the size"});
  expect_printed_with(with("fill(dtype=f32, shape=[broadcast(n, m)])"), {"cannot broadcast"});
  expect_printed_with(with("match_values(%i) : [v in [1, 9]]"), {"at least", "at most"});
  expect_printed_with(with("match_values(%i) : [v]\n@f[v](%a)"), {"at least", "at most"});
  expect_printed_with(with("match_shape(filter(%a)) : f32[c in [2, 5]]"), {"at least", "at most"});
  EXPECT_EQ(reprint(with("add(%a, %a)\n@f[m](%b)")).find("require"), std::string::npos);
}

TEST(Errors, NameTheLineAndTheColumn) {
  const std::pair<std::string, std::string> cases[] = {
      {"%y = add(%x, %z)", "14: %z is not defined here"},
      {"%y = sum(%x)", "6: there is no operator or constructor 'sum'"},
      {"%y = add(%x, %i)", "6: add: cannot add [n] and []"},
      {"%y = add(%x, 1)", "14: a constant needs a type, as in f32[] {1}"},
      {"%y = %x;", "8: new lines separate bindings, not ';'"},
      {"%y = %x %x", "9: expected the end of the line, but found %x"},
      {"%y: f32[m] = %x", "9: no dim is named 'm' here"},
      {"%y: f32[-1] = %x", "9: no axis can have the size -1; write ? for any size"},
      {"%y: i64[n] = %x", "1: %y must be i64[n], but is f32[n]"},
      {"%y = u8[] {256}", "12: '256' is not a value of type u8"},
      {"%y = f32[3] {1, 2}", "13: f32[3] has 3 elements, not 2"},
      {"%y = @g(%x)", "6: there is no function @g"},
      {"%y = @f(%x, %i, %t)", "6: @f takes 1 dims, not 0"},
      {"%y = Node(%t)", "6: Node takes 2 arguments, not 1"},
      {"%y = (%x, %x).2", "15: a value of type (f32[n], f32[n]) has no field 2"},
      {"%y = match %t { Leaf => { %x } }", "6: there is no case for Node"},
      {"%y = if n { %x } else { %i }", "6: the branches have different types: f32[n] and i64[]"},
      {"%y = (%x]", "9: this ']' does not close the '(' at line 2, column 6"},
      {"fail(\"{}\")", "6: the message has 1 of {}, but 0 dims follow it"},
      {"fail(\"é\" é)", "10: only strings and comments may have characters outside ASCII"},
  };
  for (const auto& [statement, error] : cases) {
    EXPECT_EQ(refusal_of(statement), "line 2, column " + error);
  }
}

TEST(Errors, NamesEndWithTheirBlock) {
  EXPECT_EQ(refusal_of("if n { %y = %x\n%y } else { %y }"),
            "line 3, column 13: %y is not defined here");
  EXPECT_EQ(refusal_of("if n { match_values(%i) : [v]\n() } else { () }\nrequire(v, \"\")"),
            "line 4, column 9: no dim is named 'v' here");
}

TEST(Errors, NoInputHasTheTypeNever) {
  EXPECT_EQ(refusal("def @main(%s: seq<never>) -> () { () }"),
            "line 1, column 11: %s cannot hold a value of type never");
  EXPECT_EQ(refusal("type T { A(never) }"),
            "line 1, column 10: 'A' cannot hold a value of type never");
}

TEST(Errors, AllLineEndsCountAlike) {
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    EXPECT_EQ(refusal("\xef\xbb\xbf# a comment" + end + end + "\tfunction"),
              "line 3, column 2: expected def, kernel or type, but found 'function'");
  }
}

TEST(Errors, DeepNestingIsRefused) {
  const std::string deep = std::string(100'000, '(') + "%x" + std::string(100'000, ')');
  EXPECT_TRUE(refusal_of("%y = " + deep).ends_with("this is nested too deeply"));
}

}  // namespace
}  // namespace supple::ir
