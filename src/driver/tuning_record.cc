#include "driver/tuning_record.h"

#include <dmlc/json.h>

#include <algorithm>
#include <sstream>

#include "driver/text_file.h"

namespace supple::driver {
namespace {

constexpr int64_t kFormat = 1;

using Fields = std::map<std::string, int64_t>;

schedule::TunedRange read_range(const std::string& workload, const Fields& fields) {
  schedule::TunedRange range;
  for (const auto& [name, value] : fields) {
    const auto* knob = std::ranges::find(schedule::kKnobs, name, &schedule::KnobInfo::name);
    const bool is_bound = name == "max_rows";
    if (!is_bound && knob == schedule::kKnobs.end()) {
      throw Error(str("'", workload, "' has the unknown setting '", name, "'"));
    }
    const schedule::KnobInfo limits =
        is_bound ? schedule::KnobInfo{name, 0, int64_t{1} << 46} : *knob;
    if (value < limits.least || value > limits.most) {
      throw Error(str("'", name, "' of '", workload, "' is ", value, ", but must be from ",
                      limits.least, " to ", limits.most));
    }
    if (is_bound) {
      range.max_rows = value;
    } else {
      range.settings[static_cast<schedule::Knob>(knob - schedule::kKnobs.begin())] = value;
    }
  }
  return range;
}

schedule::Tuning parse(std::string text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos) throw Error("it is not UTF-8 text");
  std::istringstream stream(text);
  dmlc::JSONReader reader(&stream);
  int64_t format = 0;
  std::string note;
  std::map<std::string, std::vector<Fields>> workloads;
  try {
    reader.BeginObject();
    for (std::string key; format <= kFormat && reader.NextObjectItem(&key);) {
      if (key == "format") {
        reader.Read(&format);
      } else if (key == "workloads") {
        reader.Read(&workloads);
      } else if (key == "measured_on") {
        reader.Read(&note);
      } else {
        throw Error(str("it has the unknown field '", key, "'"));
      }
    }
  } catch (const dmlc::Error&) {
    stream.clear();
    const auto line =
        std::count(text.begin(), text.begin() + std::max<int64_t>(stream.tellg(), 0), '\n') + 1;
    throw Error(str("it is not the JSON that `supple tune` writes, at line ", line));
  }
  if (format > kFormat) throw Error(str("it needs a newer Supple: its format is ", format));
  if (format != kFormat) throw Error("it does not state its format");
  if (!(stream >> std::ws).eof()) throw Error("it goes on past its closing brace");

  schedule::Tuning tuning;
  for (const auto& [workload, ranges] : workloads) {
    for (const Fields& fields : ranges) tuning[workload].push_back(read_range(workload, fields));
  }
  return tuning;
}

}  // namespace

schedule::Tuning read_tuning_record(const std::filesystem::path& path) {
  std::string text = read_text_file(path);
  try {
    return parse(std::move(text));
  } catch (const Error& error) {
    throw Error(str("cannot use the tuning record '", path.string(), "': ", error.what()));
  }
}

}  // namespace supple::driver
