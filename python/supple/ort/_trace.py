"""A session's profile, in the form of ONNX Runtime's: a JSON list of Chrome's trace events."""

import json
import os
import re
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from supple import VM, KernelCall
from supple._arguments import StrPath
from supple.ort._errors import Fail
from supple.ort._options import PROVIDER

Result = TypeVar("Result")

_MOST_EVENTS = 1_000_000  # As in ONNX Runtime, later runs are left out.
_ORIGIN = re.compile(r"node '(.*)' \((\S+)\)")


class Trace:
    def __init__(self, prefix: StrPath) -> None:
        self.start_ns = time.time_ns()
        self._path = f"{os.fspath(prefix)}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._place = Path(self._path).absolute()
        self._process = os.getpid()
        self._events: list[dict[str, Any]] = []
        self._turn = threading.Lock()

    def note_initialization(self) -> None:
        self._add("Session", "session_initialization", 0, self._now(), {})

    def record(self, vm: VM, run: Callable[[], Result]) -> Result:
        """Runs take turns, because a VM describes only its last one."""
        with self._turn:
            start = self._now()
            result = run()
            if len(self._events) < _MOST_EVENTS:
                seconds = self._now() - start
                for call in vm.profile().calls:
                    self._add_call(call, start)
                self._add("Session", "model_run", start, seconds, {})
        return result

    def write(self) -> str:
        """Returns the file's path. A forked child leaves the file to its parent."""
        if os.getpid() != self._process:
            return ""
        lines = ",\n".join(map(json.dumps, list(self._events)))
        try:
            self._place.write_text(f"[\n{lines}\n]\n")
        except OSError as error:
            raise Fail(f"cannot write the profile '{self._path}': {error.strerror}") from None
        return self._path

    def _now(self) -> float:
        return (time.time_ns() - self.start_ns) / 1e9

    def _add_call(self, call: KernelCall, run_start: float) -> None:
        origin = _ORIGIN.search(call.origin)
        node, operator = origin.groups() if origin else (call.kernel, call.kernel)
        details = {
            "op_name": operator,
            "provider": PROVIDER,
            "kernel": call.kernel,
            "nodes": call.nodes,
        }
        self._add("Node", f"{node}_kernel_time", run_start + call.start, call.duration, details)

    def _add(
        self, category: str, name: str, start: float, seconds: float, details: dict[str, Any]
    ) -> None:
        self._events.append(
            {
                "cat": category,
                "pid": self._process,
                "tid": threading.get_native_id(),
                "dur": round(seconds * 1e6),
                "ts": round(start * 1e6),
                "ph": "X",
                "name": name,
                "args": details,
            }
        )
