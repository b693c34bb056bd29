"""The results as an SVG: a bar for each model, which starts at 1 on a logarithmic axis.

It is written as text, so that the same results give the same bytes on every machine.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from ..measurement import Measurement
from .pages import is_loss
from .results import Group, Results

WIDTH, LEFT, RIGHT, MARGIN = 800, 250, 770, 16
TOP, ROW = 124, 17

# With a background of its own, it is legible also where a page's theme is not the system's.
STYLE = """
text { font: 12px sans-serif; fill: #1f2328 }
.paper { fill: #fff } .grid { stroke: #d8dee4 } .one { stroke: #1f2328; stroke-width: 1.5 }
.win { fill: #6aa7e8 } .loss { fill: #d9480f } .size { fill: #1f2328 }
.bold { font-weight: bold } .title { font-size: 15px; font-weight: bold }
@media (prefers-color-scheme: dark) {
  text, .size { fill: #e6edf3 }
  .paper { fill: #0d1117 } .grid { stroke: #30363d } .one { stroke: #e6edf3 }
  .win { fill: #2f6fba } .loss { fill: #ff8745 }
}
"""


@dataclass(frozen=True)
class Axis:
    """From 2 to the power `low` to 2 to the power `high`."""

    low: int
    high: int

    @staticmethod
    def around(results: Results) -> "Axis":
        rows = [each for group in results.groups.values() for each in group.rows.values()]
        powers = [math.log2(x) for each in rows for x in (each.speedup, *each.speedup_by_size)]
        return Axis(math.floor(min(-1, *powers)), math.ceil(max(1, *powers)))

    def x(self, speedup: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(speedup) - self.low) / (self.high - self.low)


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(words)}</text>'


def vertical(x: float, top: float, bottom: float, style: str) -> str:
    return f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{top}" y2="{bottom}" class="{style}"/>'


def bar(axis: Axis, y: int, name: str, each: Measurement) -> Iterator[str]:
    left, right = sorted((axis.x(1), axis.x(each.speedup)))
    lost = is_loss(each.speedup)
    box = f'x="{left:.1f}" y="{y - 10}" width="{right - left:.1f}" height="12"'
    yield f'<rect {box} class="{"loss" if lost else "win"}"/>'
    for ratio in each.speedup_by_size:
        style = "loss" if is_loss(ratio) and not lost else "size"
        yield f'<circle cx="{axis.x(ratio):.1f}" cy="{y - 4}" r="2.2" class="{style}"/>'
    yield text(MARGIN + 10, y, name, style="loss bold" * lost)
    yield text(LEFT - 14, y, f"{each.speedup:.2f}", "end", "loss bold" * lost)


def heading(group: Group) -> str:
    threads = "1 thread" if group.threads == 1 else f"{group.threads} threads"
    return f"{group.title}, {threads}" + (f": mean {group.mean:.2f}" if group.has_mean else "")


def legend(results: Results, axis: Axis) -> Iterator[str]:
    yield text(MARGIN, 26, "Supple's speed-up over the fastest peer", style="title")
    yield text(MARGIN, 45, f"{results.processor}; {results.peers}")
    yield text(
        MARGIN, 62, "A bar is the geometric mean over three sizes of input. A dot is one size."
    )
    yield text(axis.x(1) - 8, TOP - 36, "← slower", "end", "loss bold")
    yield text(axis.x(1) + 8, TOP - 36, "faster →", style="bold")


def svg(results: Results) -> str:
    axis = Axis.around(results)
    marks, y = list(legend(results, axis)), TOP
    spans = []
    for group in results.groups.values():
        marks.append(text(MARGIN, y, heading(group), style="bold"))
        spans.append((y + 4, y + ROW * len(group.rows) + 5))
        for name, each in group.ranked:
            y += ROW
            marks += bar(axis, y, name, each)
        y += ROW + 8
    grid = []
    for tick in (2.0**power for power in range(axis.low, axis.high + 1)):
        grid += [vertical(axis.x(tick), *span, "grid") for span in spans]
        grid += [text(axis.x(tick), at, f"{tick:g}×", "middle") for at in (TOP - 16, y - 4)]
    marks += [vertical(axis.x(1), *span, "one") for span in spans]
    size = f'width="{WIDTH}" height="{y + 10}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {y + 10}">',
        f"<style>{STYLE}</style>",
        f'<rect {size} class="paper"/>',
        *grid,
        *marks,
        "</svg>\n",
    ]
    return "\n".join(lines)
