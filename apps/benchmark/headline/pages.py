"""The results as Markdown, and the places in the manual where it goes.

A page marks each place with `<!-- figures: NAME -->` and `<!-- end -->`, on lines of their own.
"""

import re

from ..measurement import Measurement, measurements_table
from ..report import table
from .results import Group, Results

PLACE = re.compile(r"^(<!-- figures: ([\w-]+) -->\n).*?^(<!-- end -->)$", re.MULTILINE | re.DOTALL)


def summary_row(group: Group) -> list[str]:
    extremes = (group.ranked[-1], group.ranked[0])
    return [
        group.title,
        str(len(group.rows)),
        str(group.threads),
        f"**{group.mean:.2f}**",
        *(f"{each.speedup:.2f} ({name})" for name, each in extremes),
    ]


def summary(results: Results) -> str:
    header = ["group", "models", "threads", "mean speed-up", "worst", "best"]
    rows = [summary_row(group) for group in results.groups.values() if group.has_mean]
    setup = f"Measured in one run on {results.processor},\nagainst {results.peers}."
    failures = "".join(
        f"\n\n**Supple fails on {name}**, so the table leaves it out: {error}"
        for name, error in results.failures.items()
    )
    return f"{table(header, rows)}\n\n{setup} Rounds: {results.rounds}.{failures}"


def is_loss(speedup: float) -> bool:
    """As printed, so that no row of losses reads 1.00 throughout."""
    return round(speedup, 2) < 1


def losses(results: Results) -> str:
    """Every row in which a peer is faster, on the whole or at one size."""

    def row(group: Group, name: str, each: Measurement) -> list[str]:
        sizes = " / ".join(f"{ratio:.2f}" for ratio in each.speedup_by_size)
        return [name, group.title, f"{each.speedup:.2f}", sizes]

    rows = [
        row(group, name, each)
        for group in results.groups.values()
        for name, each in reversed(group.ranked)
        if is_loss(min(each.speedup, *each.speedup_by_size))
    ]
    if not rows:
        return "In this run, no peer was faster than Supple on any model at any size."
    header = ["model", "group", "speed-up", "at the small / medium / large input"]
    return f"In this run, a peer was faster on these, at one size or more:\n\n{table(header, rows)}"


def sections(results: Results) -> dict[str, str]:
    tables = {key: measurements_table(group.rows) for key, group in results.groups.items()}
    return tables | {"summary": summary(results), "losses": losses(results)}


def filled(page: str, results: Results) -> str:
    """The page, with each of its places rewritten."""
    texts = sections(results)

    def fill(place: re.Match[str]) -> str:
        return f"{place[1]}\n{texts.get(place[2], 'None was measured.')}\n\n{place[3]}"

    return PLACE.sub(fill, page)
