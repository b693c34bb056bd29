"""A report in words and tables, for the terminal and the page alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from supple._report.alike import grouped, unnumbered
from supple._report.dims import dims_section, foremost_dims
from supple._report.formulas import Formulas
from supple._report.memory import memory_section
from supple._report.parts import Data, Section, node_name, node_names, sizes_in_words
from supple._report.rules import constraints_section
from supple._report.sizes import learned_dims
from supple._text import counted, listed

_MOST_KINDS_OF_KERNELS = 16


def sections(report: Data, full: bool) -> Iterator[Section]:
    """Those that a user needs first, and with `full` all their rows and the compiler's details."""
    if report["unsupported"]:
        yield _unsupported(report)
    yield _ports(report, "inputs", full)
    outputs = _ports(report, "outputs", full)
    yield outputs
    if report["memory"] is None:
        note = "This executable was saved without a report. Compile the model again to see more."
        yield Section("Dynamic dims and constraints", [note, _kernel_count(report)])
        yield from _fusion(report, full=True)
        return
    learned = learned_dims(report) if full else foremost_dims(report)
    main = [
        dims_section(report, learned, full),
        constraints_section(report, learned, full),
        memory_section(report, full),
    ]
    yield from main
    yield from _abbreviations(report, [outputs, *main], _whole_sizes(report, outputs))
    yield _running(report)
    if full and report["waits"]:
        yield _waits(report)
    yield from _fusion(report, full)
    if len(report["levels"]) > 1:
        yield _levels(report)
    if report["preferred"]:
        rows: list[Sequence[str]] = [[sizes_in_words(each)] for each in report["preferred"]]
        note = "These have code of their own. All else here describes the code for other sizes."
        yield Section("Preferred sizes", [note], ["sizes"], rows, [0])


def operators(step: Data) -> str:
    """What a kernel computes. Reshapes cost nothing in it."""
    names = [name.removesuffix("_packed") for name in step["operators"] if name != "reshape"]
    return " ".join(names) or "copy"


def batching_in_words(batching: Data) -> str:
    if batching["obstacle"]:
        return f"Each request runs alone: {batching['obstacle']}."
    if batching["padding"]:
        return "Requests may run as one, also if their sequences differ in length."
    reason = f": {batching['padding_obstacle']}" if batching["padding_obstacle"] else ""
    return f"Requests may run as one, if they differ only in their number of rows{reason}."


def _unsupported(report: Data) -> Section:
    note = (
        f"The model does not compile. The rest of this report leaves out "
        f"{counted(report['skipped_nodes'], 'node')}: these, and all that depend on them. "
        "Its outputs include the values that those would read."
    )
    rows: list[Sequence[str]] = [
        [entry["what"], node_names(entry["nodes"], 3)] for entry in report["unsupported"]
    ]
    return Section("Not supported", [note], ["what", "nodes"], rows, [1])


def _ports(report: Data, side: str, full: bool) -> Section:
    """A brief report has one row also for many whose dims differ only in their numbers."""
    abbreviations = report["abbreviations"]
    section = Section(side.title(), [] if report[side] else ["None."], ["name", "type"], [], [0, 1])

    def key(port: Data) -> str:
        return str(port["type"]) if full else unnumbered(port["type"], abbreviations)

    for group in grouped(report[side], key):
        first = group[0]
        section.formulas.append(first["type"])
        if all(port["type"] == first["type"] for port in group):
            section.rows.append([listed([port["name"] for port in group], 2), first["type"]])
        else:
            section.rows.append([first["name"], first["type"]])
            section.rows.append([f"and {len(group) - 1} more", "likewise, with dims of their own"])
    section.footnotes += [
        f"where {name} = {abbreviations[name]}" for name in _whole_sizes(report, section)
    ]
    return section


def _whole_sizes(report: Data, ports: Section) -> list[str]:
    """The abbreviations that are each a whole size in `ports`."""
    if not report["abbreviations"]:  # Without a report, a type has any text that the model gave.
        return []
    formulas = Formulas(report)
    sizes = dict.fromkeys(size for each in ports.formulas for size in formulas.shape_in(each))
    return [size for size in sizes if size in report["abbreviations"]]


