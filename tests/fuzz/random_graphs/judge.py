"""Runs a case in Supple, with and without optimization, and compares the results.

On tame data they must be near ONNX Runtime's and each other. On all data, each element must lie
within the bounds that its own terms give it.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

from . import engines
from .bounds import Interpreter, violation
from .export import export_case
from .graph import Case, Value, Wild
from .isolate import TIME_LIMIT, Death, isolated
from .rounding import difference

COMPARED = "compared with ONNX Runtime and the unoptimized build"
REFUSED = "compared with the unoptimized build only: ONNX Runtime refuses them"
BY_NODE = "compared with results computed node by node: ONNX Runtime gets the whole graph wrong"
OVERRULED = "compared with the unoptimized build only: ONNX Runtime gets them wrong"
WILD = "on wild data, compared with each element's bounds only"


@dataclass(frozen=True)
class Failure:
    kind: str
    """Has no names or numbers, so it stays the same while a case shrinks."""
    detail: str
    run: int | None
    """None if the model does not compile."""
    wild: Wild | None = None


@dataclass
class Verdict:
    failure: Failure | None = None
    runs: Counter = field(default_factory=Counter)
    """How many runs passed, by what they were compared with."""


def judge(case: Case, engine=engines.supple_vm, seconds: float = TIME_LIMIT) -> Verdict:
    """`engine` stands in for Supple in the tests of this package."""
    exported = export_case(case)
    model, feeds = exported.model, [exported.feed(run) for run in case.runs]
    expected = _answers(engines.REFERENCE, lambda: engines.onnx_runtime(model), feeds)[1:]
    bounds = [Interpreter(exported.inputs, run, {}).bounds(case.outputs) for run in case.runs]
    wild_runs = []
    for wild in case.wild_runs:
        interpreter = Interpreter(exported.inputs, wild.run, wild.data)
        found = interpreter.bounds(case.outputs)
        if interpreter.wild:
            wild_runs.append((replace(wild, data=interpreter.wild_values()), found))
            feeds.append(exported.feed(wild.run, interpreter.wild))
    plain = _answers("unoptimized", lambda: engine(model, case.settings, False), feeds, seconds)
    optimized = _answers("optimized", lambda: engine(model, case.settings, True), feeds, seconds)

    builds = {"unoptimized": plain, "optimized": optimized}
    for build, answers in builds.items():
        if answers[0] is not None:
            return Verdict(_breakdown(f"compiling {build}", answers[0], None))

    verdict = Verdict()
    overruled = {run for value in exported.computed for run in value.node.overruled_runs}
    for index, run in enumerate(case.runs):
        want, basis = expected[index], COMPARED
        if not isinstance(want, list):
            want, basis = None, REFUSED
        elif run in overruled:
            want, basis = None, OVERRULED
        got = {build: answers[index + 1] for build, answers in builds.items()}
        verdict.failure = _compare(case, run, got, want)
        # In a whole graph it drops casts that lose information, and leaves products of no depth
        # unwritten. Then the samples of each node are the measure.
        if verdict.failure and want:
            by_node = [value.samples[run] for value in case.outputs]
            if not _compare(case, run, got, by_node):
                verdict.failure, basis = None, BY_NODE
        verdict.failure = verdict.failure or _check_bounds(case, run, got, bounds[index])
        if verdict.failure:
            return verdict
        verdict.runs[basis] += 1
    for index, (wild, found) in enumerate(wild_runs, len(case.runs)):
        got = {build: answers[index + 1] for build, answers in builds.items()}
        if failure := _check_bounds(case, wild.run, got, found):
            detail = f"{failure.detail}\nwild data: {wild.kind}"
            return Verdict(replace(failure, detail=detail, wild=wild), verdict.runs)
        verdict.runs[WILD] += 1
    return verdict


def blame(death: Death) -> Failure | None:
    """For the end of a process that the engines shared. ONNX Runtime divides by zero on some
    graphs. Any other death may come from what Supple did to the memory, even if it never recurs."""
    if (death.stage, death.cause) == (engines.REFERENCE, "SIGFPE"):
        return None
    return _breakdown(f"running {death.stage or 'the comparison'}", death, None)


def _answers(stage: str, load, feeds, seconds: float = TIME_LIMIT) -> list:
    """None if the model loads, then the outputs of each run. Errors are strings or a `Death`."""

    def work():
        try:
            run = load()
        except Exception as error:
            yield str(error)
            return
        yield None
        for feed in feeds:
            try:
                yield run(feed)
            except Exception as error:
                yield str(error)

    answers = isolated(work, seconds, stage)
    return answers + answers[-1:] * (len(feeds) + 1 - len(answers))


def _compare(case: Case, run: int, got: dict, want: list | None) -> Failure | None:
    for build, answer in got.items():
        if not isinstance(answer, list):
            note = "" if want else " (ONNX Runtime fails too)"
            return _breakdown(f"running {build}{note}", answer, run)
    pairs = [(f"{build} against ONNX Runtime", got[build], want) for build in got if want]
    pairs.append(("optimized against unoptimized", got["optimized"], got["unoptimized"]))
    for label, left, right in pairs:
        for value, a, b in zip(case.outputs, left, right, strict=True):
            if found := difference(a, b, value.tolerance):
                return _mismatch(label, value, found, run)
    return None


def _check_bounds(case: Case, run: int, got: dict, bounds: list) -> Failure | None:
    for build, answer in got.items():
        if not isinstance(answer, list):
            return _breakdown(f"running {build}", answer, run)
        for value, result, bound in zip(case.outputs, answer, bounds, strict=True):
            if found := violation(result, bound):
                return _mismatch(f"{build} against the bounds", value, found, run)
    return None


def _mismatch(label: str, value: Value, found: str, run: int) -> Failure:
    return Failure(f"{label}: wrong {found.split(':')[0]}", f"{value.name}: {found}", run)


def _breakdown(stage: str, error: str | Death, run: int | None) -> Failure:
    if isinstance(error, Death):
        return Failure(f"{stage}: {error.cause}", error.log, run)
    words = re.sub(r"node .*?\): |\[.*?\]|'.*?'|%?\w*\d\w*", "", error.partition("\n")[0])
    return Failure(f"{stage}: {' '.join(words.split()[:12])}", error, run)
