"""The section that says how much memory a model takes."""

from collections.abc import Iterator

from supple._core import Error
from supple._report import sizes
from supple._report.formulas import Formulas
from supple._report.parts import LONGEST_BRIEF_FORMULA, Data, Section, sizes_in_words
from supple._text import byte_count

_SAMPLE_SIZES = (64, 256, 1024)


def memory_section(report: Data, full: bool) -> Section:
    memory = report["memory"]
    formula = memory["formula"]
    weights = f"Weights take {byte_count(memory['weights_bytes'])}."
    section = Section("Memory", [weights], ["intermediates", "sizes"], [], [1])
    is_short = Formulas(report).length(formula) <= LONGEST_BRIEF_FORMULA
    if not formula.isdecimal() and (full or is_short):
        section.notes.append(f"Intermediate tensors take about {formula} bytes.")
        section.formulas.append(formula)
    if not formula.isdecimal() or memory["peak_bytes"] is None:
        section.rows += [[size, f"at {at}"] for at, size in dict(_samples(report)).items() if at]
    if section.rows and not section.formulas:
        section.notes[0] += " Intermediate tensors take:"
    if any(dim["source"] == "upper_bound" for dim in report["dims"]) and section.rows:
        section.footnotes.append("Each count of what a node finds is taken at its upper bound.")
    if memory["uncounted"]:
        section.footnotes.append(f"These figures leave out {memory['uncounted']}.")
    section.footnotes.append(peak_in_words(memory))
    return section


def peak_in_words(memory: Data) -> str:
    if memory["peak_bytes"] is None:
        return f"The peak memory has no bound, because of {memory['unbounded']}."
    peak = f"Intermediate tensors take at most {byte_count(memory['peak_bytes'])} in any run."
    reserved = memory["reserve_bytes"]
    if reserved < max(memory["peak_bytes"], 1):  # A GPU's memory is not reserved.
        return peak
    return f"{peak} A VM with reserve=True sets aside {byte_count(reserved)} for them."


def _samples(report: Data) -> Iterator[tuple[str, str]]:
    dims = sizes.input_dims(report)
    are_batches = [sizes.is_batch(report, dim) and len(dims) > 1 for dim in dims]
    read = [dim["name"] for dim in report["dims"] if dim["source"] == "values"]
    for size in _SAMPLE_SIZES:
        wishes = {
            d["name"]: 1 if batch else size for d, batch in zip(dims, are_batches, strict=True)
        }
        chosen = sizes.choose_sizes(report, wishes)
        if chosen is None:
            continue
        assumed = f"{read[0]}={size}" if len(read) == 1 else f"{size} for each size from values"
        for more, words in (({}, ""), (dict.fromkeys(read, size), assumed)):
            try:
                taken = byte_count(sizes.memory_at(report, chosen | more))
            except Error:
                continue
            yield ", and ".join(filter(None, [sizes_in_words(chosen), words])), taken
            break
