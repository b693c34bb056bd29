"""Where the time of a run went."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from supple._text import COLUMNS, byte_count, counted, printable, shortened

_SHOWN_KINDS = 10
_SHOWN_KERNELS = 12
_FIGURES = 40
"""The columns that a row's numbers take."""
_INDENT = " " * 11


@dataclass(frozen=True)
class KernelCall:
    """One call of a kernel. Times are in seconds."""

    kernel: str
    origin: str
    """The node of the model that takes most of its work."""
    scalars: tuple[int, ...]
    """Its run-time sizes and strides."""
    start: float
    """From the start of the run."""
    duration: float
    nodes: tuple[str, ...]
    """All the nodes that it computes."""
    operations: float
    """As the model states them, whatever the algorithm: a multiply-add is two."""
    bytes: float
    """Each operand read once and the result written once."""
    workload: str
    """Its name in a tuning record; empty if it cannot be tuned."""
    rows: int
    """The size by which a tuning record picks settings."""


@dataclass(frozen=True, repr=False)
class Profile:
    """Where the time of one run went."""

    calls: list[KernelCall]
    total: float
    """In seconds."""
    peak_bytes: int
    """The most that intermediate tensors took at once, without the kernels' scratch."""
    arena_bytes: int
    """The largest storage among them: that of a whole arena, where tensors share one."""

    def __repr__(self) -> str:
        return "\n".join(_table(self))


def _table(profile: Profile) -> Iterator[str]:
    """The totals of each kind of operator, and then the costliest kernels."""
    total = max(profile.total, 1e-9)

    def rows(calls: Mapping[str, list[KernelCall]], most: int, noun: str) -> Iterator[str]:
        ordered = sorted(calls.items(), key=lambda entry: -_seconds(entry[1]))
        for name, group in ordered[:most]:
            yield _row(group, total, name if noun == "kind" else _kernel(name, group))
        if rest := [call for _, group in ordered[most:] for call in group]:
            yield _row(rest, total, counted(len(ordered) - most, f"other {noun}"))

    kinds: dict[str, list[KernelCall]] = defaultdict(list)
    kernels: dict[str, list[KernelCall]] = defaultdict(list)
    for call in profile.calls:
        kinds[_kind(call)].append(call)
        kernels[call.kernel].append(call)
    yield "       ms  share  calls GFLOP/s   GB/s"
    yield "by kind"
    yield from rows(kinds, _SHOWN_KINDS, "kind")
    outside = profile.total - _seconds(profile.calls)
    yield f"{1e3 * outside:9.3f} {outside / total:6.1%}".ljust(_FIGURES) + "outside kernels"
    yield "by kernel"
    yield from rows(kernels, _SHOWN_KERNELS, "kernel")
    yield f"intermediate tensors took at most {byte_count(profile.peak_bytes)} at once"


def _row(calls: Sequence[KernelCall], total: float, text: str) -> str:
    seconds = _seconds(calls)
    nanoseconds = max(1e9 * seconds, 1)
    figures = (
        f"{1e3 * seconds:9.3f} {seconds / total:6.1%} {len(calls):6} "
        f"{sum(call.operations for call in calls) / nanoseconds:7.1f} "
        f"{sum(call.bytes for call in calls) / nanoseconds:6.1f}  "
    )
    first, *more = text.split("\n")
    return "\n".join([figures + shortened(first, COLUMNS - len(figures)), *more])


def _seconds(calls: Sequence[KernelCall]) -> float:
    return sum(call.duration for call in calls)


def _kind(call: KernelCall) -> str:
    """The operator that takes most of its work."""
    match = re.search(r"\(([\w.]+)\)$", call.origin)
    return printable(match[1] if match else re.sub(r"_\d+$", "", call.kernel))


def _kernel(name: str, calls: Sequence[KernelCall]) -> str:
    """Its name, and below it the main node of its slowest call, and how many others there are."""
    node = max(calls, key=lambda call: call.duration).origin
    others = len({each for call in calls for each in call.nodes} - {node})
    more = f" and {others} more" if others else ""
    room = COLUMNS - len(_INDENT) - len(more)
    below = shortened(printable(node.removeprefix("node ")), room) + more
    return f"{printable(name)}\n{_INDENT}{below}" if node else printable(name)
