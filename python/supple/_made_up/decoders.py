"""The dims of a model with a key/value cache, which no check on shapes relates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from supple._made_up.names import mentions
from supple._report.sizes import input_dims


@dataclass(frozen=True)
class Decoder:
    past: list[str]
    """The dims that count the positions in the caches."""
    new: str | None
    """The one that counts those of this run. None if the model fixes their number."""
    fixed_new: int
    totals: list[str]
    """Those of masks that span both."""

    def past_size(self, sizes: Mapping[str, int]) -> int:
        return sizes[self.past[0]]

    def total_size(self, sizes: Mapping[str, int]) -> int:
        return self.past_size(sizes) + (sizes[self.new] if self.new else self.fixed_new)

    def with_totals(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {**sizes, **dict.fromkeys(self.totals, self.total_size(sizes))}


def find_decoder(report: Mapping[str, Any]) -> Decoder | None:
    """None unless some input is a cache whose length varies."""
    shapes = {port["name"]: port["shape"] or [] for port in report["inputs"]}
    caches = {(each["input"], each["axis"]) for each in report.get("caches", ())}

    def is_past(axis: Mapping[str, Any]) -> bool:
        name, position = axis["input"], axis["axis"]
        if (name, position) in caches:
            return True
        # Those of cross-attention are as long as the encoder's output, and do not grow.
        is_cache = mentions(name, "past cache") and not mentions(name, "encoder cross")
        return is_cache and position == len(shapes[name]) - 2 > 0

    dims = input_dims(report)
    past = [dim["name"] for dim in dims if any(map(is_past, dim["axes"]))]
    if not past:
        return None
    cached = {axis["input"] for dim in dims if dim["name"] in past for axis in dim["axes"]}
    others = [
        port
        for port in report["inputs"]
        if port["name"] not in cached
        and len(shapes[port["name"]]) > 1
        and not mentions(port["name"], "encoder cross memory past cache")
    ]
    masks = [shapes[port["name"]][-1] for port in others if mentions(port["name"], "mask")]
    new = next((port["shape"][1] for port in others if not mentions(port["name"], "mask")), 1)
    names = {dim["name"] for dim in dims}
    totals = [size for size in masks if size in names and size != new and size not in past]
    if isinstance(new, str) and new in names:
        return Decoder(past, new, 0, totals)
    return Decoder(past, None, new if isinstance(new, int) else 1, totals)
