#pragma once

#include <string>

#include "ir/ir.h"

namespace supple::passes {

enum class Skipping : uint8_t {
  Never,
  WhereUnread,  ///< Only if no output shows the padded tokens.
  Always,       ///< Such an output has zeros for them.
};

struct PaddingVerdict {
  bool has_mask = false;  ///< Whether an input masks some attention.
  std::string obstacle;   ///< Why padding is not skipped then. Empty if it is.
};

ir::Module skip_padding(const ir::Module& module, Skipping skipping, PaddingVerdict* verdict);

}  // namespace supple::passes
