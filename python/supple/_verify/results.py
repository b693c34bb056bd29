"""What `verify` returns."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from supple._report.page import tables_only
from supple._report.parts import Section
from supple._text import counted, listed, printable

Cause: TypeAlias = Literal["node", "fusion", "rounding"]

_CAUSES = {
    "node": "It differs on its own too, with the reference's operands.",
    "fusion": "It is right on its own, and wrong when compiled together with the nodes before it.",
    "rounding": "With the reference's operands it agrees, so it magnifies small differences in "
    "them, as a threshold or a near tie does. "
    "That this explains all of the difference could not be shown.",
}


@dataclass(frozen=True)
class Case:
    """One set of inputs."""

    label: str
    error: float
    """The largest difference of a float output, as a share of that output's largest magnitude."""
    difference: str
    """In words. Empty if the outputs agree."""
    nan_shares: dict[str, float] = field(default_factory=dict)
    """For each output in which the reference has NaN, the share that could not be compared."""
    explanation: str = ""
    """What accounts for all of the difference, such as "near ties". Empty if nothing does."""

    @property
    def is_fault(self) -> bool:
        return bool(self.difference and not self.explanation)


@dataclass(frozen=True)
class Culprit:
    """The first node that differs."""

    node: str
    """Its name, or that of its first output."""
    op_type: str
    difference: str
    cause: Cause
    """With "node", it differs on the reference's own operands. With "fusion", only together with
    the nodes before it. With "rounding", it magnifies small differences in its operands."""


@dataclass(frozen=True, repr=False)
class Verification:
    """The result of `verify`. It is true if no case differs, and no output was always NaN."""

    cases: list[Case]
    culprit: Culprit | None
    """For the first fault, or else the first case that differs. None also if Supple failed, since
    its error has the node."""
    notes: list[str]
    """What could not be tried, and why."""
    never_shown: list[str] = field(default_factory=list)
    """The outputs that were NaN in all cases, so that nothing is known about them."""

    @property
    def ok(self) -> bool:
        return not (self.never_shown or any(case.difference for case in self.cases))

    @property
    def faults(self) -> list[Case]:
        """The cases that differ by more than rounding, ties and random numbers explain."""
        return [case for case in self.cases if case.is_fault]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{label}: {result}" for label, result in self._rows()]
        return "\n".join(map(printable, [*lines, *self._conclusion()]))

    def _repr_html_(self) -> str:
        title = "Verification"
        return tables_only(
            [Section(title, self._conclusion(), ["inputs", "result"], [*self._rows()])]
        )

    def _rows(self) -> list[tuple[str, str]]:
        return [(case.label, _in_words(case)) for case in self.cases]

    def _conclusion(self) -> list[str]:
        wrong = len(self.faults)
        explained = sum(1 for case in self.cases if case.explanation)
        tried = counted(len(self.cases), "case")
        if wrong:
            verdict = f"Supple differs from ONNX Runtime in {wrong} of {tried}."
        elif self.never_shown:
            verdict = (
                f"This showed nothing about {_quoted(self.never_shown)}: both engines gave NaN in "
                "every case. Give inputs for which the model has results."
            )
        elif explained:
            verdict = (
                f"No fault was found. The engines part in {explained} of {tried}, only where "
                "either result is right. They agree once ONNX Runtime takes over Supple's choices."
            )
        else:
            blank = sum(1 for case in self.cases if 1 in case.nan_shares.values())
            agreeing = counted(len(self.cases) - blank, "case")
            verdict = f"Supple agrees with ONNX Runtime in {agreeing}."
            if blank:
                verdict += f" In {blank} more, an output was all NaN, and nothing differed."
        lines = [*self.notes, verdict]
        if first := self.culprit:
            lines.append(f"The first to differ is node '{first.node}' ({first.op_type}):")
            lines.append(f"  {first.difference}")
            lines += [f"  {_CAUSES[first.cause]}"] if wrong else []
        return lines


def _in_words(case: Case) -> str:
    if case.explanation:
        return f"differs only by {case.explanation}: {case.difference}"
    if case.difference:
        return case.difference
    if blank := [name for name, share in case.nan_shares.items() if share == 1]:
        return f"shows nothing about {_quoted(blank)}: both engines give NaN"
    words = f"agrees, to within {case.error:.1e}"
    if case.nan_shares:
        words += f", apart from the NaN that both give in {_quoted([*case.nan_shares])}"
    return words


def _quoted(names: list[str]) -> str:
    return listed([f"'{name}'" for name in names])
