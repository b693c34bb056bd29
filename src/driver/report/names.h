#pragma once

#include <optional>
#include <string>

#include "driver/report/own_sizes.h"

/// Names for the sizes that a run learns, from the model's own.
namespace supple::report {

/// After the input, the node or the value that `learned` comes from.
std::string name_for(const Learned& learned, const std::optional<Place>& place, bool has_one_result,
                     const ir::Module& module);

/// What the model calls `axis` of `output`, unless an exporter has made that up or an axis of an
/// input has it too. Otherwise it is empty.
std::string declared_name(const ir::Port& output, size_t axis, const ir::Module& module);

}  // namespace supple::report
