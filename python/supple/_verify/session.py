"""One verification, from compiling to the search for the node at fault."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, islice, product
from typing import Any

import numpy as np

from supple._compile import compile
from supple._core import Error
from supple._flat import flatten
from supple._inspect import inspect
from supple._made_up.labels import label_of
from supple._made_up.trial_sizes import related_sizes, sizes_to_try
from supple._made_up.uses import find_uses
from supple._made_up.values import candidates, with_other_floats
from supple._report.sizes import input_dims
from supple._verify.batches import find_batching
from supple._verify.compare import compare
from supple._verify.coverage import Coverage, nan_shares
from supple._verify.examiner import SEED, Examiner, Finding, as_compiled
from supple._verify.reference import Reference, Refused, as_it_takes
from supple._verify.results import Case, Culprit, Verification
from supple._verify.sources import onnx_source
from supple._verify.variants import Values
from supple._vm import VM

_MOST_ATTEMPTS = 40
"""At inputs that the reference takes, for each case."""
_MOST_RETRIES = 16
"""With other floats, and again with other integers, for each case whose outputs have NaN."""
_DRAWS = 16
"""For a model of tables or text that has only one size, as with a map."""

Trial = tuple[str, Values, Values]
"""A label, inputs, and the reference's outputs."""


class Session:
    def __init__(
        self,
        model: object,
        reference: object,
        options: Mapping[str, Any],
        tolerance: float | None,
        progress: Callable[[str], None],
    ) -> None:
        self._model = onnx_source("model", model)
        self._their_model = (
            self._model if reference is None else onnx_source("reference", reference)
        )
        self._options = options
        self._tolerance = tolerance
        self._progress = progress
        self._notes: list[str] = []
        progress("compiling")
        self._exe = compile(self._model, **options)
        progress("loading the model into ONNX Runtime")
        self._reference = Reference(self._their_model)
        self._report = inspect(self._exe).to_dict()
        self._batching = find_batching(self._report, self._reference.fixed_sizes())

    def verify(self, input_sets: Mapping[str, Values] | None, seed: int) -> Verification:
        with ExitStack() as cleanup:
            examiner = Examiner(
                self._model,
                self._their_model,
                self._options,
                self._batching,
                self._tolerance,
                self._progress,
                cleanup,
            )
            return self._verify(input_sets, seed, examiner)

    def _verify(
        self, input_sets: Mapping[str, Values] | None, seed: int, examiner: Examiner
    ) -> Verification:
        cases = []
        coverage = Coverage()
        findings: list[Finding] = []
        trials = self._made_up(seed) if input_sets is None else self._given(input_sets)
        for label, inputs, want in trials:
            try:
                got = VM(self._exe, seed=SEED).run(inputs)
            except Error as error:
                cases.append(Case(label, 0, f"Supple fails: {error}"))
                continue
            if missing := [name for name in got if name not in want]:
                raise Error(f"the reference has no output '{missing[0]}'")
            result = compare(got, want, self._tolerance)
            compared = {name: want[name] for name in got}
            coverage.add(compared)
            shares = {name: share for name, share in nan_shares(compared).items() if share}
            explanation = ""
            if result.difference:
                findings.append(self._examine(examiner, inputs, got))
                explanation = findings[-1].explanation
            elif all(array.size == 0 for _, array in flatten(want)):
                self._notes.append(f"All outputs are empty at {label}, so that case shows little.")
            cases.append(Case(label, result.error, result.difference, shares, explanation))
        if not cases:
            problem = self._notes[0] if self._notes else "No sizes were found that it accepts."
            raise Error(f"cannot make up inputs for this model: give some. {problem}")
        culprit = self._locate(examiner, findings)
        return Verification(cases, culprit, self._notes, coverage.never_shown())

    def _run_reference(self, inputs: Values) -> Values:
        if self._batching:
            return as_compiled(self._batching.run(self._reference.run, inputs), self._options)
        return as_compiled(self._reference.run(inputs), self._options)

    def _given(self, input_sets: Mapping[str, Values]) -> Iterator[Trial]:
        for label, given in input_sets.items():
            self._progress(f"running {label}")
            inputs = as_it_takes(given, self._exe.inputs)
            try:
                want = self._run_reference(inputs)
            except Refused as refusal:
                try:
                    VM(self._exe).run(inputs)
                except Error as error:  # Both refuse them, and Supple says better why.
                    raise Error(f"{label}: {error}") from error
                raise Error(f"{label}: {refusal}") from refusal
            yield label, inputs, want

    def _made_up(self, seed: int) -> Iterator[Trial]:
        report = self._report
        random = np.random.default_rng(seed)
        fixed = self._reference.fixed_sizes()
        steps = {}
        if self._batching:
            steps = dict.fromkeys(self._batching.inputs.items(), self._batching.size)
        for dim in input_dims(report):
            if any((axis["input"], axis["axis"]) in fixed.keys() - steps for axis in dim["axes"]):
                self._notes.append(
                    f"The reference fixes {dim['name']}, so only that size is tried."
                )
        uses = find_uses(report, self._model)
        is_tabular = bool(uses) and all(len(port.shape or ()) <= 2 for port in self._exe.inputs)
        wishes = sizes_to_try(report, fixed, steps, is_tabular)
        draws = _DRAWS if uses and len(wishes) == 1 else 1
        for wish, draw in product(wishes, range(draws)):
            self._progress(f"running {label_of(wish)}")
            problems = []
            attempts = (
                (sizes, inputs)
                for sizes in related_sizes(report, wish)
                for inputs in candidates(report, self._exe.inputs, uses, sizes, random)
            )
            for sizes, inputs in islice(attempts, _MOST_ATTEMPTS):
                try:
                    want = self._run_reference(inputs)
                except Refused as refusal:
                    problems.append(str(refusal).splitlines()[0])
                    continue
                yield label_of(sizes) + f", draw {draw + 1}" * (draws > 1), inputs, want
                floats = (
                    (f"{label_of(sizes)}, {words}", other)
                    for words, other in with_other_floats(inputs, random)
                )
                integers = ((f"{label_of(each)}, other values", other) for each, other in attempts)
                others = chain(islice(floats, _MOST_RETRIES), islice(integers, _MOST_RETRIES))
                yield from self._with_less_nan(want, others)
                break
            else:
                self._notes.append(f"Left out {label_of(wish)}. {problems[0]}")

    def _with_less_nan(
        self, first: Values, others: Iterator[tuple[str, Values]]
    ) -> Iterator[Trial]:
        """Those of `others` that show more than the outputs `first`, until all has been shown."""
        coverage = Coverage()
        coverage.add(first)
        while not coverage.is_complete() and (other := next(others, None)):
            label, inputs = other
            self._progress(f"running {label}")
            try:
                want = self._run_reference(inputs)
            except Refused:
                continue
            if coverage.add(want):
                yield label, inputs, want

    def _examine(self, examiner: Examiner, inputs: Values, got: Values) -> Finding:
        try:
            return examiner.examine(inputs, got)
        except (Error, OSError) as error:
            note = f"Could not tell whether rounding or ties explain it: {error}"
            self._notes += [] if note in self._notes else [note]
            return Finding(self._batching.pieces(inputs)[0] if self._batching else inputs)

    def _locate(self, examiner: Examiner, findings: list[Finding]) -> Culprit | None:
        if not findings:
            return None
        try:
            return examiner.culprit(next((each for each in findings if each.is_fault), findings[0]))
        except (Error, OSError) as error:
            self._notes.append(f"The search for the node failed: {error}")
            return None
