#include "shape/interruption.h"

#include <utility>

namespace supple {
namespace {

thread_local std::function<bool()> condition;

}  // namespace

Interruptible::Interruptible(std::function<bool()> should_stop)
    : outer_(std::exchange(condition, std::move(should_stop))) {}

Interruptible::~Interruptible() { condition = std::move(outer_); }

std::function<bool()> Interruptible::current() { return condition; }

bool is_interrupted() { return condition && condition(); }

void interruption_point() {
  if (is_interrupted()) throw Interrupted();
}

}  // namespace supple
