"""Runs a decoder on one sequence, and keeps what it can of the last one."""

import re
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supple._core import Error
from supple._executable import Executable, Port
from supple._inspect import inspect
from supple._language.folder import Folder
from supple._report.formulas import Formulas
from supple._vm import VM

_PAST = re.compile("^past(_key_values)?")
_ROLES = ("input_ids", "attention_mask", "position_ids", "use_cache_branch", "num_logits_to_keep")


class Decoder:
    def __init__(self, exe: Executable, folder: Folder, threads: int | None, device: int) -> None:
        outputs = {port.name: port for port in exe.outputs}
        state = {port.name: _PAST.sub("present", port.name) for port in exe.inputs}
        state = {past: new for past, new in state.items() if past != new and new in outputs}
        roles = {folder.names.get(role, role): role for role in _ROLES}
        self._ports = {roles[port.name]: port for port in exe.inputs if port.name in roles}
        for port in exe.inputs:
            if port.required and port.name not in roles and port.name not in state:
                raise Error(f"'{folder.model}' is no plain decoder: it needs input '{port.name}'")
        if "input_ids" not in self._ports:
            raise Error(f"'{folder.model}' is no plain decoder: it has no input 'input_ids'")

        self._logits = folder.names.get("logits", "logits")
        size = (outputs[self._logits].shape or [None])[-1]
        self.vocabulary = size if isinstance(size, int) else None
        self._first = {p.name: _first_state(p, folder) for p in exe.inputs if p.name in state}
        # A state that does not start empty, such as a recurrence's, has no prefix to go back to.
        self._growing = {name: _empty_axis(first) for name, first in self._first.items()}
        self._branches = _LengthBranches(inspect(exe).to_dict(), self._ports.get("attention_mask"))
        self._vm = VM(exe, threads, state=state, device=device)
        self._seen: list[int] = []
        self._taken: list[int] = []
        self._lock = threading.Lock()

    def logits(self, tokens: list[int]) -> NDArray[np.float32]:
        """Those of the token that follows `tokens`."""
        with self._lock:
            kept = self._keep_prefix(tokens)
            inputs = self._inputs(tokens, kept)
            self._seen = []  # In case the run is interrupted after it has changed the state.
            outputs = self._vm.run(inputs if kept else inputs | self._first)
            self._seen = list(tokens)
        return np.asarray(outputs[self._logits], np.float32).reshape(-1)

    def _keep_prefix(self, tokens: list[int]) -> int:
        """Cuts the state back to what `tokens` starts with, and says how many that is."""
        seen = self._seen
        # A model that branches on the length, as for long rotary tables, has other keys beyond it.
        before, self._taken = self._taken, self._branches.at(len(tokens))
        if not seen or not self._first or before != self._taken:
            return 0
        if len(seen) < len(tokens) and tokens[: len(seen)] == seen:
            return len(seen)
        if None in self._growing.values():
            return 0
        most = min(len(seen), len(tokens) - 1)
        kept = next((i for i in range(most) if seen[i] != tokens[i]), most)
        self._seen = []
        for axis in set(self._growing.values()) if kept else ():
            names = [name for name, own in self._growing.items() if own == axis]
            self._vm.truncate_state(kept, axis or 0, names)
        return kept

    def _inputs(self, tokens: list[int], kept: int) -> dict[str, Any]:
        inputs = {}
        for role, port in self._ports.items():
            value: Any = tokens[kept:]
            if role == "attention_mask":
                value = np.ones(len(tokens), port.dtype)
            elif role == "position_ids":
                value = np.arange(kept, len(tokens))
            elif role != "input_ids":
                value = [kept > 0 or role == "num_logits_to_keep"]
            # Multimodal rotary embeddings take the same positions three times.
            shape = [size if isinstance(size, int) else 1 for size in port.shape or ()]
            array = np.empty([*shape[:-1], len(value)], port.dtype)
            array[...] = value
            inputs[port.name] = array
        return inputs


def _first_state(port: Port, folder: Folder) -> NDArray[Any]:
    shape = list(port.shape or ())
    dynamic = [axis for axis, size in enumerate(shape) if not isinstance(size, int) and axis > 0]
    sizes: list[int | None] = [size if isinstance(size, int) else 1 for size in shape]
    if dynamic:
        sizes[dynamic[0]] = folder.sliding_length if "sliding" in str(shape[dynamic[0]]) else 0
    for axis in dynamic[1:]:
        sizes[axis] = folder.head_size if axis == len(shape) - 1 else None
    if None in sizes or not shape:
        raise Error(f"'{folder.path}' does not say what size input '{port.name}' starts with")
    return np.zeros([size or 0 for size in sizes], port.dtype)


def _empty_axis(first: NDArray[Any]) -> int | None:
    return first.shape.index(0) if first.size == 0 else None


class _LengthBranches:
    """The model's branches that depend on the length of its mask alone."""

    def __init__(self, report: dict[str, Any], mask: Port | None) -> None:
        shapes = {port["name"]: port["shape"] for port in report["inputs"]}
        self._length = str(shapes[mask.name][-1]) if mask and shapes[mask.name] else ""
        self._formulas = Formulas(report)
        conditions = {step["condition"] for step in report["graph"] if "condition" in step}
        self._conditions = [c for c in conditions if self._formulas.dims_in(c) == {self._length}]

    def at(self, length: int) -> list[int]:
        return [self._formulas.value(each, {self._length: length}) for each in self._conditions]
