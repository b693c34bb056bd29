"""Sizes, as a user is told them."""

from collections.abc import Mapping
from typing import Any

from supple._made_up.decoders import find_decoder
from supple._made_up.trial_sizes import names_one_size
from supple._report.sizes import input_dims
from supple._text import listed


def named(report: Mapping[str, Any], sizes: Mapping[str, int] | None) -> dict[str, int]:
    """The dims that are free to choose, with one entry for those that are named alike."""
    decoder = find_decoder(report)
    found: dict[str, int] = {}
    for dim in input_dims(report):
        size = sizes[dim["name"]] if sizes else 0
        name = dim["axes"][0]["name"]
        if not (name and name.isidentifier() and names_one_size(report, name)):
            name = dim["name"]
        varies = dim["allowed"]["min"] != dim["allowed"]["max"] or dim["allowed"]["also"]
        if varies and not (decoder and dim["name"] in decoder.totals):
            found[name if found.get(name, size) == size else dim["name"]] = size
    return found


def label_of(sizes: Mapping[str, int]) -> str:
    return listed([f"{name}={size}" for name, size in sizes.items()], 6) or "its one shape"
