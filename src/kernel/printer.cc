// The kernel IR as text. A node that a statement uses twice is printed once, as `(%n = ...)`, and
// is `%n` from there on.

#include <array>
#include <sstream>
#include <unordered_map>

#include "kernel/gpu.h"
#include "kernel/overloaded.h"

namespace supple::kernel {
namespace {

constexpr auto kUnaryNames = std::to_array<std::string_view>(
    {"neg",  "abs",  "not",  "floor",   "ceil",  "round", "sqrt", "exp",
     "log",  "erf",  "tanh", "sigmoid", "sin",   "cos",   "tan",  "asin",
     "acos", "atan", "sinh", "cosh",    "asinh", "acosh", "atanh"});
static_assert(kUnaryNames.size() == static_cast<size_t>(UnaryOp::Atanh) + 1);

struct Spelling {
  std::string_view name;
  std::string_view infix;
};

constexpr auto kBinaryNames = std::to_array<Spelling>({{"add", "+"},
                                                       {"sub", "-"},
                                                       {"mul", "*"},
                                                       {"div", "/"},
                                                       {"rem"},
                                                       {"pow"},
                                                       {"min"},
                                                       {"max"},
                                                       {"and", "&"},
                                                       {"or", "|"},
                                                       {"xor", "^"},
                                                       {"shl", "<<"},
                                                       {"shr", ">>"},
                                                       {"eq", "=="},
                                                       {"lt", "<"},
                                                       {"le", "<="}});
static_assert(kBinaryNames.size() == static_cast<size_t>(BinaryOp::Le) + 1);

template <typename Items, typename Text>
std::string join(const Items& items, const Text& text) {
  std::string result;
  for (const auto& item : items) result += (result.empty() ? "" : ", ") + text(item);
  return result;
}

class Printer {
 public:
  std::string print(const Function& function) {
    const std::string buffers = join(function.buffers, [&](const Buffer& buffer) {
      return str(name(buffer), ": ", info(buffer->type).ir_name);
    });
    const std::string scalars = join(function.scalars, [&](const Dim& dim) { return text(dim); });
    block(str("kernel ", function.name, "(", buffers, scalars.empty() ? "" : "; ", scalars, ")"),
          function.body);
    return out_.str();
  }

 private:
  /// Things that share a name are told apart by a number.
  template <typename Key>
  const std::string& unique(std::unordered_map<Key, std::string>& names, const Key& key,
                            const std::string& wanted) {
    const auto [entry, is_new] = names.try_emplace(key, wanted);
    if (is_new) {
      if (const int earlier = name_counts_[wanted]++) entry->second += str(".", earlier);
    }
    return entry->second;
  }

  template <typename Node>
  const std::string& name(const std::shared_ptr<const Node>& node) {
    return unique<const void*>(node_names_, node.get(), node->name);
  }

  std::string text(const Dim& dim) {
    return shape::to_string(
        dim, [&](const Dim& symbol) { return unique(symbol_names_, symbol, symbol.name()); });
  }

  std::string element(const Buffer& buffer, const Dim& index) {
    return str(name(buffer), "[", text(index), "]");
  }

  std::string text(const Pointer& pointer) { return "&" + element(pointer.buffer, pointer.offset); }

  std::string text(const std::vector<Variable>& variables) {
    return str("(", join(variables, [&](const Variable& one) { return name(one); }), ")");
  }

  std::string text(const Expr& expr) {
    if (const auto found = shared_.find(expr.get()); found != shared_.end()) return found->second;
    std::vector<std::string> parts;
    for (const Expr& operand : operands(expr)) parts.push_back(text(operand));
    std::string result = node_text(expr, parts);
    if (uses_[expr.get()] < 2 || parts.empty()) return result;
    const std::string label = str("%", shared_.size());
    shared_.emplace(expr.get(), label);
    return str("(", label, " = ", result, ")");
  }

  std::string node_text(const Expr& expr, const std::vector<std::string>& parts) {
    const std::string_view type = info(expr.type()).ir_name;
    const auto call = [&](const auto&... callee) {
      return str(callee..., "(", join(parts, std::identity()), ")");
    };
    return std::visit(
        Overloaded{
            [&](const Const& n) { return std::visit([](auto x) { return str(x); }, n.value); },
            [&](const Index& n) { return str("{", text(n.value), "}"); },
            [&](const Load& n) { return element(n.buffer, n.index); },
            [&](const Read& n) { return name(n.variable); },
            [&](const Unary& n) { return call(name_of(n.op)); },
            [&](const Binary& n) {
              const auto& [word, infix] = kBinaryNames[static_cast<size_t>(n.op)];
              return infix.empty() ? call(word)
                                   : str("(", parts[0], " ", infix, " ", parts[1], ")");
            },
            [&](const MulAdd&) { return call("mul_add"); },
            [&](const Dot& n) { return call("dot<", info(n.part).ir_name, ">"); },
            [&](const Select& n) { return call(n.lazy ? "select" : "blend"); },
            [&](const Cast&) { return call(type); },
            [&](const Bitcast&) { return call("bitcast<", type, ">"); },
            [&](const Bind& n) { return call("bind<", text(n.symbol), ">"); },
            [&](const Reduce& n) {
              const std::string symbol = text(n.symbol);
              return call("reduce<", name_of(n.op), ", ", symbol, " < ", text(n.extent), ">");
            },
            [&](const AcrossLanes& n) {
              return str("across<", name_of(n.op), ">(", name(n.variable), ")");
            },
            [&](const Shuffle& n) {
              std::string text = str("shuffle(", name(n.a), ", ", name(n.b), ",");
              for (const int lane : n.order) text += str(" ", lane);
              return text + ")";
            },
            [&](const Fail& n) { return call("fail<", n.check, ">"); },
            [&](const Threads&) { return call("threads"); }},
        expr.get()->kind);
  }

