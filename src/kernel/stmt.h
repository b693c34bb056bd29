#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "kernel/expr.h"

/// The kernel IR's statements and functions.
namespace supple::kernel {

struct Stmt;
struct Function;
using Body = std::vector<Stmt>;

/// Runs `body` for 0 <= symbol < extent. The extent is the same in all lanes.
struct For {
  Dim symbol, extent;
  Body body;
};

/// Runs `body` in `width` lanes at once, as one vector; `symbol` is the lane's number. Lanes from
/// `active` on do nothing. An address that rises by one from lane to lane is one vector access.
/// It does not nest, and holds no `Parallel`, `Call` or `Return`.
struct Lanes {
  Dim symbol;
  int width;
  Dim active;
  Body body;
};

/// Aligned to 64 bytes; not initialized.
struct Scratch {
  Buffer buffer;
  Dim elements;
};

/// Runs `body` for 0 <= symbol < extent on any threads, each task with its own `scratch`. It uses
/// no variable from outside, and nests only through a `Call`, once.
struct Parallel {
  Dim symbol, extent;
  std::vector<Scratch> scratch;
  Body body;
};

/// The condition is the same in all lanes.
struct If {
  Expr condition;
  Body yes, no;
};
/// Binds an int64 until the enclosing body ends.
struct Let {
  Dim symbol;
  Expr value;
};
/// A uniform value fills all lanes.
struct Declare {
  Variable variable;
  Expr value;
};
/// Inactive lanes keep their value.
struct Assign {
  Variable variable;
  Expr value;
};
struct Store {
  Buffer buffer;
  Dim index;
  Expr value;
};
/// Into the second-level cache. Any index is safe.
struct Prefetch {
  Buffer buffer;
  Dim index;
};
/// For its failures.
struct Evaluate {
  Expr value;
};
/// Not inside a `Parallel`.
struct Return {};

struct Pointer {
  Buffer buffer;
  Dim offset = 0;
};

/// Calls a helper, such as a micro-kernel. Helpers are never inlined, and helpers of one name are
/// emitted once.
struct Call {
  std::shared_ptr<const Function> callee;
  std::vector<Pointer> buffers;
  Shape scalars;
};

namespace gpu {
struct Step;
}
/// One of the statements in kernel/gpu.h, such as a launch. `visit` does not enter what it holds.
struct Gpu {
  std::shared_ptr<const gpu::Step> step;
};

struct Stmt {
  std::variant<For, Lanes, Parallel, If, Let, Declare, Assign, Store, Prefetch, Evaluate, Return,
               Call, Gpu>
      kind;
};

/// A kernel or a helper. A kernel's arguments are its buffers' addresses, then its scalars.
struct Function {
  std::string name;
  std::vector<Buffer> buffers;
  Shape scalars;  ///< Symbols.
  Body body;
};

/// Calls `visitor` for each statement in `body`, at any depth, outermost first.
void visit(const Body& body, const std::function<void(const Stmt&)>& visitor);

/// The expression that `stmt` itself evaluates, or none.
Expr evaluated_by(const Stmt& stmt);

/// The function as text for people to read, without the helpers that it calls.
std::string to_string(const Function& function);

}  // namespace supple::kernel
