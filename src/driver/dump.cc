#include "driver/dump.h"

#include <fstream>
#include <iomanip>

#include "supple/error.h"

namespace supple::driver {

Dump::Dump(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  if (is_on()) std::filesystem::create_directories(folder_, error);
  if (error) throw Error(str("cannot make the folder '", folder_.string(), "': ", error.message()));
}

void Dump::write(const std::string& name, const std::function<std::string()>& text) {
  if (!is_on()) return;
  const auto path = folder_ / str(std::setfill('0'), std::setw(2), written_++, "-", name);
  if (!(std::ofstream(path) << text() << std::flush))
    throw Error(str("cannot write '", path.string(), "'"));
}

}  // namespace supple::driver