def _abbreviations(
    report: Data, parts: Sequence[Section], explained: Sequence[str]
) -> Iterator[Section]:
    shown = " ".join(formula for part in parts for formula in part.formulas)
    used = Formulas(report).names_in(shown) - set(explained)
    rows: list[Sequence[str]] = [row for row in report["abbreviations"].items() if row[0] in used]
    if rows:
        yield Section("Abbreviations", [], ["name", "stands for"], rows, [0, 1])


def _running(report: Data) -> Section:
    waits = "None: no size and no branch waits for computed data."
    if nodes := [wait["node"] for wait in report["waits"]]:
        waits = f"The host waits for computed data at {node_names(nodes, 1)}."
    rows: list[Sequence[str]] = [["kernels", _kernel_count(report)], ["waits", waits]]
    if padding := report.get("padding"):
        skipped = "Skipped: the tokens that the attention's mask hides are not computed."
        note = skipped if padding["skipped"] else f"Not skipped: {padding['obstacle']}."
        rows.append(["padding", note])
    if caches := report.get("caches"):
        pairs = listed([f"{each['input']} to {each['output']}" for each in caches], 2)
        rows.append(["caches", f"Written in place, if held as state or given one buffer: {pairs}."])
    if batching := report.get("batching"):
        rows.append(["batching", batching_in_words(batching)])
    return Section("How it runs", [], ["", ""], rows)


def _waits(report: Data) -> Section:
    sizing = {dim["name"] for dim in learned_dims(report)}
    learned_at: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for wait in report["waits"]:
        learned_at[wait["node"], wait["in_loop"]] += [n for n in wait["dims"] if n in sizing]
    rows: list[Sequence[str]] = []
    for (node, in_loop), learned in learned_at.items():
        purpose = f"to learn {listed(learned)}" if learned else "to check or to decide how to go on"
        rows.append([node_name(node), purpose + ", in each trip" * in_loop])
    return Section("Where the host waits for data", [], ["at", "why"], rows, [0])


def _levels(report: Data) -> Section:
    note = "A VM takes the first that its processor has. All share one copy of the weights."
    rows: list[Sequence[str]] = [
        [level, "runs here, and is described above" if level == report["level"] else ""]
        for level in report["levels"]
    ]
    return Section("Levels of processor", [note], ["kernels for", ""], rows, [0])


def _kernel_count(report: Data) -> str:
    calls = [step for step in report["graph"] if step["kind"] == "kernel"]
    nodes = {node for step in calls for node in step["nodes"]}
    return (
        f"{counted(len(calls), 'kernel call')} for {counted(len(nodes), 'node')}, with "
        f"{counted(len({step['name'] for step in calls}), 'distinct kernel')}."
    )


def _fusion(report: Data, full: bool) -> Iterator[Section]:
    """A brief report has only what a model for a GPU runs on the host."""
    calls = [step for step in report["graph"] if step["kind"] == "kernel"]
    has_gpu = any(step["device"] != "cpu" for step in calls)
    if not full:
        calls = [step for step in calls if has_gpu and step["device"] == "cpu"]
    if not calls:
        return
    groups = defaultdict(list)
    for step in calls:
        groups[operators(step), step["device"]].append(step)
    # What runs on the host of a GPU comes first, and then what has taken in the most nodes.
    ranked = sorted(
        groups.items(),
        key=lambda group: (group[0][1], -sum(len(step["nodes"]) for step in group[1])),
    )
    rows: list[Sequence[str]] = [
        [str(len(steps)), *[device] * has_gpu, name, node_names(steps[0]["nodes"][::-1], 1)]
        for (name, device), steps in ranked[:_MOST_KINDS_OF_KERNELS]
    ]
    header = ["calls", *["device"] * has_gpu, "operators", "such as"]
    title = "What was fused" if full else "What runs on the host"
    section = Section(title, [], header, rows, [len(header) - 2, len(header) - 1])
    if others := sum(len(steps) for _, steps in ranked[_MOST_KINDS_OF_KERNELS:]):
        section.footnotes.append(f"The graph, in HTML or JSON, has {counted(others, 'more call')}.")
    yield section
