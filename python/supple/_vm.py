"""Running a compiled model."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np

from supple import _arguments, _core, _custom
from supple._executable import Executable
from supple._profile import KernelCall, Profile

_DLPACK_CUDA = 2
_MOST_THREADS = 1024
_MOST_CONCURRENT_RUNS = 512
_LONGEST_TIMEOUT = 1e9  # Seconds. In nanoseconds, much more would overflow.


class VM:
    """Runs an executable, with threads and pooled memory of its own.

    Any thread may call it. VMs share their executable's weights, and work in a forked child.

    Args:
        exe: From `compile` or `load`.
        threads: How many compute a request, the caller's among them. By default, one for each
            processor that the affinity mask, the container's quota and pinning leave.
        checked: Ends every buffer at a guard page and poisons it. Slow; for finding faults.
        profile: Records the time of each kernel call, for `profile()`.
        mode: With "latency" each request is spread over the threads, and requests take turns. With
            "throughput" each runs wholly on its caller's thread, beside the others.
        concurrent_runs: The most requests that run side by side, each with pooled memory and
            `threads` of its own. By default one, or in throughput mode 512.
        pin_cores: Keeps the computing threads on the first so many cores of the affinity mask.
        pin_one_per_core: Keeps them on the first hardware thread of each core.
        memory_limit: The most bytes that the VM holds, or in throughput mode each request. Weights
            do not count, nor do outputs once they are returned.
        reserve: Takes the memory for intermediate tensors now, and keeps it. The model must have
            been compiled with bounds on all dims.
        state: For an input's name, that of the output which becomes that input of the next run.
            Such an output stays in the VM, and `run` does not return it.
        seed: That of the random operators that have none. By default they use the system's entropy.
        series_per_node: Each random operator draws from a series of its own, so two with one seed
            give the same numbers, as in ONNX Runtime. Otherwise all draw from one.
        device: The number of the CUDA device, for an executable that was compiled for one. The
            memory limit then holds for the host's memory and for the device's, each.
        stream: The handle of a CUDA stream that gets all the work and outlives the VM, such as
            PyTorch's `Stream.cuda_stream`. By default, one that follows the default stream.
        device_outputs: Leaves outputs on the device, as `DeviceArray`s.
    """

    def __init__(
        self,
        exe: Executable,
        threads: int | None = None,
        *,
        checked: bool = False,
        profile: bool = False,
        mode: Literal["latency", "throughput"] = "latency",
        concurrent_runs: int | None = None,
        pin_cores: int | None = None,
        pin_one_per_core: bool = False,
        memory_limit: int | None = None,
        reserve: bool = False,
        state: Mapping[str, str] | None = None,
        seed: int | None = None,
        series_per_node: bool = False,
        device: int = 0,
        stream: int | None = None,
        device_outputs: bool = False,
    ) -> None:
        if not isinstance(exe, Executable):
            raise _arguments.refusal("exe", "a supple.Executable", exe)
        options = _core.VMOptions()
        options.threads = _count("threads", threads, _MOST_THREADS)
        options.checked = _arguments.flag("checked", checked)
        options.profile = _arguments.flag("profile", profile)
        options.concurrent_runs = _count("concurrent_runs", concurrent_runs, _MOST_CONCURRENT_RUNS)
        options.pin_cores = _count("pin_cores", pin_cores, 2**31 - 1)
        options.pin_one_per_core = _arguments.flag("pin_one_per_core", pin_one_per_core)
        options.memory_limit = _count("memory_limit", memory_limit, 2**63 - 1)
        options.reserve = _arguments.flag("reserve", reserve)
        if _arguments.text("mode", mode) == "throughput":
            options.prefer_throughput()
        elif mode != "latency":
            raise _arguments.refusal("mode", "'latency' or 'throughput'", mode)
        if seed is not None:
            options.seed = _arguments.integer("seed", seed, -(2**63), 2**63 - 1)
        options.series_per_node = _arguments.flag("series_per_node", series_per_node)
        options.device = _arguments.integer("device", device, 0, 2**31 - 1)
        options.device_outputs = _arguments.flag("device_outputs", device_outputs)
        if stream is not None:
            options.use_stream(_arguments.integer("stream", stream, 0, 2**64 - 1))
        for input_name, output_name in _bindings(state):
            options.bind(input_name, output_name)
        self._operators = exe._operators
        self._level = exe.level
        options.custom_operators = _custom.borrowed(self._operators)
        self._core = _core.VM(exe._core, options)

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        buffers: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        should_stop: Callable[[], object] | None = None,
        trim: bool = False,
    ) -> dict[str, Any]:
        """Returns the outputs by name, in the model's order. Other threads run meanwhile.

        A tensor is a NumPy array or scalar, or a DLPack producer; narrow types are `ml_dtypes`
        arrays. A sequence is a list, a map is a dict, an empty optional is None, and an algebraic
        value is a `Data`. Strings come back as arrays of `str` objects, and are taken also as any
        of NumPy's own strings, a `str` or nested lists. In an array of objects, what is neither
        `str` nor `bytes` stands for what `str` makes of it.

        Inputs are never written, and outputs belong to the caller. Ctrl-C stops a run between two
        kernels. After any failure the VM is usable, and its state is as it was.

        Args:
            inputs: One that has state may be left out; if it is given, it overrides the state.
            buffers: For an output's name, a contiguous array with at least as many elements, which
                receives it. The output is then a view of its start. All of it may be overwritten.
                It is a NumPy array, or a DLPack producer on the VM's CUDA device, and is writable.
                It may overlap no input, except that a key/value cache's past may be the start of
                its present's. Strings take none.
            timeout: Raises `DeadlineExceeded` after so many seconds, waiting for a turn included.
            should_stop: Asked at the start and every few milliseconds. True raises `Cancelled`.
            trim: Gives back the pooled memory that served the run, when that ends.
        """
        if not isinstance(inputs, dict):
            if not isinstance(inputs, Mapping):
                raise _arguments.refusal("inputs", "a mapping from names to values", inputs)
            inputs = dict(inputs)
        if should_stop is not None and not callable(should_stop):
            raise _arguments.refusal("should_stop", "a function", should_stop)
        return self._core.run(
            inputs,
            None if buffers is None else _writable(buffers),
            None if timeout is None else _seconds(timeout),
            should_stop,
            trim is not False and _arguments.flag("trim", trim),
        )

    def cancel(self) -> None:
        """Makes the runs in progress, and those that wait, raise `Cancelled`; not later ones."""
        self._core.cancel()

    @property
    def threads(self) -> int:
        """How many compute a request."""
        return self._core.threads()

    @property
    def level(self) -> str:
        """The level of processor whose kernels it runs, such as "cpu:x86-64-v3"."""
        return self._level

    def state(self, input: str) -> Any:
        """A copy of what the last run left for `input`; None at the start and after a reset."""
        if not isinstance(input, str):
            raise _arguments.refusal("input", "a name", input)
        return self._core.state(input)

    def reset_state(self) -> None:
        """Forgets the state. The next run takes those inputs from its caller, or their defaults."""
        self._core.reset_state()

    def truncate_state(self, length: int, axis: int = -2, inputs: Iterable[str] = ()) -> None:
        """Cuts the state of `inputs`, by default all, back to its first `length` along `axis`.

        That copies nothing of a key/value cache. If one has no such prefix, none is changed.
        """
        self._core.truncate_state(
            _arguments.integer("length", length, 0, 2**63 - 1),
            _arguments.integer("axis", axis, -64, 63),
            _arguments.names("inputs", inputs),
        )

    def trim(self) -> None:
        """Gives pooled memory back to the system. State stays."""
        self._core.trim()

    def held_bytes(self) -> int:
        """The memory that the VM holds, as `memory_limit` counts it."""
        return self._core.held_bytes()

    def profile(self) -> Profile:
        """Describes the last run of a VM that was made with `profile=True`."""
        calls, total, peak, arena = self._core.profile()
        return Profile([KernelCall(*fields) for fields in calls], total, peak, arena)


def _count(name: str, value: object, most: int) -> int:
    return 0 if value is None else _arguments.integer(name, value, 1, most)


def _bindings(state: object) -> list[tuple[str, str]]:
    if state is None:
        return []
    if isinstance(state, Mapping) and all(isinstance(n, str) for n in (*state, *state.values())):
        return list(state.items())
    raise _arguments.refusal("state", "a mapping from input names to output names", state)


def _seconds(timeout: object) -> float:
    if not isinstance(timeout, Real) or isinstance(timeout, bool) or timeout != timeout:
        raise _arguments.refusal("timeout", "a number of seconds", timeout)
    return 0 if timeout < 0 else float(timeout) if timeout < _LONGEST_TIMEOUT else _LONGEST_TIMEOUT


def _writable(buffers: object) -> dict[str, Any]:
    if not isinstance(buffers, Mapping):
        raise _arguments.refusal("buffers", "a mapping from output names to arrays", buffers)
    for name, array in buffers.items():
        if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA:
            continue
        if not (isinstance(array, np.ndarray) and array.flags.carray and array.dtype.isnative):
            expected = "a writable, contiguous NumPy array as its buffer"
            raise _arguments.refusal(f"output '{name}'", expected, array)
    return dict(buffers)
