"""How a job speaks to the process that runs it: by marked lines among what it prints."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MARK = "@gpu_check "

Record = dict[str, Any]


def send(**record: object) -> None:
    # In one write, since other processes may print to the same pipe.
    print(f"{MARK}{json.dumps(record)}\n", end="", flush=True)


def split(line: str) -> tuple[str, Record | None]:
    """A line's plain text, and its record. One that was torn apart counts as text."""
    text, _, rest = line.partition(MARK)
    try:
        return text, json.loads(rest)
    except ValueError:
        return line, None


@contextmanager
def alone() -> Iterator[None]:
    """Meanwhile all other jobs are stopped, so that neither the cores nor the GPU are shared."""
    send(alone=True)
    sys.stdin.readline()
    try:
        yield
    finally:
        send(alone=False)
