"""Finds out why Supple's outputs differ from the reference's."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from supple._compile import compile
from supple._verify.batches import Batching
from supple._verify.choices import SLACK
from supple._verify.compare import compare, tolerance_for
from supple._verify.locate import Search
from supple._verify.replay import Replay, Replayed, Runner
from supple._verify.results import Culprit
from supple._verify.variants import Values, Variants, name_of
from supple._vm import VM

SEED = 0
"""Of every VM that is examined, so that all draw the same random numbers."""


@dataclass(frozen=True)
class Finding:
    """What remains of a difference, once the reference has taken over Supple's choices."""

    inputs: Values
    """Those that show it. Of a freed batch, one piece."""
    replayed: Replayed | None = None
    """None if the model leaves an engine no choice."""
    is_fault: bool = True

    @property
    def explanation(self) -> str:
        if self.is_fault or self.replayed is None:
            return ""
        found = dict.fromkeys(each.choice.value for each in self.replayed.partings)
        return " and ".join(found)


class Examiner:
    """Its temporary files last as long as `cleanup`. It loads nothing until it is asked."""

    def __init__(
        self,
        model: Path | bytes,
        reference: Path | bytes,
        options: Mapping[str, Any],
        batching: Batching | None,
        tolerance: float | None,
        progress: Callable[[str], None],
        cleanup: ExitStack,
    ) -> None:
        self._model = model
        self._reference = reference
        self._options = {**options, "dump": None}
        if batching:
            self._options |= dict.fromkeys(("dynamic", "dims", "bounds", "preferred"))
        self._batching = batching
        self._tolerance = tolerance
        self._progress = progress
        self._cleanup = cleanup
        self._replay: Replay | None = None

    def examine(self, inputs: Values, got: Values) -> Finding:
        """`got` has the outputs of the executable under test, from the first run of a VM."""
        self._progress("checking whether rounding or ties explain the difference")
        pieces = self._batching.pieces(inputs) if self._batching else [inputs]
        if self._replay is None:
            rounds = self._options.get("activations") != "float32"
            self._replay = Replay(*self._variants, pieces[0], self._load, self._tolerance, rounds)
        if not self._replay.has_choices:
            return Finding(pieces[0])
        runs = [self._replay.run(piece) for piece in pieces]
        findings = [Finding(*each) for each in zip(pieces, runs, strict=True)]
        if wrong := [each for each, run in zip(findings, runs, strict=True) if run.difference]:
            return wrong[0]
        want = runs[0].outputs
        if self._batching:
            want = self._batching.join([run.outputs for run in runs])
        want = as_compiled(want, self._options)
        parted = [position for position, run in enumerate(runs) if run.partings]
        if not parted or compare(got, want, self._tolerance).difference:
            return findings[0]
        return Finding(pieces[parted[0]], runs[parted[0]], is_fault=False)

    def culprit(self, finding: Finding) -> Culprit | None:
        replayed = finding.replayed
        if replayed and not finding.is_fault:
            first = replayed.partings[0]
            return Culprit(name_of(first.node), first.node.op_type, first.difference, "rounding")
        if replayed and (replayed.partings or replayed.wrong):
            return self._between_choices(finding.inputs, replayed)
        return self._search(*self._variants, finding.inputs, self._tolerance)

    def _between_choices(self, inputs: Values, replayed: Replayed) -> Culprit | None:
        """Searches the nodes before what is wrong. In the whole model, a harmless difference would
        come first."""
        assert self._replay is not None
        ours, theirs = self._variants
        wrong = replayed.wrong or ours.outputs
        known = {
            name: each for name, each in replayed.chosen.items() if isinstance(each, np.ndarray)
        }
        our_part, our_operands = ours.part(ours.nodes, wrong, known)
        their_part, their_operands = theirs.part(self._replay.exact_nodes(), wrong, known)
        tolerance = self._tolerance
        if replayed.wrong:
            tolerance = SLACK * tolerance_for(np.zeros((), np.float32), tolerance)
        found = None
        if our_operands.keys() == their_operands.keys():
            found = self._search(our_part, their_part, {**inputs, **our_operands}, tolerance)
        if found is None and replayed.wrong:
            node = next(node for node in ours.nodes if wrong[0] in node.output)
            return Culprit(name_of(node), node.op_type, replayed.difference, "fusion")
        return found

    def _search(
        self, ours: Variants, theirs: Variants, inputs: Values, tolerance: float | None
    ) -> Culprit | None:
        def run(model: Path | bytes, fed: Values) -> Values:
            return self._load(model)(fed)

        return Search(ours, theirs, inputs, run, tolerance, self._progress).find()

    def _load(self, model: Path | bytes) -> Runner:
        exe = compile(model, **self._options)
        return lambda inputs: VM(exe, seed=SEED).run(inputs)

    @cached_property
    def _variants(self) -> tuple[Variants, Variants]:
        ours = Variants(self._model, self._cleanup)
        is_same = self._reference is self._model
        return ours, ours if is_same else Variants(self._reference, self._cleanup)


def as_compiled(want: Values, options: Mapping[str, Any]) -> Values:
    """The reference's outputs, less the positions that Supple was told to leave out."""
    cut = options.get("last_position") or ()
    return {name: value[:, -1:] if name in cut else value for name, value in want.items()}
