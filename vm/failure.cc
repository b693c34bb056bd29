#include "vm/failure.h"

#include "supple/vm.h"

namespace supple::vm {

void fail_at(std::string_view origin, std::string_view message) {
  throw Error(str(origin, origin.empty() ? "" : ": ", message));
}

void fail_at(std::string_view origin, const Error& cause) {
  if (dynamic_cast<const OutOfMemory*>(&cause) == nullptr) fail_at(origin, cause.what());
  throw OutOfMemory(str(origin, origin.empty() ? "" : ": ", cause.what()));
}

void fail_check(const Program& program, int64_t number, std::span<const int64_t> values) {
  if (number < 0 || number >= std::ssize(program.sites)) {
    fail_internally("a failed check has no site");
  }
  const FailureSite& site = program.sites[number];
  std::string message = site.message;
  size_t place = 0;
  for (const int64_t value : values) {
    place = message.find("{}", place);
    if (place == std::string::npos) break;
    message.replace(place, 2, std::to_string(value));
  }
  fail_at(site.origin, message);
}

void fail_internally(std::string_view problem) { throw InternalError(std::string(problem)); }

}  // namespace supple::vm
