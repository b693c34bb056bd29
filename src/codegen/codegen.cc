// Kernels and helpers are dealt out to modules, which compile on parallel threads. How they are
// dealt depends only on the kernels, so the library is the same on any machine.

#include "codegen/codegen.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <unordered_set>
#include <vector>

#include "codegen/link.h"
#include "codegen/machine.h"
#include "codegen/ptx/entry.h"
#include "codegen/stmts.h"
#include "shape/interruption.h"

namespace supple::codegen {
namespace {

/// A module takes milliseconds to set up, so a small one is not worth having.
constexpr size_t kMinModuleWeight = 500;
constexpr size_t kMaxModules = 16;

struct Unit {
  const kernel::Function* function;
  Role role;
  size_t weight = 0;  ///< Statements and expression nodes: a guess at the time to compile it.
};

struct Module {
  std::vector<Unit> units;
  size_t weight = 0;
};

/// The kernels, then each helper that they reach, once.
std::vector<Unit> collect(std::span<const kernel::Function> kernels) {
  std::vector<Unit> units;
  std::unordered_set<std::string_view> names;
  for (const kernel::Function& function : kernels) {
    CHECK(names.insert(function.name).second && !is_library_function(function.name))
        << "the kernel name " << function.name << " is taken";
    units.push_back({&function, Role::Kernel});
  }
  std::unordered_set<std::string_view> helpers;
  for (size_t i = 0; i < units.size(); ++i) {
    size_t weight = 0;
    kernel::visit(units[i].function->body, [&](const kernel::Stmt& stmt) {
      ++weight;
      if (const kernel::Expr root = evaluated_by(stmt)) {
        kernel::visit(root, [&](const kernel::Expr& /*node*/) { ++weight; });
      }
      const auto* call = std::get_if<kernel::Call>(&stmt.kind);
      if (call && helpers.insert(call->callee->name).second) {
        units.push_back({call->callee.get(), Role::Helper});
      }
    });
    units[i].weight = weight;
  }
  return units;
}

/// Gives the heaviest unit that is left to the lightest module.
std::vector<Module> deal(std::vector<Unit> units) {
  size_t total = 0;
  for (const Unit& unit : units) total += unit.weight;
  const size_t count = std::min({total / kMinModuleWeight, units.size(), kMaxModules});
  std::vector<Module> modules(std::max<size_t>(count, 1));
  std::ranges::sort(units, std::greater(), &Unit::weight);
  for (const Unit& unit : units) {
    Module& lightest = *std::ranges::min_element(modules, {}, &Module::weight);
    lightest.units.push_back(unit);
    lightest.weight += unit.weight;
  }
  return modules;
}

/// Runs `task` for 0 <= i < count. The threads end with the call, so none is missed after a fork.
void in_parallel(size_t count, const std::function<void(size_t)>& task) {
  std::atomic<size_t> next = 0;
  const auto work = [&, should_stop = Interruptible::current()] {
    const Interruptible interruptible(should_stop);
    for (size_t i = next++; i < count; i = next++) task(i);
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min<size_t>(count, std::thread::hardware_concurrency())) {
    // Where no thread can be started, this policy leaves the work to the caller.
    others.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& other : others) other.get();
}

/// The entries are compiled a few at a time, and their texts joined under the first one's header.
std::string build_ptx(std::span<const kernel::Function> kernels, const target::Gpu& gpu) {
  std::vector<const kernel::gpu::Launch*> launches;
  for (const kernel::Function& function : kernels) {
    kernel::visit(function.body, [&](const kernel::Stmt& stmt) {
      const auto* launch = kernel::gpu::as<kernel::gpu::Launch>(stmt);
      if (launch) launches.push_back(launch);
    });
  }
  const target::Target device{.features = {"ptx"}};
  std::vector<std::string> texts(std::clamp<size_t>(launches.size(), 1, kMaxModules));
  in_parallel(texts.size(), [&](size_t part) {
    texts[part] = compile_ptx(gpu, [&](llvm::Module& module) {
      for (size_t i = part; i < launches.size(); i += texts.size()) {
        ptx::emit_entry(module, device, *launches[i]);
      }
    });
  });
  std::string whole;
  for (const std::string& text : texts) {
    whole.append(text, whole.empty() ? 0 : text.find('\n', text.find(".address_size")));
  }
  return whole;
}

}  // namespace

Library build_library(std::span<const kernel::Function> kernels, const target::Target& target,
                      bool with_assembly) {
  const std::vector<Module> modules = deal(collect(kernels));
  std::vector<Object> objects(modules.size());
  in_parallel(modules.size(), [&](size_t i) {
    const auto fill = [&](llvm::Module& module) {
      for (const Unit& unit : modules[i].units) {
        interruption_point();
        emit_function(module, target, *unit.function, unit.role);
      }
    };
    objects[i] = compile_module(target, fill, with_assembly);
  });

  Library library;
  std::vector<std::string> files;
  for (Object& object : objects) {
    files.push_back(std::move(object.bytes));
    library.assembly += object.assembly;
  }
  library.image = link_library(files, target);
  if (target.gpu) library.ptx = build_ptx(kernels, *target.gpu);
  return library;
}

}  // namespace supple::codegen
