"""Finds inputs that are like those in service, and that the model takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from supple._core import DeadlineExceeded, Error, InternalError, OutOfMemory
from supple._executable import Executable
from supple._inspect import inspect
from supple._made_up.labels import label_of, named
from supple._made_up.plans import Plan, Sizes, plans_for, sizes_for
from supple._made_up.requests import Request, Shape, shapes_by_input, sizes_by_dim
from supple._made_up.uses import find_uses, has_uses
from supple._made_up.values import candidates, with_other_floats
from supple._report.sizes import memory_at
from supple._text import byte_count, listed
from supple._verify.coverage import nan_shares

PATIENCE_SECONDS = 3
"""Sizes at which a run takes longer give way to smaller ones, unless they were asked for."""
_MOST_BYTES = 2 << 30
"""Likewise for the intermediate tensors."""
_MOST_SLOW_RUNS = 4
_SHRINKING = 4
"""By how much the inputs shrink after a slow run, if they can."""
_MOST_VALUES = 5
"""That are tried at one size. As many ranges of floats are, where outputs have NaN."""
_BLIND = "Only the ONNX file would tell which categories and thresholds the model has."

Values = Mapping[str, Any]
Trial = Callable[[Values, float | None], Values]
"""Runs inputs, for at most so many seconds. It gives their outputs, or raises `Error`."""


class OutOfTime(Error):
    """From a `Trial` that allows no further ones."""


@dataclass(frozen=True)
class MadeUp:
    inputs: Values
    outputs: Values
    sizes: Sizes
    """Of the dims that may vary, by the names that `Request.dims` takes."""
    purpose: str
    """Such as "a prompt". Often empty."""
    remark: str
    """Why the sizes or the values are not the usual ones, if they are not."""


class Maker:
    """`fixed` has the sizes of the axes that another engine takes at one size only.

    `model` is the ONNX model that `exe` was compiled from, if that is at hand.
    """

    def __init__(
        self,
        exe: Executable,
        trial: Trial,
        seed: int,
        fixed: Mapping[tuple[str, int], int],
        model: Path | bytes | None = None,
    ) -> None:
        self._ports = exe.inputs
        self._report = inspect(exe).to_dict()
        self._uses = find_uses(self._report, model)
        self._caveat = _BLIND if model is None and has_uses(self._report) else ""
        self._trial = trial
        self._random = np.random.default_rng(seed)
        axes = {f"{name}:{axis}": size for (name, axis), size in fixed.items()}
        self._fixed, _ = sizes_by_dim(self._report, {}, axes)

    def make(self, requests: Sequence[Request], given: Values) -> Iterator[MadeUp]:
        """A set for each request, or without any, for each preferred size or the usual ones.

        The inputs in `given` are taken as they are.
        """
        report = self._report
        preferred = [sizes_by_dim(report, {}, each)[0] for each in report["preferred"]]
        own = {name: np.shape(value) for name, value in given.items()}
        for request in requests or [Request(dims=each) for each in preferred] or [Request()]:
            shapes = shapes_by_input(report, Request({**request.shapes, **own}))
            exact, unknown = sizes_by_dim(report, shapes, request.dims)
            if unknown:
                known = listed([*named(report, None)], 8) or "none"
                raise Error(f"no input has a dynamic dim '{min(unknown)}'; the model has {known}")
            for plan in plans_for(report, self._fixed | exact, bool(exact)):
                yield self._find(plan, shapes, given)

    def _find(self, plan: Plan, shapes: Mapping[str, Shape], given: Values) -> MadeUp:
        pending = sizes_for(self._report, plan)
        first = pending[0]
        remark = ""
        refusals: list[Error] = []
        slow_runs = 0
        while pending:
            sizes = pending.pop(0)
            smaller = [each for each in pending if _volume(each) < _volume(sizes)]
            may_shrink = bool(smaller) and slow_runs < _MOST_SLOW_RUNS
            if smaller and self._memory(sizes) > _MOST_BYTES:
                remark, pending = remark or f"may take over {byte_count(_MOST_BYTES)}", smaller
                continue
            attempts = candidates(
                self._report,
                self._ports,
                self._uses,
                sizes,
                self._random,
                usual_first=True,
                given=shapes,
            )
            for inputs in islice(attempts, _MOST_VALUES):
                try:
                    outputs = self._trial(
                        {**inputs, **given}, PATIENCE_SECONDS if may_shrink else None
                    )
                except (DeadlineExceeded, OutOfMemory) as error:
                    if not smaller:
                        raise
                    slow_runs += 1
                    why = f"takes over {PATIENCE_SECONDS} s"
                    why = "takes too much memory" if isinstance(error, OutOfMemory) else why
                    remark = remark or why
                    most = _volume(sizes) / _SHRINKING
                    pending = [each for each in smaller if _volume(each) <= most] or smaller
                    break
                except (OutOfTime, InternalError):
                    raise
                except Error as error:
                    refusals.append(error)
                    continue
                found = self._without_nan(inputs, outputs, given)
                if sizes != first:
                    remark = f"A run at {label_of(named(self._report, first))} {remark or 'fails'}."
                remark = f"{remark} {self._caveat}".strip()
                return MadeUp(*found, named(self._report, sizes), plan.purpose, remark)
        at = f" at {label_of(named(self._report, first))}" if named(self._report, first) else ""
        caveat = self._caveat and f". {self._caveat}"
        raise Error(f"the model refuses the inputs that were made up{at}: {refusals[0]}{caveat}")

    def _without_nan(self, inputs: Values, outputs: Values, given: Values) -> tuple[Values, Values]:
        """With other floats, if those give fewer NaN."""
        best = sum(nan_shares(outputs).values()), {**inputs, **given}, outputs
        others = islice(with_other_floats(inputs, self._random), _MOST_VALUES)
        while best[0] and (other := next(others, None)):
            with suppress(Error):
                changed = {**other[1], **given}
                results = self._trial(changed, PATIENCE_SECONDS)
                if (share := sum(nan_shares(results).values())) < best[0]:
                    best = share, changed, results
        return best[1:]

    def _memory(self, sizes: Sizes) -> int:
        if self._report["memory"]:
            with suppress(Error):  # Data decides it.
                return memory_at(self._report, sizes)
        return 0


def _volume(sizes: Sizes) -> int:
    return prod(max(size, 1) for size in sizes.values())
