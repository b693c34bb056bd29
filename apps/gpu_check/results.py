"""Prints and saves each result as it comes, so that a command may be cut off at any moment."""

import time
from collections import Counter
from enum import StrEnum
from pathlib import Path

import numpy as np

from apps.benchmark.engines import SUPPLE
from apps.benchmark.report import figure, table
from apps.benchmark.timing import Times, speedup
from apps.benchmark.workloads import SIZES

GOALS = {"PyTorch": 2, "torch.compile": 1.2}
"""The speedups that Supple aims at."""
LOGGED_CHARACTERS = 200_000  # of each job
DETAIL_CHARACTERS = 200


class State(StrEnum):
    """In the order of the summary."""

    PASSED = "passed"
    SKIPPED = "skipped"
    UNFINISHED = "UNFINISHED"
    FAILED = "FAILED"


def speed_table(times: dict[tuple[str, str], Times]) -> str:
    """Takes the times by model and engine. An engine that has none yet has no row."""
    rows = []
    for model, engine in sorted(times, key=lambda key: (key[0], key[1] != SUPPLE, key[1])):
        own, ratio, goal = times[model, engine], "", ""
        if engine != SUPPLE and (model, SUPPLE) in times:
            gain = speedup(times[model, SUPPLE], own)
            ratio = figure(gain)
            if engine in GOALS:
                goal = f"{GOALS[engine]}: {'met' if gain >= GOALS[engine] else 'missed'}"
        medians = np.median(own, axis=0)
        spread = (np.ptp(own, axis=0) / medians).max()
        rows.append([model, engine, *map(figure, 1e3 * medians), f"{spread:.0%}", ratio, goal])
    sizes = [f"{size}, ms" for size in SIZES]
    return table(["model", "engine", *sizes, "spread", "Supple's speedup", "goal"], rows)


class Results:
    """Writes NAME.md, NAME.log and, if there are profiles, NAME-profiles.txt."""

    def __init__(self, folder: Path, name: str, heading: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._summary, self._log, self._profiles = (
            folder / (name + ending) for ending in (".md", ".log", "-profiles.txt")
        )
        self._log.write_text("")
        self._profiles.unlink(missing_ok=True)
        self._heading = heading
        self._start = time.monotonic()
        self._logged: Counter[str] = Counter()
        self._outcomes: dict[str, tuple[State, str]] = {}
        self._times: dict[tuple[str, str], Times] = {}
        self._save()
        print(heading, flush=True)

    @property
    def all_passed(self) -> bool:
        return all(state in (State.PASSED, State.SKIPPED) for state, _ in self._outcomes.values())

    def note(self, title: str, state: State, detail: str = "") -> None:
        """Replaces what was known of `title`. What is unfinished is saved, but not printed."""
        self._outcomes[title] = state, detail[:DETAIL_CHARACTERS]
        self._save()
        if state is not State.UNFINISHED:
            print(self._stamped(self._line(title)), flush=True)

    def forget(self, title: str) -> None:
        self._outcomes.pop(title, None)
        self._save()

    def add_times(self, model: str, engine: str, times: Times) -> None:
        self._times[model, engine] = times
        self._save()
        medians = ", ".join(map(figure, 1e3 * np.median(times, axis=0)))
        print(self._stamped(f"{model} in {engine}: {medians} ms"), flush=True)

    def add_profile(self, title: str, text: str) -> None:
        with self._profiles.open("a") as file:
            print(f"## {title}\n\n{text}\n", file=file)

    def log(self, title: str, line: str) -> None:
        if (room := LOGGED_CHARACTERS - self._logged[title]) <= 0:
            return
        line = self._stamped(f"[{title}] {line}")
        self._logged[title] += len(line)
        with self._log.open("a") as file:
            print(line if len(line) < room else f"{line[:room]}\n[{title}] is cut here", file=file)

    def summary(self, most_failures: int | None = None) -> str:
        """What matters most comes last, where it stays on the screen."""
        parts = [self._heading]
        for state in State:
            titles = [title for title, (own, _) in self._outcomes.items() if own is state]
            shown = titles[: most_failures if state is State.FAILED else None]
            lines = [f"- {self._line(title)}" for title in shown]
            if more := len(titles) - len(shown):
                lines.append(f"- {more} more failures are in {self._summary.name}")
            parts.append("\n".join(lines))
        parts.append(speed_table(self._times) if self._times else "")
        return "\n\n".join(filter(None, parts)) + "\n"

    def _line(self, title: str) -> str:
        return ": ".join(filter(None, (title, *self._outcomes[title])))

    def _stamped(self, text: str) -> str:
        return f"{time.monotonic() - self._start:4.0f} s  {text}"

    def _save(self) -> None:
        draft = self._summary.with_suffix(".draft")
        draft.write_text(self.summary())
        draft.replace(self._summary)
