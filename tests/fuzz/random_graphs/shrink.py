"""Reduces a failing case to a small one that fails in the same way.

The graph loses its end when an earlier value becomes the only output, and its start when a value
becomes an input that holds its samples. Both keep what the remaining nodes compute, so the graph
stays valid and well-conditioned. Values in subgraphs count too, which lifts them out of a branch or
a loop.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from .export import export_case
from .graph import Case, Settings, Value
from .judge import Failure, Verdict


def shrink(
    case: Case, failure: Failure, judge: Callable[[Case], Verdict], seconds: float = 120
) -> tuple[Case, Failure]:
    deadline = time.monotonic() + seconds

    def adopt(candidate: Case) -> bool:
        nonlocal case, failure
        if time.monotonic() > deadline:
            return False
        found = judge(candidate).failure
        if found is None or found.kind != failure.kind:
            return False
        case, failure = candidate, found
        return True

    if failure.wild:
        adopt(replace(case, runs=(), wild_runs=(failure.wild,)))
    else:
        adopt(replace(case, runs=(failure.run or 0,), wild_runs=()))
    for name, default in vars(Settings()).items():
        if getattr(case.settings, name) != default:
            adopt(replace(case, settings=replace(case.settings, **{name: default})))
    any(map(adopt, _ends(case)))
    # One sweep from the end, since a cut drops everything that only leads up to it.
    for value in reversed(_sampled(case)):
        if _can_cut(case, value):
            adopt(replace(case, cuts=case.cuts | {value}))
    return case, failure


def _sampled(case: Case) -> list[Value]:
    computed = set(export_case(case).computed)
    return [x for x in case.values if x in computed and all(s is not None for s in x.samples)]


def _ends(case: Case) -> Iterator[Case]:
    """Each value as the only output, earliest first. Then all outputs but one."""
    for value in _sampled(case):
        if [value] != case.outputs:
            yield replace(case, outputs=[value])
    if len(case.outputs) > 2:
        for value in case.outputs:
            yield replace(case, outputs=[x for x in case.outputs if x is not value])


def _can_cut(case: Case, value: Value) -> bool:
    """A node with several results stays or goes as a whole, and an input needs a rank."""
    computed = export_case(case).computed
    is_alone = [x for x in computed if x.node is value.node] == [value]
    return is_alone and value.has_shape and value not in case.outputs
