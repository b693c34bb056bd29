"""Runs several requests as one, joined along the first axis.

That is right only for a model that treats the rows of that axis independently, which the caller has
to know. Nothing is padded, since only the model's author knows what padding it ignores.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

import supple

Values = Mapping[str, Any]
Result = Values | supple.Error


def rows_of(values: Values) -> int | None:
    """The length of the first axis, if all values have rows and agree on it."""
    lengths = {len(x) if _has_rows(x) else None for x in values.values()}
    return lengths.pop() if len(lengths) == 1 else None


def _has_rows(value: Any) -> bool:
    """A classifier's ZipMap gives a dict for each row."""
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict)
    return isinstance(value, np.ndarray) and value.ndim > 0


def run_batched(vm: supple.VM, requests: Sequence[Values]) -> list[Result]:
    """Returns the outputs of each request, or the error that it alone would have raised."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position, request in enumerate(requests):
        groups[_layout(request) or position].append(position)

    results: dict[int, Result] = {}
    for positions in groups.values():
        group = [requests[position] for position in positions]
        joined = _run_joined(vm, group) if len(group) > 1 else None
        answers: Sequence[Result] = joined or [_run(vm, each) for each in group]
        results.update(zip(positions, answers, strict=True))
    return [results[position] for position in range(len(requests))]


def _layout(request: Values) -> Hashable | None:
    """What requests must have in common to be joined, or None for one that runs alone."""
    if not isinstance(request, Mapping) or rows_of(request) is None:
        return None
    if not all(isinstance(x, np.ndarray) for x in request.values()):
        return None
    return frozenset((name, x.dtype, x.shape[1:]) for name, x in request.items())


def _run(vm: supple.VM, request: Values) -> Result:
    try:
        return vm.run(request)
    except supple.Error as error:
        return error


def _run_joined(vm: supple.VM, group: Sequence[Values]) -> Sequence[Result] | None:
    """None if the run fails, or if its outputs do not have a row for each row of the inputs."""
    inputs = {name: np.concatenate([each[name] for each in group]) for name in group[0]}
    outputs = _run(vm, inputs)
    if isinstance(outputs, supple.Error) or rows_of(outputs) != rows_of(inputs):
        return None
    ends = np.cumsum([rows_of(each) or 0 for each in group])
    return [
        {name: x[start:end] for name, x in outputs.items()}
        for start, end in zip([0, *ends[:-1]], ends, strict=True)
    ]
