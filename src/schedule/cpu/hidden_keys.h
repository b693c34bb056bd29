#pragma once

#include "schedule/cpu/loops.h"
#include "schedule/masked_score.h"

/// Which keys of an attention its masks hide from a block of rows.
namespace supple::schedule::cpu {

/// The keys that some row of a block may see.
struct SeenKeys {
  Dim first, end;
  /// No score outside them is larger. It is minus infinity, unless a mask has a finite penalty.
  Expr hidden;
};

/// Gives `body` each row's formula, in a loop.
using ForEachRow =
    std::function<void(const Dim& key, const std::function<void(const MaskedScore&)>& body)>;

/// Narrows `keys` to whole vectors of `width`, for the rows of a block. Where `searches` holds,
/// that includes masks that must be read, given a bound on the `size` of the raw scores. A
/// score of at most `bar` then counts as hidden.
SeenKeys find_seen_keys(Builder& builder, const Span& keys, int width, const ForEachRow& rows,
                        const Dim& searches, const Expr& size, const Expr& bar);

}  // namespace supple::schedule::cpu
