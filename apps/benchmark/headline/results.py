"""What one run has measured, and its JSON file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from ..measurement import Measurement


@dataclass(frozen=True)
class Group:
    title: str
    threads: int
    has_mean: bool = True
    """False for variations of models that another group has counted."""
    rows: dict[str, Measurement] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        return geometric_mean(each.speedup for each in self.rows.values())

    @property
    def ranked(self) -> list[tuple[str, Measurement]]:
        """The rows from the highest speed-up to the lowest."""
        return sorted(self.rows.items(), key=lambda row: -row[1].speedup)


@dataclass(frozen=True)
class Results:
    processor: str
    versions: dict[str, str]
    """Of the peers."""
    rounds: int
    groups: dict[str, Group]
    """By the name of their table in the manual."""
    failures: dict[str, str] = field(default_factory=dict)
    """The models that Supple failed on, each with the error."""

    @property
    def peers(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())


def save(results: Results, path: Path) -> None:
    def seconds(times: Any) -> list[list[float]]:
        return [[float(f"{each:.4g}") for each in turn] for turn in times]

    path.write_text(json.dumps(asdict(results), default=seconds, indent=1) + "\n")


def load(path: Path) -> Results:
    def measurement(row: dict[str, Any]) -> Measurement:
        times = {engine: np.array(each) for engine, each in row["times"].items()}
        return Measurement(**row | {"times": times})

    def group(saved: dict[str, Any]) -> Group:
        rows = {name: measurement(row) for name, row in saved["rows"].items()}
        return Group(**saved | {"rows": rows})

    saved = json.loads(path.read_text())
    groups = {key: group(each) for key, each in saved["groups"].items()}
    return Results(**saved | {"groups": groups})
