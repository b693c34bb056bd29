"""The graph as HTML: a row for each step, in the order of running, with lanes for its values.

A value keeps a lane from the row that makes it to the last row that reads it, as a branch does in a
drawing of commits. So the drawing stays narrow and free of overlaps however long the model is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from supple._report.parts import Data, node_name
from supple._report.sections import operators
from supple._text import listed, printable

_MIDDLE = 14
"""How far below the top of its row a step's dot is."""
_LANE_WIDTH = 16
_WIDEST_DRAWING = 260
_COLORS = 6
_LABELS = {
    "repeat": "next trip",
    "sequence": "sequence operation",
    "cache": "write to a cache",
    "custom": "custom operator",
    "fail": "error",
}


@dataclass
class _Row:
    step: int
    lane: int
    passing: list[int]
    """The lanes that go on through the row."""
    joining: list[int]
    """The lanes that the step reads."""
    continues: bool


def render(report: Data) -> str:
    steps = report["graph"]
    rows = list(_assign_lanes(steps, _order(steps)))
    lanes = max((max([row.lane, *row.passing, *row.joining]) + 1 for row in rows), default=1)
    pitch = min(_LANE_WIDTH, _WIDEST_DRAWING / lanes)
    waits = {wait["step"]: wait for wait in report["waits"]}
    return "\n".join(
        f'<div class="row {_family(steps[row.step])}">{_drawing(row, lanes, pitch)}'
        f"{_label(steps[row.step], waits.get(row.step))}</div>"
        for row in rows
    )


def _order(steps: Sequence[Data]) -> list[int]:
    """An input stands just above its first reader, and an output just below what it is."""
    places: dict[int, tuple[int, int]] = {}
    for number, step in enumerate(steps):
        if step["kind"] != "input":
            is_early = step["kind"] == "output" and step["reads"]
            source = max(step["reads"]) if is_early else number
            is_early = is_early and steps[source]["kind"] != "input"
            places[number] = (source, 1) if is_early else (number, 0)
            for read in step["reads"]:
                places.setdefault(read, (places[number][0], -1))
    return sorted(range(len(steps)), key=lambda number: places.get(number, (0, -1)))


def _assign_lanes(steps: Sequence[Data], order: Sequence[int]) -> Iterator[_Row]:
    last_reader = {read: number for number in order for read in steps[number]["reads"]}
    lanes: dict[int, int] = {}
    for number in order:
        joining = [lanes[read] for read in steps[number]["reads"]]
        lanes = {step: lane for step, lane in lanes.items() if last_reader[step] != number}
        passing = sorted(lanes.values())
        lane = next(free for free in range(len(passing) + 1) if free not in passing)
        yield _Row(number, lane, passing, joining, number in last_reader)
        if number in last_reader:
            lanes[number] = lane


def _drawing(row: _Row, lanes: int, pitch: float) -> str:
    def x(lane: int) -> str:
        return f"{8 + lane * pitch:.0f}"

    def line(lane: int, top: int) -> str:
        return (
            f'<line class="c{lane % _COLORS}" x1="{x(lane)}" x2="{x(lane)}" y1="{top}" y2="100%"/>'
        )

    parts = [line(lane, 0) for lane in row.passing]
    for lane in row.joining:
        curve = f"M{x(lane)} 0Q{x(lane)} {_MIDDLE} {x(row.lane)} {_MIDDLE}"
        parts.append(f'<path class="c{lane % _COLORS}" d="{curve}"/>')
    if row.continues:
        parts.append(line(row.lane, _MIDDLE))
    parts.append(f'<circle cx="{x(row.lane)}" cy="{_MIDDLE}" r="4.5"/>')
    return f'<div class="lanes" style="width:{x(lanes)}px"><svg>{"".join(parts)}</svg></div>'


def _family(step: Data) -> str:
    if step["kind"] in ("input", "output"):
        return "port"
    if step["kind"] != "kernel":
        return "control"
    return (
        "heavy" if any(op.startswith(("matmul", "conv")) for op in step["operators"]) else "light"
    )


def _title(step: Data) -> str:
    kind: str = step["kind"]
    if kind == "kernel":
        return operators(step)
    if kind in ("input", "output", "copy"):
        return f"{kind} {step['name']}"
    if kind == "end":
        return f"end of the {step['name']}"
    return f"if {step['condition']}" if "condition" in step else _LABELS.get(kind, kind)


def _label(step: Data, wait: Data | None) -> str:
    def tag(name: str, style: str, text: str) -> str:
        return f'<{name} class="{style}">{escape(printable(text))}</{name}>'

    head = tag("b", "name", _title(step))
    if step.get("device", "cpu") != "cpu":
        head += tag("span", "badge gpu", step["device"].upper())
    nodes = [node_name(node) for node in step["nodes"] if node]
    results = [f"{each['name']}: {each['type']}" for each in step.get("results", ())]
    # A step's own type is that of its buffer, whose layout is the compiler's choice.
    head += tag("code", "type", listed(results, 2) if nodes else step["type"])
    if wait:
        head += tag("span", "badge wait", f"host waits for {listed(wait['dims'])}")
    below = ""
    if nodes:
        summary = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes: {nodes[0]} to {nodes[-1]}"
        lines = nodes if len(nodes) > 1 else []
        lines += [f"Its buffer, as the compiler lays it out: {step['type']}"] * bool(step["type"])
        inside = "".join(tag("div", "nodes", line) for line in lines)
        below = f"<details>{tag('summary', 'nodes', summary)}{inside}</details>"
    return f'<div class="step" style="margin-left:{18 * int(step["depth"])}px">{head}{below}</div>'
