"""Runs several requests as one, where the compiler has proved that each gets its own results.

The report of an executable says along which axes they are joined, and whether they may be padded.
"""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from supple._core import Cancelled
from supple._executable import Executable
from supple._report.sections import batching_in_words

Values: TypeAlias = Mapping[str, Any]
Result: TypeAlias = Values | Exception

_MOST_COMPARED = 4096
"""Elements of an input without rows. Requests are joined only if those are equal."""
_NO_PROOF = {"obstacle": "it was compiled by an earlier Supple, which did not check that"}


@dataclass(slots=True)
class Request:
    inputs: Values
    key: Hashable | None = None
    """Requests with the same key may be joined. One without a key runs alone."""
    rows: int = 0
    length: int = 0
    elements: int = 1


@dataclass(frozen=True)
class _SharedAxes:
    """Axes, by their inputs' names, that must have one size."""

    axes: dict[str, int]
    sizes: range

    def size_in(self, inputs: Values) -> int | None:
        try:
            (size,) = {inputs[name].shape[axis] for name, axis in self.axes.items()}
        except (LookupError, ValueError):
            return None
        return size if size in self.sizes else None


class Batcher:
    def __init__(self, exe: Executable) -> None:
        proof = json.loads(exe._core.report() or "{}").get("batching", _NO_PROOF)
        inputs = [port.name for port in exe.inputs]
        outputs = [port.name for port in exe.outputs]

        def shared(found: Mapping[str, Any] | None) -> _SharedAxes | None:
            if not found:
                return None
            axes = {
                n: axis for n, axis in zip(inputs, found["axes"], strict=True) if axis is not None
            }
            return _SharedAxes(axes, range(found["min"], found["max"] + 1))

        self.description = batching_in_words(proof)
        self._rows = shared(proof.get("rows"))
        self._tokens = shared(proof.get("tokens"))
        self._output_rows = dict(zip(outputs, proof.get("outputs", ()), strict=False))
        padding = proof.get("padding") or {}
        self._mask: str | None = inputs[padding["mask"]] if padding else None
        self._hides: int = padding.get("hides", 0)
        self._output_tokens = dict(zip(outputs, padding.get("outputs", ()), strict=False))

    @property
    def most_rows(self) -> int:
        return self._rows.sizes[-1] if self._rows else 0

    def joins_first_axes(self, inputs: Values) -> bool:
        """Whether each row of all `inputs` gets the row of all outputs that it would get alone."""
        if not self._rows or self.examine(inputs).key is None:
            return False
        axes = [*map(self._rows.axes.get, inputs), *self._output_rows.values()]
        return all(axis == 0 for axis in axes)

    def examine(self, inputs: Values) -> Request:
        alone = Request(inputs)
        if type(inputs) is not dict or {*map(type, inputs.values())} != {np.ndarray}:
            return alone
        alone.elements += sum([x.size for x in inputs.values()])
        if not self._rows or not (rows := self._rows.size_in(inputs)):
            return alone
        length = self._tokens.size_in(inputs) if self._tokens else 0
        if length is None:
            return alone
        token_axes = self._tokens.axes if self._tokens and self._may_pad(inputs) else {}
        key = []
        for name, x in inputs.items():
            if (axis := self._rows.axes.get(name)) is not None:
                shape = [*x.shape]
                shape[axis] = shape[token_axes.get(name, axis)] = -1
                key.append((name, x.dtype, *shape))
            elif x.size <= _MOST_COMPARED:
                content = repr(x.tolist()) if x.dtype.hasobject else x.tobytes()
                key.append((name, x.dtype, *x.shape, content))
            else:
                return alone
        return Request(inputs, frozenset(key), rows, length, alone.elements)

    def run(self, run: Callable[[Values], Values], group: Sequence[Request]) -> list[Result]:
        """For requests that have one key: the outputs of each, or the error that it alone gives."""
        if len(group) > 1:
            outputs = _attempt(lambda: run(self._joined(group)))
            if not isinstance(outputs, Exception):
                return self._split(outputs, group)
            if isinstance(outputs, Cancelled):
                return [outputs] * len(group)
        return [_attempt(partial(run, each.inputs)) for each in group]

    def _may_pad(self, inputs: Values) -> bool:
        """The proof takes each sequence's first token for a real one."""
        if self._mask is None or self._tokens is None:
            return False
        first = inputs[self._mask].take(0, self._tokens.axes[self._mask])
        return bool(np.all(first == 1 - self._hides))

    def _joined(self, group: Sequence[Request]) -> Values:
        assert self._rows
        length = max(each.length for each in group)
        joined = dict(group[0].inputs)
        for name, axis in self._rows.axes.items():
            parts = [self._padded(name, each, length) for each in group]
            joined[name] = np.concatenate(parts, axis)
        return joined

    def _padded(self, name: str, request: Request, length: int) -> Any:
        """The last token is repeated, since the model is known to take that."""
        x = request.inputs[name]
        if request.length == length or not self._tokens or name not in self._tokens.axes:
            return x
        axis = self._tokens.axes[name]
        padded = x.take(np.arange(length), axis, mode="clip")
        if name == self._mask:
            padded[_along(axis, request.length, length)] = self._hides
        return padded

    def _split(self, outputs: Values, group: Sequence[Request]) -> list[Result]:
        results: list[Result] = []
        start = 0
        for each in group:
            own = dict(outputs)
            for name, axis in self._output_rows.items():
                if axis is not None:
                    own[name] = own[name][_along(axis, start, start + each.rows)]
            for name, axes in self._output_tokens.items():
                for axis in axes:
                    own[name] = own[name][_along(axis, 0, each.length)]
            results.append(own)
            start += each.rows
        return results


def _along(axis: int, start: int, end: int) -> Any:
    """An index for a slice of `axis`. One of the first also suits a list, as of ZipMap's maps."""
    return (*[slice(None)] * axis, slice(start, end)) if axis else slice(start, end)


def _attempt(work: Callable[[], Values]) -> Result:
    try:
        return work()
    except Exception as error:
        # Its traceback would keep the inputs alive until a collection of cycles.
        return error.with_traceback(None)
