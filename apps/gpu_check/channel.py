"""How a job speaks to the process that runs it: by marked lines among what it prints."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MARK = "@gpu_check "

Record = dict[str, Any]


def send(**record: object) -> None:
    print(MARK + json.dumps(record), flush=True)


@contextmanager
def alone() -> Iterator[None]:
    """Meanwhile all other jobs are stopped, so that neither the cores nor the GPU are shared."""
    send(alone=True)
    sys.stdin.readline()
    try:
        yield
    finally:
        send(alone=False)
