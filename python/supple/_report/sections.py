"""A report in words and tables, for the terminal and the page alike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from supple._core import Error
from supple._report import sizes
from supple._report.formulas import Formulas
from supple._text import byte_count, counted, listed

Data: TypeAlias = Mapping[str, Any]

_MOST_ALIKE_PORTS = 4
_MOST_INNER_CHECKS = 4
_MOST_KINDS_OF_KERNELS = 16
_SAMPLE_SIZES = (64, 256, 1024)
_SOURCES = {
    "loop": "a loop, where it may change from trip to trip",
    "branch": "the branch that is taken",
    "sequence": "the tensors of a sequence",
    "custom": "what a custom operator returns",
    "shape": "the shape of a value that only the run knows",
}


@dataclass
class Section:
    title: str
    notes: list[str] = field(default_factory=list)
    header: Sequence[str] = ()
    rows: list[Sequence[str]] = field(default_factory=list)
    code: Sequence[int] = ()
    """The columns that hold names and formulas."""
    footnotes: list[str] = field(default_factory=list)


def sections(report: Data) -> Iterator[Section]:
    if report["unsupported"]:
        yield _unsupported(report)
    yield _ports("Inputs", report["inputs"])
    yield _ports("Outputs", report["outputs"])
    if report["memory"] is None:
        note = "This executable was saved without a report. Compile the model again to see more."
        yield Section("Dynamic dims and constraints", [note])
        yield _fusion(report)
        return
    constraints = _shown_constraints(report)
    yield _dims(report)
    yield _constraints(report, constraints)
    yield from _abbreviations(report, constraints)
    yield _waits(report)
    yield from _saved_work(report)
    yield from _batching(report)
    yield _fusion(report)
    yield _memory(report)
    if len(report["levels"]) > 1:
        yield _levels(report)
    if report["preferred"]:
        rows: list[Sequence[str]] = [[_sizes(each)] for each in report["preferred"]]
        note = "These have code of their own. All else here describes the code for other sizes."
        yield Section("Preferred sizes", [note], ["sizes"], rows, [0])


def node_name(origin: str) -> str:
    return origin.removeprefix("node ")


def operators(step: Data) -> str:
    """What a kernel computes. Reshapes cost nothing in it."""
    names = [name.removesuffix("_packed") for name in step["operators"] if name != "reshape"]
    return " ".join(names) or "copy"


def peak_in_words(memory: Data) -> str:
    if memory["peak_bytes"] is None:
        return f"The peak memory has no bound, because of {memory['unbounded']}."
    peak = f"Intermediate tensors take at most {byte_count(memory['peak_bytes'])} in any run."
    reserved = memory["reserve_bytes"]
    if reserved < max(memory["peak_bytes"], 1):  # A GPU's memory is not reserved.
        return peak
    return f"{peak} A VM with reserve=True sets aside {byte_count(reserved)} for them."


def batching_in_words(batching: Data) -> str:
    if batching["obstacle"]:
        return f"Each request runs alone: {batching['obstacle']}."
    if batching["padding"]:
        return "Requests may run as one, also if their sequences differ in length."
    reason = f": {batching['padding_obstacle']}" if batching["padding_obstacle"] else ""
    return f"Requests may run as one, if they differ only in their number of rows{reason}."


def _nodes(origins: Sequence[str], most: int = 2) -> str:
    return listed([node_name(origin) for origin in origins], most)


def _sizes(given: Mapping[str, int]) -> str:
    return listed([f"{name}={size}" for name, size in given.items()], 6)


def _unsupported(report: Data) -> Section:
    note = (
        f"The model does not compile. The rest of this report leaves out "
        f"{counted(report['skipped_nodes'], 'node')}: these, and all that depend on them. "
        "Its outputs include the values that those would read."
    )
    rows: list[Sequence[str]] = [
        [entry["what"], _nodes(entry["nodes"], 3)] for entry in report["unsupported"]
    ]
    return Section("Not supported", [note], ["what", "nodes"], rows, [1])


def _ports(title: str, ports: Sequence[Data]) -> Section:
    names_by_type = defaultdict(list)
    for port in ports:
        names_by_type[port["type"]].append(port["name"])
    rows: list[Sequence[str]] = []
    for port in ports:
        alike = names_by_type[port["type"]]
        if len(alike) <= _MOST_ALIKE_PORTS:
            rows.append([port["name"], port["type"]])
        elif alike[0] == port["name"]:
            rows.append([listed(alike, 2), port["type"]])
    return Section(title, [] if rows else ["None."], ["name", "type"], rows, [0, 1])


def _shown_dims(report: Data) -> list[Data]:
    """Without those that only decide a branch."""
    return [dim for dim in report["dims"] if dim["source"] == "input_shape" or dim["steps"]]


def _dims(report: Data) -> Section:
    dims = _shown_dims(report)
    rows: list[Sequence[str]] = []
    for dim in dims:
        alike = [each for each in dims if each["source"] == dim["source"]]
        if dim["source"] not in _SOURCES or len(alike) <= _MOST_ALIKE_PORTS:
            rows.append([dim["name"], _source(report, dim)])
        elif dim is alike[0]:
            nodes = _nodes(list(dict.fromkeys(each["node"] for each in alike)))
            names = listed([each["name"] for each in alike], 1)
            rows.append([names, f"{_SOURCES[dim['source']]}, at {nodes}"])
    notes = [] if rows else ["None: every shape is fixed."]
    section = Section("Dynamic dims", notes, ["dim", "comes from"], rows, [0])
    if loose := [dim["name"] for dim in dims if not dim.get("must_be_equal", True)]:
        section.footnotes.append(
            f"Axes that the model names alike are shown as one dim. Those of {listed(loose, 4)} "
            "may also differ, as far as broadcasting allows."
        )
    return section


def _source(report: Data, dim: Data) -> str:
    if dim["source"] == "input_shape":
        axes = [f"'{axis['input']}' (axis {axis['axis']})" for axis in dim["axes"]]
        return f"the shape of input {listed(axes)}"
    inputs = listed([f"'{name}'" for name in dim["inputs"]])
    node = node_name(dim["node"])
    if dim["source"] == "upper_bound":
        return f"how much {node} finds in the data; its upper bound is {dim['bound']}"
    if dim["source"] != "values":
        return f"{_SOURCES[dim['source']]}, at {node}"
    text = f"the values of input {inputs}" if inputs else "values that the model computes"
    if between := [origin for origin in dim["through"] if origin != dim["node"]]:
        text += f", through {_nodes(between, 6)}"
    first = report["graph"][dim["steps"][0]]
    text += f", read by {node}."
    if first["nodes"]:
        text += f" It first shapes the result of {node_name(first['nodes'][-1])}: {first['type']}"
    return text


def _shown_constraints(report: Data) -> list[Data]:
    """All that are on the inputs' shapes, and the shortest of those on sizes from their values."""
    formulas = Formulas(report)
    inputs = {dim["name"] for dim in sizes.input_dims(report)}
    major = [each for each in report["constraints"] if not each["is_minor"]]
    outer = [each for each in major if formulas.dims_in(each["condition"]) <= inputs]
    from_inputs = inputs | {dim["name"] for dim in report["dims"] if dim.get("inputs")}
    inner = [
        each
        for each in major
        if each not in outer and formulas.dims_in(each["condition"]) <= from_inputs
    ]
    return outer + sorted(inner, key=lambda each: len(each["words"]))[:_MOST_INNER_CHECKS]


