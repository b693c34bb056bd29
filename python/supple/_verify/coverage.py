"""Keeps track of how much of each output could be compared. NaN against NaN shows nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from supple._flat import flatten


def nan_shares(outputs: Mapping[str, Any]) -> dict[str, float]:
    """For each tensor that is not empty. One with NaN and no finite value counts as all NaN."""
    return {name: _nan_share(array) for name, array in flatten(outputs) if array.size}


def _nan_share(array: np.ndarray) -> float:
    count = np.count_nonzero(array != array)
    return 1.0 if count and not np.isfinite(array).any() else float(count / array.size)


class Coverage:
    """The least share of NaN that each output has had."""

    def __init__(self) -> None:
        self._least: dict[str, float] = {}

    def add(self, outputs: Mapping[str, Any]) -> bool:
        """Returns whether they show more of some output than all before."""
        shares = nan_shares(outputs)
        shows_more = any(share < self._least.get(name, 1) for name, share in shares.items())
        for name, share in shares.items():
            self._least[name] = min(share, self._least.get(name, 1))
        return shows_more

    def is_complete(self) -> bool:
        return not any(self._least.values())

    def never_shown(self) -> list[str]:
        return [name for name, share in self._least.items() if share == 1]
