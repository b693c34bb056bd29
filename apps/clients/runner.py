"""Runs a scenario in a process of its own, with or without `supple.ort.install()`."""

import logging
import pkgutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from numpy.typing import NDArray

import supple
import supple.ort
from apps.benchmark.processes import in_fresh_process

Result = NDArray[Any] | str
Results = Iterator[tuple[str, Result]]
"""What a scenario yields, each under a label: arrays to compare closely, and text exactly."""


def run_scenario(
    scenario: str, folder: Path, options: Mapping[str, Any] | None
) -> tuple[dict[str, Result], int]:
    """The results of MODULE:FUNCTION, and how many runs Supple's VM made.

    `options` are for `install`. With None, that is not called.
    """
    return in_fresh_process(_run_here, scenario, folder, options)


def _run_here(
    scenario: str, folder: Path, options: Mapping[str, Any] | None
) -> tuple[dict[str, Result], int]:
    logging.disable(logging.WARNING)
    if options is not None:
        supple.ort.install(**options)
    with mock.patch.object(supple.VM, "run", autospec=True, side_effect=supple.VM.run) as run:
        results = dict(pkgutil.resolve_name(f"{__package__}.{scenario}")(folder))
    return results, run.call_count
