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
  bool has_attention = false;
  std::string obstacle;  ///< Why its padding is not skipped. Empty if it is.
  bool has_copy = false;
};

/// With `may_copy`, the model may get a version for its `UsualSizes`, if only that one can skip.
ir::Module skip_padding(const ir::Module& module, Skipping skipping, bool may_copy,
                        PaddingVerdict* verdict);

}  // namespace supple::passes
