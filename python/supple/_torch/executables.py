"""The executables of one trace: one for each set of weights that it is called with."""

import logging
import threading
import time
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import ref

from supple._compile import compile
from supple._executable import Executable
from supple._torch import exporter
from supple._torch.graph import Input
from supple._torch.tensors import to_tensor
from supple._torch.trace import Trace, array_for
from supple._torch.weights import Content, contents_of
from supple._vm import VM

_log = logging.getLogger("supple.torch")
# A weight that twice lasts for fewer calls than this becomes an ordinary input.
_CALLS_WORTH_COMPILING = 8
_BYTES_WORTH_WARNING = 2**20

_Key = tuple[tuple[ref[Content], int] | None, ...]


@dataclass
class _Compiled:
    exe: Executable
    inputs: list[Input]
    vm: VM | None = None
    threads: int = 0
    calls: int = 0


class Executables:
    """Dynamo gives all instances of a class one graph, and guards only their weights' shapes."""

    def __init__(self, trace: Trace, keywords: Mapping[str, Any]) -> None:
        self.trace = trace
        self._keywords = keywords
        self._weights = [x for x in trace.inputs if x.is_weight and x not in trace.changed]
        self._compiled: dict[_Key, _Compiled] = {}
        self._short_lives: Counter[Input] = Counter()
        self._lock = threading.Lock()

    def run(self, arguments: Sequence[Any], threads: int) -> list[Any]:
        """The ONNX model's outputs, as tensors."""
        with self._lock:
            vm, inputs = self._vm_for(arguments, threads)
        feed = {input.name: array_for(input, arguments[input.position]) for input in inputs}
        return [to_tensor(array) for array in vm.run(feed).values()]

    def _vm_for(self, arguments: Sequence[Any], threads: int) -> tuple[VM, list[Input]]:
        """A VM whose constants are the present values of the weights, and the inputs it takes."""
        key = self._key(arguments)
        if key not in self._compiled:
            self._drop_stale()
            key = self._key(arguments)
        if key not in self._compiled:
            self._compiled[key] = self._compile(key, arguments)
        compiled = self._compiled[key]
        compiled.calls += 1
        if compiled.vm is None or compiled.threads != threads:
            compiled.vm, compiled.threads = VM(compiled.exe, threads), threads
        return compiled.vm, compiled.inputs

    def _key(self, arguments: Sequence[Any]) -> _Key:
        weights = [arguments[input.position] for input in self._weights]
        return tuple(
            None if content is None else (ref(content), weight.storage_offset())
            for content, weight in zip(contents_of(weights), weights, strict=True)
        )

    def _drop_stale(self) -> None:
        """Forgets executables whose weights have changed or are gone."""
        for key, compiled in list(self._compiled.items()):
            parts = zip(self._weights, key, strict=True)
            if stale := [input for input, part in parts if part and part[0]() is None]:
                del self._compiled[key]
                if compiled.calls < _CALLS_WORTH_COMPILING:
                    self._short_lives.update(stale)
        steady = [input for input in self._weights if self._short_lives[input] < 2]
        if steady != self._weights:
            self._weights = steady
            self._compiled.clear()

    def _compile(self, key: _Key, arguments: Sequence[Any]) -> _Compiled:
        start = time.perf_counter()
        frozen = [input for input, part in zip(self._weights, key, strict=True) if part]
        for input, part in zip(self._weights, key, strict=True):
            if part is None and arguments[input.position].nbytes >= _BYTES_WORTH_WARNING:
                warnings.warn(
                    f"the weight {input.name!r} shares its memory with NumPy or another process, "
                    "so Supple reads it anew at each call, which is slow; give it memory of its "
                    "own with `weight.data = weight.data.clone()`",
                    stacklevel=1,
                )
                break
        with exporter.saved(self.trace.model_with(frozen, arguments)) as model:
            exe = compile(model, **self._keywords)
        _log.info("compiled a graph in %.1f s:\n%r", time.perf_counter() - start, exe)
        return _Compiled(exe, [input for input in self.trace.inputs if input not in frozen])
