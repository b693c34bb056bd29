#include "shape/node.h"

#include <gtest/gtest.h>

#include <thread>

namespace supple::shape {
namespace {

/// Each level uses the one below it three times, so a walk that remembers nothing never ends.
Dim deep_dag(const Dim& size, const Dim& pad) {
  Dim dim = size;
  for (int level = 0; level < 60; ++level) {
    dim = select(eq(dim, level), pad, max(dim / 2, pad) + dim % 3);
  }
  return dim;
}

TEST(Node, IsFreedWithItsLastDim) {
  const Dim n = Dim::symbol("n");
  std::weak_ptr<const Node> node;
  {
    const Dim sum = n + 1;
    node = Node::of(sum)->self;
    EXPECT_EQ(Node::of(1 + n), Node::of(sum));
  }
  EXPECT_TRUE(node.expired());
}

TEST(Node, IsSharedBetweenThreads) {
  const Dim n = Dim::symbol("n"), m = Dim::symbol("m");
  Shape results(4);
  {
    std::vector<std::jthread> threads;
    for (Dim& result : results) {
      threads.emplace_back([&] {
        for (int i = 0; i < 2000; ++i) result = (n + i % 5) * m / 3;
      });
    }
  }
  EXPECT_EQ(results, Shape(4, (n + 4) * m / 3));
}

TEST(Node, FormsDoNotDependOnEarlierSymbols) {
  const auto build = [] {
    const Dim a = Dim::symbol("a"), b = Dim::symbol("b"), c = Dim::symbol("c");
    return str(max(c % 3, min(b, a / 2)) * (c + b / a) + eq(c, a) + broadcast(c, b));
  };
  const std::string first = build();
  for (int i = 0; i < 100; ++i) ASSERT_EQ(build(), first);
}

TEST(Node, WalksVisitSharedOperandsOnce) {
  const Dim n = Dim::symbol("n"), pad = Dim::symbol("pad"), other = Dim::symbol("other");
  const Dim dag = deep_dag(n, pad);
  EXPECT_EQ(symbols(dag), (Shape{n, pad}));
  EXPECT_FALSE(depends_on(dag, other));
  EXPECT_TRUE(substitute(dag, {{pad, other}}) == deep_dag(n, other));
  EXPECT_EQ(evaluate(dag, [](const Dim&) { return 100; }), deep_dag(100, 100).constant());
  EXPECT_FALSE(prove(le(dag, n)));
}

}  // namespace
}  // namespace supple::shape
