#pragma once

#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <string>

#include "plugin/ort.h"

namespace supple::plugin {

/// Writes to a session's log. With SUPPLE_VERBOSE=1 it writes to the standard error stream instead,
/// for programs that do not show that log.
class Log {
 public:
  explicit Log(const OrtLogger* logger) : logger_(logger) {}

  void info(const std::string& message,
            std::source_location where = std::source_location::current()) const {
    write(ORT_LOGGING_LEVEL_INFO, message, where);
  }
  void warning(const std::string& message,
               std::source_location where = std::source_location::current()) const {
    write(ORT_LOGGING_LEVEL_WARNING, message, where);
  }

 private:
  void write(OrtLoggingLevel level, const std::string& message, std::source_location where) const {
    const char* verbose = std::getenv("SUPPLE_VERBOSE");
    if (verbose != nullptr && std::string_view(verbose) == "1") {
      std::fprintf(stderr, "supple: %s\n", message.c_str());
      return;
    }
    logger_.LogMessage(level, where.file_name(), static_cast<int>(where.line()), "Supple",
                       message.c_str());
  }

  Ort::Logger logger_;
};

}  // namespace supple::plugin
