"""Makes the case of a seed."""

import functools
import itertools
import platform
import random
from pathlib import Path

from . import engines, patterns, wild
from .builder import Builder
from .export import export
from .graph import Case, Settings, Value
from .isolate import Death, isolated

_LEVELS = {
    "cpu:x86-64": set(),
    "cpu:x86-64-v3": {"abm", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"},
}


def generate(seed: int, nodes: int | None = None, family: str | None = None) -> Case:
    """A graph that grows until it has more than `nodes`. Half of its patterns are of `family`.

    ONNX Runtime evaluates nodes as they are added. If it crashes, another graph is drawn.
    """
    for attempt in range(10):
        [case] = isolated(
            lambda attempt=attempt: [_build(seed, attempt, nodes, family)], stage=engines.REFERENCE
        )
        if not isinstance(case, Death):
            return case
        if not case.cause.startswith("SIG"):
            break
    raise RuntimeError(f"seed {seed}: the generator failed with {case.cause}\n{case.log}")


def _build(seed: int, attempt: int, nodes: int | None, family: str | None) -> Case:
    g = Builder(f"{seed}/{attempt}")
    # A graph dwells on a few families, so that their patterns meet each other.
    favourites = [family] if family else g.sample(patterns.families(), 2)
    most_nodes = nodes or g.choice([4, 10, 20, 30])
    results: list[Value] = []
    for tries in itertools.count():
        if results and (tries > 30 or len({value.node for value in g.values}) > most_nodes):
            break
        results += g.attempt(patterns.choose(g, g.choice(favourites) if g.chance(0.5) else None))

    used = {x for value in export(results, lambda _: False).computed for x in value.node.inputs}
    outputs = [value for value in results if value not in used or g.chance(0.1)]
    wild_runs = wild.draw(export(outputs, lambda _: False).inputs, g.numbers)
    return Case(g.values, outputs, _settings(seed), wild_runs=wild_runs)


def _settings(seed: int) -> Settings:
    rng = random.Random(seed)
    target = rng.choice(["cpu", "cpu", *_LEVELS])
    return Settings(
        target=target if _can_run(target) else "cpu",
        share_storage=rng.random() < 0.5,
        threads=rng.choice([1, 2, 3]),
        winograd=rng.random() < 0.9,
        residue_variants=rng.choice([None] * 6 + [0, 2]),
    )


@functools.cache
def _can_run(target: str) -> bool:
    if target not in _LEVELS or platform.machine() != "x86_64":
        return False
    return _LEVELS[target] <= set(Path("/proc/cpuinfo").read_text().split())
