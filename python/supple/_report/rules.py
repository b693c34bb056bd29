"""The section that says which sizes a model takes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from supple._report import sizes
from supple._report.alike import grouped, unnumbered
from supple._report.formulas import Formulas
from supple._report.parts import Data, Section, node_name, node_names
from supple._text import counted, listed

_MOST_RUNS = 5


def constraints_section(report: Data, learned: Sequence[Data], full: bool) -> Section:
    """A brief one has the rules for the inputs, and sums up those for the dims `learned`."""
    section = Section("Constraints", [], ["rule", "because of"])
    given = sizes.input_dims(report)
    alone = _by_only_dim(report)
    listed_out: list[Data] = []
    section.rows += _rules([*given, *learned], full)
    for dim in given:
        checks = alone.get(dim["name"], [])
        if examples := _examples(report, dim, checks):
            nodes = [node for each in checks for node in each["nodes"]]
            section.rows.append([f"{dim['name']} may be {examples}", node_names(nodes, 1)])
            listed_out += checks

    major = [each for each in report["constraints"] if not each["is_minor"]]
    outer, inner = _by_source(report, [each for each in major if each not in listed_out], learned)
    shown = major if full else outer
    for each in shown:
        where = f", if the run enters {node_name(each['within'])}" if each["within"] else ""
        section.rows.append([each["words"] + where, node_names(each["nodes"], 1)])
        section.formulas.append(each["condition"])
    if inner and not full:
        section.rows.append(_summary(report, inner))
    for port in report["inputs"]:
        limits = [size for size in port["indexes"] if isinstance(size, int)]
        if limits and port["type"].startswith(("int", "uint")):
            rule = f"the values of '{port['name']}' lead to positions in an axis of {min(limits)}"
            section.rows.append([rule, "checked as they are used"])

    names = {dim["name"] for dim in learned}
    unlisted = [dim for dim in report["dims"][len(given) :] if dim["name"] not in names]
    hidden = len(report["constraints"]) - len({id(each) for each in [*shown, *listed_out, *inner]})
    hidden += sum(bool(dim["rule"] and dim["rule_nodes"]) for dim in unlisted)
    if hidden:
        section.footnotes.append(
            f"{counted(hidden, 'check')} on empty or huge tensors, or on sizes that a run learns, "
            f"{'is' if hidden == 1 else 'are'} not shown."
        )
    if not section.rows:
        section.notes.append(
            "None on the sizes of the inputs alone." if hidden else "None: any sizes will do."
        )
    return section


def _rules(dims: Sequence[Data], full: bool) -> Iterator[list[str]]:
    def key(dim: Data) -> tuple[str, str]:
        return dim["name"] if full else unnumbered(dim["name"], {}), dim["rule"]

    ruled = [dim for dim in dims if dim["rule"] and (dim["rule_nodes"] or "axes" in dim)]
    for group in grouped(ruled, key):
        names = listed([dim["name"] for dim in group], 1)
        cause = node_names([node for dim in group for node in dim["rule_nodes"]], 1)
        yield [f"{names} must be {group[0]['rule']}", cause or "its bounds"]


def _by_only_dim(report: Data) -> dict[str, list[Data]]:
    """The checks that every run makes on one dim of the inputs, where no rule sums them up."""
    formulas = Formulas(report)
    given = {dim["name"] for dim in sizes.input_dims(report)}
    found = defaultdict(list)
    for each in report["constraints"]:
        names = formulas.dims_in(each["condition"])
        if len(names) == 1 and names <= given and not each["within"]:
            found[names.pop()].append(each)
    return found


def _examples(report: Data, dim: Data, checks: Sequence[Data]) -> str:
    """The first sizes that pass, as "1 to 4, 29 to 32, ..."."""
    if all(each["is_minor"] for each in checks):
        return ""
    runs = sizes.passing_runs(report, dim, [each["condition"] for each in checks])
    texts = [f"{a}" if a == b else f"{a} to {b}" for a, b in islice(runs, _MOST_RUNS)]
    return ", ".join([*texts, "..."]) if len(texts) == _MOST_RUNS else ""


def _by_source(
    report: Data, checks: Sequence[Data], learned: Sequence[Data]
) -> tuple[list[Data], list[Data]]:
    """Those on the inputs' shapes, and those that also use `learned` sizes from their values."""
    formulas = Formulas(report)
    given = {dim["name"] for dim in sizes.input_dims(report)}
    known = given | {dim["name"] for dim in learned if dim["inputs"]}
    outer, inner = [], []
    for each in checks:
        names = formulas.dims_in(each["condition"])
        if names <= given:
            outer.append(each)
        elif names <= known:
            inner.append(each)
    return outer, inner


def _summary(report: Data, checks: Sequence[Data]) -> list[str]:
    nodes = node_names([node for each in checks for node in each["nodes"]], 1)
    formulas = Formulas(report)
    names = formulas.dims_in(" ".join(each["condition"] for each in checks))
    first = checks[0]
    if len(checks) == 1 and not first["within"] and formulas.names_in(first["condition"]) == names:
        return [first["words"], nodes]
    return [f"{listed(sorted(names))} must pass {counted(len(checks), 'check')}", nodes]
