"""Sizes that a model accepts, and the memory that they take."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, groupby, islice
from typing import Any

from supple._core import Error, evaluate_formula
from supple._report.formulas import Formulas

_MOST_CANDIDATES = 600
_MOST_TRIALS = 30_000
_LARGEST_EXAMPLE = 1024


def input_dims(report: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dim for dim in report["dims"] if dim["source"] == "input_shape"]


def learned_dims(report: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those that a run learns and that shape a tensor. Others only decide a branch or a check."""
    return [dim for dim in report["dims"] if dim["source"] != "input_shape" and dim["steps"]]


def is_batch(report: Mapping[str, Any], dim: Mapping[str, Any]) -> bool:
    """A guess: by its name, or if no dim has such a name, as the first axis of several."""
    if any("batch" in each["name"].lower() for each in input_dims(report)):
        return "batch" in dim["name"].lower()
    ranks = {port["name"]: len(port["shape"] or ()) for port in report["inputs"]}
    return any(axis["axis"] == 0 and ranks[axis["input"]] > 1 for axis in dim["axes"])


def choose_sizes(report: Mapping[str, Any], wishes: Mapping[str, int]) -> dict[str, int] | None:
    """Sizes near `wishes` that meet the constraints on the inputs' shapes, if any are found."""
    formulas = Formulas(report)
    dims = input_dims(report)
    positions = {dim["name"]: position for position, dim in enumerate(dims)}
    due: list[list[str]] = [[] for _ in dims]  # The conditions that each dim completes.
    for constraint in report["constraints"]:
        used = formulas.dims_in(constraint["condition"])
        if used and not constraint["within"] and used <= positions.keys():
            due[max(map(positions.__getitem__, used))].append(constraint["condition"])

    sizes: dict[str, int] = {}
    trials = count()

    def extend(position: int, avoids_one: bool) -> bool:
        if position == len(dims):
            return True
        name = dims[position]["name"]
        for size in islice(_nearest(dims[position]["allowed"], wishes[name]), _MOST_CANDIDATES):
            if next(trials) > _MOST_TRIALS:
                break
            sizes[name] = size
            if avoids_one and size == 1 and wishes[name] != 1:
                continue
            if _hold(formulas, due[position], sizes) and extend(position + 1, avoids_one):
                return True
        return False

    # A size of 1 broadcasts, so it meets most constraints without being what the model is for.
    for avoids_one in (True, False):
        if extend(0, avoids_one):
            return sizes
        trials = count()
    return None


def passing_runs(
    report: Mapping[str, Any], dim: Mapping[str, Any], conditions: Sequence[str]
) -> Iterator[tuple[int, int]]:
    """The first and last size of each short run of sizes that meet `conditions` on `dim` alone."""
    formulas = Formulas(report)

    def passes(size: int) -> bool:
        return _is_allowed(dim["allowed"], size) and _hold(
            formulas, conditions, {dim["name"]: size}
        )

    for is_passing, run in groupby(range(1, _LARGEST_EXAMPLE + 1), passes):
        sizes = list(run)
        if is_passing and sizes[-1] < _LARGEST_EXAMPLE:
            yield sizes[0], sizes[-1]


def _hold(formulas: Formulas, conditions: Sequence[str], sizes: Mapping[str, int]) -> bool:
    with suppress(Error):  # No run has sizes that overflow.
        return all(formulas.value(condition, sizes) != 0 for condition in conditions)
    return False


def _is_allowed(allowed: Mapping[str, Any], size: int) -> bool:
    is_regular = size % allowed["period"] in allowed["remainders"]
    return size in allowed["also"] or (allowed["min"] <= size <= allowed["max"] and is_regular)


def _nearest(allowed: Mapping[str, Any], wish: int) -> Iterator[int]:
    """The allowed sizes, nearest to `wish` first. 0 comes only if nothing else is allowed."""
    least, most = max(allowed["min"], min(allowed["max"], 1)), allowed["max"]
    start = min(max(wish, least), most)
    for distance in range(max(start - least, most - start) + 1):
        for size in sorted({start - distance, start + distance}):
            if least <= size <= most and size % allowed["period"] in allowed["remainders"]:
                yield size
    yield from allowed["also"]


def shapes_at(
    report: Mapping[str, Any], given: Mapping[str, int]
) -> dict[str, tuple[int | None, ...] | None]:
    formulas = Formulas(report)

    def size(formula: str | int | None) -> int | None:
        with suppress(KeyError):
            return None if formula is None else formulas.value(formula, given)
        return None

    return {
        port["name"]: None if port["shape"] is None else tuple(map(size, port["shape"]))
        for port in report["outputs"]
    }


def memory_at(report: Mapping[str, Any], given: Mapping[str, int]) -> int:
    """The most bytes that intermediates take at these sizes, without the report's `uncounted`."""
    formulas = Formulas(report)
    plan = report["memory"]["plan"]
    sizes = dict(given)
    lacking: dict[str, str] = {}  # The dim for want of which each size is not known.
    for name, formula in plan["sizes"]:
        try:
            sizes[name] = given[name] if name in given else formulas.value(formula, sizes)
        except KeyError as missing:
            lacking[name] = lacking.get(missing.args[0], missing.args[0])

    def may_hold(condition: str) -> bool:
        with suppress(KeyError):
            return formulas.value(condition, sizes) != 0
        return evaluate_formula(condition, sizes.get) != 0  # The known sizes may rule it out.

    moments = [
        each["storages"] for each in plan["moments"] if all(map(may_hold, each["conditions"]))
    ]
    try:
        used = sorted({storage for moment in moments for storage in moment})
        storages = {storage: formulas.value(plan["storages"][storage], sizes) for storage in used}
    except KeyError as missing:
        name = lacking.get(missing.args[0], missing.args[0])
        raise Error(f"the memory depends on the dim '{name}', which has no size here") from None
    return max((sum(storages[storage] for storage in moment) for moment in moments), default=0)
