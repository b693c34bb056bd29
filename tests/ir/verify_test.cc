#include "ir/toy.h"

namespace supple::ir {
namespace {

const Type kPair = TensorType{DType::F32, {2}};
const Type kTriple = TensorType{DType::F32, {3}};

class Verify : public testing::Test {
 protected:
  /// What the verifier says once `var` is added to a sound @main.
  std::string verdict(const Var& var) const {
    Module changed = module_;
    changed.functions.at("main").body.bindings.push_back(var);
    return toy::error_of([&] { verify(changed); });
  }

  void expect_refused(Type type, Expr expr, const std::string& problem) const {
    const std::string said = verdict(make_var(std::move(type), std::move(expr)));
    EXPECT_TRUE(said.starts_with("in @main: ") && said.ends_with(problem)) << said;
  }

  Module module_ = parse(R"(
    type Tree { Leaf(f32[3]), Node(Tree, Tree) }
    def @f[n](%x: f32[n], %y: f32[3]) -> f32[n] { %x }
    def @main(%x: f32[2], %open: f32[?], %tree: Tree) -> () { () }
  )",
                         toy::find);
  const std::vector<Var> inputs_ = module_.functions.at("main").parameters;
  const Var x_ = inputs_[0], open_ = inputs_[1], tree_ = inputs_[2];
  const Operator* add_ = toy::find("add");
};

TEST_F(Verify, NamesTheBindingAndItsOrigin) {
  EXPECT_EQ(verdict(make_var(kPair, Apply{add_, {x_, x_}})), "no error");
  EXPECT_EQ(verdict(make_var(kTriple, Apply{add_, {x_, x_}}, {"node 'a' (Add)"}, "y")),
            "in @main: %y (add) from node 'a' (Add): the value must be f32[3], but is f32[2]");
}

TEST_F(Verify, RefusesWhatIsUnboundOrBoundTwice) {
  const Dim n = Dim::symbol("n");
  expect_refused(kPair, Apply{add_, {x_, make_parameter(kPair, "stray")}},
                 "%stray is used where it is not bound");
  expect_refused(TupleType{}, Require{{gt(n, 1), {}}}, "symbol n is not bound");
  expect_refused(TensorType{DType::F32, {n}}, Apply{add_, {x_, x_}}, "symbol n is not bound");
  EXPECT_TRUE(verdict(module_.functions.at("main").body.result).ends_with("is bound twice"));
}

TEST_F(Verify, RefusesAValueFromTheOtherBranch) {
  const Var sum = make_var(kPair, Apply{add_, {x_, x_}}, {}, "sum");
  expect_refused(kPair, If{1, {{sum}, sum}, {{}, sum}}, "(add) is used where it is not bound");
}

TEST_F(Verify, RefusesWrongTypes) {
  expect_refused(kPair, Apply{add_, {x_, open_}}, "of known shape, but is f32[?]");
  expect_refused(kPair, If{1, {{}, x_}, {{}, open_}}, "branch must be f32[2], but is f32[?]");
  expect_refused(kPair, Field{x_, 0}, "a value of type f32[2] has no field 0");
  expect_refused(kTriple, MatchShape{x_}, "f32[2] cannot match f32[3]");
  expect_refused(kPair, AllocTensor{tree_, 0}, "cannot place a tensor in a value of type Tree");
}

TEST_F(Verify, RefusesWrongCalls) {
  expect_refused(kPair, Call{"g", {}, {}}, "there is no function @g");
  expect_refused(kPair, Call{"f", {}, {x_, x_}}, "@f takes 1 dims, not 0");
  expect_refused(kPair, Call{"f", {2}, {x_}}, "@f takes 2 arguments, not 1");
  expect_refused(kPair, Call{"f", {2}, {x_, x_}}, "argument 2 of @f must be f32[3], but is f32[2]");
  expect_refused(kPair, CallClosure{x_, {}}, "cannot call a value of type f32[2]");
  expect_refused(TupleType{}, Invoke{"f", {2}, {}}, "@f is no kernel");
}

TEST_F(Verify, RefusesWrongConstructorsAndMatches) {
  expect_refused(tree_->type, Construct{2, {}}, "Tree has no constructor 2");
  expect_refused(tree_->type, Construct{0, {x_}}, "of Leaf must be f32[3], but is f32[2]");
  expect_refused(kPair, Match{tree_, {}}, "a match on Tree needs 2 cases, not 0");
}

TEST_F(Verify, NeedsAnEntryThatFitsThePorts) {
  module_.outputs.push_back({"y"});
  EXPECT_EQ(toy::error_of([&] { verify(module_); }),
            "@main must return a tuple of 1 outputs, not ()");
  module_.functions.erase("main");
  EXPECT_EQ(toy::error_of([&] { verify(module_); }), "there is no function @main");
}

}  // namespace
}  // namespace supple::ir
