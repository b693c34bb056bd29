#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "format/program.h"
#include "supple/error.h"

/// How a run reports that it cannot go on. All of these throw `Error`.
namespace supple::vm {

/// Fails with "ORIGIN: MESSAGE".
[[noreturn]] void fail_at(std::string_view origin, std::string_view message);

/// The same with the message of `cause`. A lack of memory keeps its class.
[[noreturn]] void fail_at(std::string_view origin, const Error& cause);

/// Fails with the message of site `number`, filled in with `values`.
[[noreturn]] void fail_check(const Program& program, int64_t number,
                             std::span<const int64_t> values);

/// Reports bytecode that the compiler should never have emitted.
[[noreturn]] void fail_internally(std::string_view problem);

}  // namespace supple::vm