  std::string root_text(const Expr& root) {
    shared_.clear();
    uses_.clear();
    kernel::visit(root, [&](const Expr& expr) {
      for (const Expr& operand : operands(expr)) ++uses_[operand.get()];
    });
    return text(root);
  }

  template <typename... Parts>
  void line(const Parts&... parts) {
    ((out_ << std::string(2 * depth_, ' ')) << ... << parts) << "\n";
  }

  void indented(const Body& body) {
    ++depth_;
    for (const Stmt& stmt : body) std::visit([&](const auto& node) { print(node); }, stmt.kind);
    --depth_;
  }

  void block(const std::string& head, const Body& body) {
    line(head, " {");
    indented(body);
    line("}");
  }

  std::string bound(std::string_view keyword, const Dim& symbol, const Dim& extent) {
    const std::string index = text(symbol);
    return str(keyword, " ", index, " < ", text(extent));
  }

  void print(const For& n) { block(bound("for", n.symbol, n.extent), n.body); }
  void print(const Lanes& n) {
    block(str(bound("lanes", n.symbol, n.active), " of ", n.width), n.body);
  }

  void print(const Parallel& n) {
    std::string head = bound("parallel", n.symbol, n.extent);
    for (const auto& [buffer, elements] : n.scratch) {
      head += str(", scratch ", element(buffer, elements), ": ", info(buffer->type).ir_name);
    }
    block(head, n.body);
  }

  void print(const If& n) {
    line("if ", root_text(n.condition), " {");
    indented(n.yes);
    if (!n.no.empty()) line("} else {");
    indented(n.no);
    line("}");
  }

  void print(const Declare& n) {
    line("var ", name(n.variable), ": ", info(n.variable->type).ir_name,
         n.variable->lanes > 1 ? str("x", n.variable->lanes) : "", " = ", root_text(n.value));
  }

  void print(const Let& n) { line("let ", text(n.symbol), " = ", root_text(n.value)); }
  void print(const Assign& n) { line(name(n.variable), " = ", root_text(n.value)); }
  void print(const Store& n) { line(element(n.buffer, n.index), " = ", root_text(n.value)); }
  void print(const Prefetch& n) { line("prefetch ", element(n.buffer, n.index)); }
  void print(const Evaluate& n) { line(root_text(n.value)); }
  void print(const Return& /*n*/) { line("return"); }

  void print(const Call& n) {
    const std::string buffers = join(n.buffers, [&](const Pointer& p) { return text(p); });
    const std::string scalars = join(n.scalars, [&](const Dim& dim) { return text(dim); });
    line(n.callee->name, "(", buffers, scalars.empty() ? "" : "; ", scalars, ")");
  }

  void print(const Gpu& n) {
    std::visit([&](const auto& node) { print(node); }, n.step->kind);
  }

  void print(const gpu::Launch& n) {
    std::string head = bound("launch " + n.entry.name, n.block, n.blocks);
    head += bound(",", n.thread, n.threads);
    for (const auto& [buffer, offset] : n.shared) {
      head += str(", shared ", name(buffer), ": ", info(buffer->type).ir_name, " at ", offset);
    }
    block(head, n.entry.body);
  }

  void print(const gpu::Temporary& n) { line("temporary ", element(n.buffer, n.elements)); }
  void print(const gpu::Counters& n) { line("counters ", element(n.buffer, 0)); }
  void print(const gpu::Arrive& n) {
    line(text(std::vector{n.earlier}), " = arrive at ", text(n.counter), " among ", text(n.count));
  }
  void print(const gpu::Barrier& /*n*/) { line("barrier"); }
  void print(const gpu::AcrossThreads& n) {
    line(name_of(n.op), " ", name(n.variable), " across ", n.width, " threads");
  }
  void print(const gpu::Raise& n) { line("raise ", text(n.element), " to ", text(n.value)); }
  void print(const gpu::Copy& n) {
    line("copy ", text(n.from), " to ", text(n.to), " if ", text(n.is_real));
  }
  void print(const gpu::QuickExp& n) { line("quick exp of ", text(std::vector{n.variable})); }
  void print(const gpu::CommitCopies& /*n*/) { line("commit copies"); }
  void print(const gpu::AwaitCopies& n) { line("await copies but ", n.pending); }
  void print(const gpu::LoadMatrices& n) {
    line(text(n.pairs), n.transposed ? " = transposed" : " =", " matrices at ", text(n.row));
  }
  void print(const gpu::MultiplyMatrices& n) {
    line(text(n.sums), " += ", text(n.a), " x ", text(n.b), " in ", info(n.type).ir_name);
  }

  std::ostringstream out_;
  size_t depth_ = 0;
  std::unordered_map<std::string, int> name_counts_;
  std::unordered_map<Dim, std::string> symbol_names_;
  std::unordered_map<const void*, std::string> node_names_;
  std::unordered_map<const ExprNode*, int> uses_;
  std::unordered_map<const ExprNode*, std::string> shared_;
};

}  // namespace

std::string_view name_of(UnaryOp op) { return kUnaryNames[static_cast<size_t>(op)]; }
std::string_view name_of(BinaryOp op) { return kBinaryNames[static_cast<size_t>(op)].name; }

std::string to_string(const Function& function) { return Printer().print(function); }

}  // namespace supple::kernel