def _constraints(report: Data, constraints: Sequence[Data]) -> Section:
    rows: list[Sequence[str]] = [
        [f"{dim['name']} must be {dim['rule']}", _nodes(dim["rule_nodes"], 1) or "its bounds"]
        for dim in _shown_dims(report)
        if dim["rule"] and (dim["rule_nodes"] or dim["source"] == "input_shape")
    ]
    for each in constraints:
        where = f", if the run enters {node_name(each['within'])}" if each["within"] else ""
        rows.append([each["words"] + where, _nodes(each["nodes"], 1)])
    for port in report["inputs"]:
        limits = [size for size in port["indexes"] if isinstance(size, int)]
        if limits and port["type"].startswith(("int", "uint")):
            rule = f"the values of '{port['name']}' lead to positions in an axis of {min(limits)}"
            rows.append([rule, "checked as they are used"])
    notes = [] if rows or report["constraints"] else ["None: any sizes will do."]
    section = Section("Constraints", notes, ["rule", "because of"], rows)
    if hidden := len(report["constraints"]) - len(constraints):
        section.footnotes.append(
            f"The JSON form lists {hidden} more, on empty tensors or on sizes that the run learns."
        )
    return section


def _abbreviations(report: Data, constraints: Sequence[Data]) -> Iterator[Section]:
    shown = [size for port in report["outputs"] for size in port["shape"] or () if size]
    shown += [dim["bound"] for dim in _shown_dims(report) if "bound" in dim]
    shown += [each["condition"] for each in constraints] + [report["memory"]["formula"]]
    formulas = Formulas(report)
    used = {name for formula in shown for name in formulas.names_in(formula)}
    rows: list[Sequence[str]] = [row for row in report["abbreviations"].items() if row[0] in used]
    if rows:
        yield Section("Abbreviations", [], ["name", "stands for"], rows, [0, 1])


