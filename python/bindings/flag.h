#pragma once

#include <atomic>
#include <memory>

namespace supple::python {

/// A `should_stop` that is asked without the GIL. Copies share their value.
struct Flag {
  std::shared_ptr<std::atomic<bool>> value = std::make_shared<std::atomic<bool>>(false);

  bool operator()() const { return *value; }
};

}  // namespace supple::python
