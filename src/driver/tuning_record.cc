#include "driver/tuning_record.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "driver/text_file.h"
#include "shape/dim.h"

namespace supple::driver {
namespace {

constexpr int64_t kFormat = 1;

using Json = nlohmann::json;

int64_t whole_number(const Json& value, const std::string& what, int64_t least, int64_t most) {
  const double number = value.is_number() ? value.get<double>() : std::nan("");
  if (number != std::floor(number) || number < static_cast<double>(least) ||
      number > static_cast<double>(most)) {
    throw Error(
        str(what, " is ", value.dump(), ", but must be a whole number from ", least, " to ", most));
  }
  return static_cast<int64_t>(number);
}

schedule::TunedRange read_range(const std::string& workload, const Json& fields) {
  if (!fields.is_object()) throw Error(str("a range of '", workload, "' is not an object"));
  schedule::TunedRange range;
  for (const auto& [name, value] : fields.items()) {
    const std::string what = str("'", name, "' of '", workload, "'");
    const auto* knob = std::ranges::find(schedule::kKnobs, name, &schedule::KnobInfo::name);
    if (name == "max_rows") {
      range.max_rows = whole_number(value, what, 0, shape::kMaxExtent);
    } else if (knob != schedule::kKnobs.end()) {
      range.settings[static_cast<schedule::Knob>(knob - schedule::kKnobs.begin())] =
          whole_number(value, what, knob->least, knob->most);
    } else {
      throw Error(str("'", workload, "' has the unknown setting '", name, "'"));
    }
  }
  return range;
}

schedule::Tuning read(const Json& record) {
  if (!record.contains("format")) throw Error("it does not state its format");
  const int64_t format = whole_number(record["format"], "'format'", 1, INT32_MAX);
  if (format > kFormat) throw Error(str("it needs a newer Supple: its format is ", format));
  if (!record.contains("workloads") || !record["workloads"].is_object())
    throw Error("it has no object 'workloads'");
  schedule::Tuning tuning;
  for (const auto& [workload, ranges] : record["workloads"].items()) {
    if (!ranges.is_array()) throw Error(str("'", workload, "' is not a list of ranges"));
    for (const Json& fields : ranges) tuning[workload].push_back(read_range(workload, fields));
  }
  return tuning;
}

}  // namespace

schedule::Tuning read_tuning_record(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  const std::string prefix = str("cannot use the tuning record '", path.string(), "': ");
  try {
    return read(Json::parse(text));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();  // After a tag in brackets.
    throw Error(str(prefix, "it is not JSON:", cause.substr(cause.find(']') + 1)));
  } catch (const Error& error) {
    throw Error(prefix + error.what());
  }
}

}  // namespace supple::driver
