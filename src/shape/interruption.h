#pragma once

#include <exception>
#include <functional>

/// Stopping a compilation from outside. It lies in the lowest layer, since all others ask.
namespace supple {

/// It is no `Error`, so nothing that recovers from a model's faults takes it for one.
class Interrupted : public std::exception {};

/// Until the end of a scope, `should_stop` decides whether this thread's work is to stop.
class Interruptible {
 public:
  /// `should_stop` may be empty. Once it has returned true, it must go on doing so.
  explicit Interruptible(std::function<bool()> should_stop);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

  /// This thread's condition, for the threads that help it.
  static std::function<bool()> current();

 private:
  std::function<bool()> outer_;
};

bool is_interrupted();

/// Throws `Interrupted` if this thread's work is to stop.
void interruption_point();

}  // namespace supple
