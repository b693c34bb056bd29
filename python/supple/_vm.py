"""Running a compiled model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from supple import _arguments, _core
from supple._executable import Executable

_MOST_THREADS = 1024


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


@dataclass(frozen=True)
class Profile:
    """Where the time of one run went."""

    calls: list[KernelCall]
    total: float
    """In seconds."""
    peak_bytes: int
    """The most that intermediate tensors took at once, without the kernels' scratch."""
    arena_bytes: int
    """The largest storage among them: that of a whole arena, where tensors share one."""


class VM:
    """Runs an executable, with threads and pooled memory of its own.

    Calls from several threads take turns. To run requests side by side, make several VMs.

    Args:
        exe: From `compile` or `load`.
        threads: How many compute, the caller's among them. By default, one for each processor.
        checked: Ends every buffer at a guard page and poisons it. Slow; for finding faults.
        profile: Records the time of each kernel call, for `profile()`.
    """

    def __init__(
        self,
        exe: Executable,
        threads: int | None = None,
        *,
        checked: bool = False,
        profile: bool = False,
    ) -> None:
        if not isinstance(exe, Executable):
            raise _arguments.refusal("exe", "a supple.Executable", exe)
        self._core = _core.VM(
            exe._core,
            0 if threads is None else _arguments.integer("threads", threads, 1, _MOST_THREADS),
            _arguments.flag("checked", checked),
            _arguments.flag("profile", profile),
        )

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the outputs by name, in the model's order. Other threads run meanwhile.

        A tensor is a NumPy array or scalar, or a DLPack producer; narrow types are `ml_dtypes`
        arrays. A sequence is a list, an empty optional is None, and an algebraic value is a `Data`.
        Inputs are never written, and outputs belong to the caller.
        """
        if not isinstance(inputs, dict):
            if not isinstance(inputs, Mapping):
                raise _arguments.refusal("inputs", "a mapping from names to values", inputs)
            inputs = dict(inputs)
        return self._core.run(inputs)

    def profile(self) -> Profile:
        """Describes the last run of a VM that was made with `profile=True`."""
        calls, total, peak, arena = self._core.profile()
        return Profile([KernelCall(*fields) for fields in calls], total, peak, arena)
