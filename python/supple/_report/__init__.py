"""What the compiler has found out about a model."""

import copy
import json
from collections.abc import Mapping
from typing import Any

from supple import _arguments, _hints
from supple._core import Error
from supple._report import page, sizes, text


class Report:
    """The result of `inspect`. Print it, or show it in a notebook."""

    def __init__(self, data: dict[str, Any], title: str) -> None:
        self._data = data
        self._title = title

    @property
    def peak_bytes(self) -> int | None:
        """The most that intermediate tensors take in any run. None unless all dims are bounded."""
        peak: int | None = (self._data["memory"] or {}).get("peak_bytes")
        return peak

    @property
    def unsupported(self) -> dict[str, list[str]]:
        """What the model needs and Supple lacks, with the nodes that need it."""
        return {entry["what"]: list(entry["nodes"]) for entry in self._data["unsupported"]}

    def memory_at(self, dims: Mapping[str, int]) -> int:
        """The bytes that intermediate tensors take at once, at most, at these sizes.

        Dims go by their names in the report. One that comes from an input's values needs a size
        too, and one with an upper bound counts as that bound. Loops count with their first trip.
        """
        if self._data["memory"] is None:
            raise Error("this executable holds no report of its memory: compile the model again")
        return sizes.memory_at(self._data, self._checked(dims))

    def shapes_at(self, dims: Mapping[str, int]) -> dict[str, tuple[int | None, ...] | None]:
        """The shape of each output at these sizes, which are not checked against the constraints.

        A size is None if it needs other dims than those given, and so is a shape of varying rank.
        """
        return sizes.shapes_at(self._data, self._checked(dims))

    def to_dict(self) -> dict[str, Any]:
        """All of it as plain values, with the fields that the manual lists."""
        return copy.deepcopy(self._data)

    def to_text(self, *, full: bool = False) -> str:
        """What `print` shows. With `full`, every learned size, check and wait, and the kernels."""
        return text.render(self._data, _arguments.flag("full", full))

    def to_json(self) -> str:
        return json.dumps(self._data, indent=1)

    def to_html(self) -> str:
        """A page with the graph. It has no scripts, and loads nothing else."""
        return (
            page.whole_page(self._data, self._title).encode("ascii", "xmlcharrefreplace").decode()
        )

    def _checked(self, dims: Mapping[str, int]) -> dict[str, int]:
        given = _hints.sizes("dims", dims)
        names = [dim["name"] for dim in self._data["dims"]]
        if unknown := given.keys() - set(names):
            raise _arguments.refusal("dims", f"some of {names}", min(unknown))
        return given

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return page.fragment(self._data, self._title)
