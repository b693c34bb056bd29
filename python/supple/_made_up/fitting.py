"""Sizes that a model accepts, of which some are not to be changed."""

from collections.abc import Collection, Mapping
from typing import Any

from supple._report.sizes import choose_sizes


def fit(
    report: Mapping[str, Any], wishes: Mapping[str, int], exact: Collection[str] = ()
) -> dict[str, int] | None:
    """Sizes near `wishes`. The dims in `exact` get their wish, and so does one that may be 0."""

    def narrowed(dim: Mapping[str, Any]) -> Mapping[str, Any]:
        size = wishes.get(dim["name"])
        if dim["name"] not in exact and not (size == 0 == dim["allowed"]["min"]):
            return dim
        only = {"min": size, "max": size, "period": 1, "remainders": [0], "also": []}
        return {**dim, "allowed": only}

    return choose_sizes({**report, "dims": [*map(narrowed, report["dims"])]}, wishes)
