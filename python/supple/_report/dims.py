"""The section that says where each dynamic size comes from."""

from collections.abc import Sequence

from supple._report.formulas import Formulas
from supple._report.parts import LONGEST_BRIEF_FORMULA, Data, Section, node_name, node_names
from supple._report.sizes import input_dims, learned_dims
from supple._text import counted, listed

_MOST_BRIEF_DIMS = 7
_SOURCES = {
    "loop": "depends on the trips of",
    "branch": "depends on the branch that is taken at",
    "sequence": "depends on the tensors of a sequence, at",
    "custom": "is decided by the custom operator",
    "shape": "is the size of a value that only the run knows, at",
}


def foremost_dims(report: Data) -> list[Data]:
    """The learned dims that outputs have, those that explain them, and the first from values."""
    formulas = Formulas(report)
    learned = {dim["name"]: dim for dim in report["dims"] if dim["source"] != "input_shape"}

    def dims_of(texts: Sequence[str]) -> list[str]:
        names = (name for text in texts for name in sorted(formulas.dims_in(text)))
        return [name for name in dict.fromkeys(names) if name in learned]

    names = dims_of([port["type"] for port in report["outputs"]])
    most = max(len(names), _MOST_BRIEF_DIMS)
    names += dims_of([formula for name in names for formula in _formulas_of(learned[name])])
    names += [dim["name"] for dim in learned_dims(report) if dim["source"] == "values"]
    counts = [dim["name"] for dim in learned_dims(report) if dim["source"] == "upper_bound"]
    if len({*names, *counts}) <= most:
        names += counts
    return [learned[name] for name in list(dict.fromkeys(names))[:most]]


def dims_section(report: Data, learned: Sequence[Data], full: bool) -> Section:
    section = Section("Dynamic dims", [], ["dim", "what it is"], [], [0])
    given = input_dims(report)
    if full:
        section.rows += [[dim["name"], _axes(dim)] for dim in given]
    formulas = Formulas(report)
    for dim in learned:
        shown = _formulas_of(dim)
        if not full and formulas.length(" ".join(shown)) > LONGEST_BRIEF_FORMULA:
            shown = []
        section.rows.append([dim["name"], _meaning(dim, shown, full)])
        section.formulas += shown

    names = {dim["name"] for dim in learned}
    if others := [dim["node"] for dim in learned_dims(report) if dim["name"] not in names]:
        section.footnotes.append(
            f"A run learns {counted(len(others), 'more size')}, at {node_names(others)}."
        )
    elif any("?" in port["type"] or "..." in port["type"] for port in report["outputs"]):
        section.footnotes.append("Only a run knows a size shown as ?, or a rank shown as [...].")
    elif not given and not learned:
        section.notes.append("None: every shape is fixed.")
    elif not learned:
        section.notes.append("The shapes of the outputs follow from those of the inputs.")
    if loose := [dim["name"] for dim in given if not dim["must_be_equal"]]:
        section.footnotes.append(
            f"Axes named {listed(loose, 4)} may differ between inputs where they broadcast."
        )
    return section


def _axes(dim: Data) -> str:
    return listed([f"axis {axis['axis']} of '{axis['input']}'" for axis in dim["axes"]])


def _formulas_of(dim: Data) -> list[str]:
    return [dim["bound"]] if "bound" in dim else list(dim.get("choices", ()))


def _meaning(dim: Data, formulas: Sequence[str], full: bool) -> str:
    node = node_name(dim["node"]) or "the model"
    if dim["source"] == "upper_bound":
        return f"how many {node} finds" + "".join(f", at most {bound}" for bound in formulas)
    if formulas:
        return f"{' or '.join(formulas)}, by the branch that {node} takes"
    place = dim.get("place")
    axis = f"axis {place['axis']} of '{place['value']}'" if place else ""
    if dim["source"] != "values":
        return f"{f'{axis}, which' if axis else 'a size that'} {_SOURCES[dim['source']]} {node}"
    inputs = listed([f"'{name}'" for name in dim["inputs"]], 3 if full else 2)
    source = f"the values of input {inputs}" if inputs else "values that the model computes"
    if between := [origin for origin in dim["through"] if origin != dim["node"]]:
        source += f", through {node_names(between, 6 if full else 1)}" * bool(inputs or full)
    if place:
        return f"axis {place['axis']} of the result of {node}, set by {source}"
    return f"a number that {node} takes from {source}"