def _waits(report: Data) -> Section:
    sizing = {dim["name"] for dim in _shown_dims(report)}
    rows: list[Sequence[str]] = []
    for wait in report["waits"]:
        learned = [name for name in wait["dims"] if name in sizing]
        purpose = f"to learn {listed(learned)}" if learned else "to decide how to go on"
        row = [node_name(wait["node"]), purpose + (", in each trip" * wait["in_loop"])]
        rows += [row] * (row not in rows)
    notes = [] if rows else ["Nowhere: no size and no branch depends on computed data."]
    return Section("Where the host waits for data", notes, ["at", "why"], rows, [0])


def _saved_work(report: Data) -> Iterator[Section]:
    if padding := report.get("padding"):
        skipped = "Skipped: the tokens that the attention's mask hides are not computed."
        note = skipped if padding["skipped"] else f"Not skipped: {padding['obstacle']}."
        yield Section("Padding", [note])
    if caches := report.get("caches"):
        pairs = listed([f"{each['input']} to {each['output']}" for each in caches], 2)
        note = f"Written in place, if held as state or given one buffer: {pairs}."
        yield Section("Key/value caches", [note])


def _batching(report: Data) -> Iterator[Section]:
    if batching := report.get("batching"):
        yield Section("Batching in a server", [batching_in_words(batching)])


def _levels(report: Data) -> Section:
    note = "A VM takes the first that its processor has. All share one copy of the weights."
    rows: list[Sequence[str]] = [
        [level, "runs here, and is described above" if level == report["level"] else ""]
        for level in report["levels"]
    ]
    return Section("Levels of processor", [note], ["kernels for", ""], rows, [0])


def _fusion(report: Data) -> Section:
    calls = [step for step in report["graph"] if step["kind"] == "kernel"]
    groups = defaultdict(list)
    for step in calls:
        groups[operators(step), step["device"]].append(step)
    has_gpu = any(device != "cpu" for _, device in groups)
    # What runs on the host of a GPU comes first, and then what has taken in the most nodes.
    ranked = sorted(
        groups.items(),
        key=lambda group: (group[0][1], -sum(len(step["nodes"]) for step in group[1])),
    )
    rows: list[Sequence[str]] = [
        [str(len(steps)), *[device] * has_gpu, name, _nodes(steps[0]["nodes"][::-1], 1)]
        for (name, device), steps in ranked[:_MOST_KINDS_OF_KERNELS]
    ]
    nodes = {node for step in calls for node in step["nodes"]}
    note = (
        f"{counted(len(calls), 'kernel call')} for {counted(len(nodes), 'node')}, with "
        f"{counted(len({step['name'] for step in calls}), 'distinct kernel')}."
    )
    if report["memory"] is not None:
        note += " Other nodes were folded, or are views."
    header = ["calls", *["device"] * has_gpu, "operators", "such as"]
    section = Section("What was fused", [note], header, rows, [len(header) - 2, len(header) - 1])
    if others := sum(len(steps) for _, steps in ranked[_MOST_KINDS_OF_KERNELS:]):
        section.footnotes.append(f"The graph, in HTML or JSON, has {counted(others, 'more call')}.")
    return section


def _memory(report: Data) -> Section:
    memory = report["memory"]
    notes = [f"Weights take {byte_count(memory['weights_bytes'])}."]
    if not memory["formula"].isdecimal():
        notes.append(f"Intermediate tensors take about {memory['formula']} bytes.")
    if memory["uncounted"]:
        notes.append(f"These figures leave out {memory['uncounted']}.")
    is_settled = memory["formula"].isdecimal() and memory["peak_bytes"] is not None
    samples = {} if is_settled else dict(_memory_samples(report))
    rows: list[Sequence[str]] = [[size, f"at {at}"] for at, size in samples.items() if at]
    return Section("Memory", notes, ["intermediates", "sizes"], rows, [1], [peak_in_words(memory)])


def _memory_samples(report: Data) -> Iterator[tuple[str, str]]:
    dims = sizes.input_dims(report)
    are_batches = [sizes.is_batch(report, dim) and len(dims) > 1 for dim in dims]
    learned = [dim["name"] for dim in _shown_dims(report) if dim["source"] == "values"]
    for size in _SAMPLE_SIZES:
        wishes = {
            d["name"]: 1 if batch else size for d, batch in zip(dims, are_batches, strict=True)
        }
        chosen = sizes.choose_sizes(report, wishes)
        if chosen is None:
            continue
        for sample in (chosen, chosen | dict.fromkeys(learned, size)):
            try:
                yield _sizes(sample), byte_count(sizes.memory_at(report, sample))
                break
            except Error:
                continue
