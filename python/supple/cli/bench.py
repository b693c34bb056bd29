"""`supple bench`."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import supple
from supple._array_files import read_input_sets
from supple._bench.profiles import profile_runs, typical, undisturbed, write_trace
from supple._bench.timing import Rounds, statistics, summary, time_runs
from supple._made_up.labels import label_of
from supple._made_up.realistic import MadeUp, Maker, Trial
from supple._text import counted, printable
from supple._verify import importing_the_reference
from supple._verify.compare import check_tolerance
from supple._verify.sources import onnx_source
from supple.cli import compile_options, made_up
from supple.cli.models import onnx_file, open_model, spare_the_model
from supple.cli.terminal import ExitCode, status, wrapped

_TIME_LIMIT = 60
_USUAL_SECONDS = 2
"""Of `--seconds`. The time limit has room for so many."""


@dataclass(frozen=True)
class _InputSet:
    label: str
    inputs: Mapping[str, Any]
    found: MadeUp | None = None
    lines: list[str] = field(default_factory=list)
    """What is to be said about the inputs that were made up."""


def bench(args: Namespace) -> ExitCode:
    if args.trace:
        spare_the_model(args, args.trace)
    if args.compare:
        with ExitStack() as cleanup:
            return _compare(args, cleanup)
    exe = open_model(args)
    vm = supple.VM(exe, args.threads)
    sets = _input_sets(args, exe, made_up.trial_on(vm), {})
    for each in sets:
        _show(each.lines)
    with status.during(f"timing for {args.seconds:g} s"):
        samples = time_runs(vm, [each.inputs for each in sets], args.seconds)
    for each, times in zip(sets, samples, strict=True):
        print(f"{printable(each.label)}: {summary(times)}")
    _finish(args, exe, sets)
    return ExitCode.SUCCESS


def _compare(args: Namespace, cleanup: ExitStack) -> ExitCode:
    check_tolerance(args.tolerance)
    with importing_the_reference("--compare"):
        from supple._bench.contest import Contest, Verdict
    model = onnx_source("model", args.model)
    reference = onnx_source("reference", args.reference) if args.reference else model
    options = compile_options.read(args)
    count = max(len(args.inputs), 1) * max(len(args.shapes or ()), 2)
    limit = args.time_limit or _TIME_LIMIT + 2 * count * max(args.seconds - _USUAL_SECONDS, 0)
    with status.during("compiling"):
        contest = Contest(
            model, reference, options, args.threads, args.tolerance, limit, status.update, cleanup
        )
    peer = f"ONNX Runtime {contest.peer.version}"
    compiling, loading = contest.load_seconds
    _show(
        wrapped(
            f"Supple compiled the model in {compiling:.1f} s, and {peer} loaded it in "
            f"{loading:.1f} s. Each has {counted(contest.threads, 'thread')}, and ONNX Runtime "
            "runs on the CPU."
        )
    )
    sets = _input_sets(args, contest.exe, contest.trial, contest.peer.fixed_sizes())
    with status.during("running both engines"):
        firsts = [contest.first_run(_outputs(each, contest.trial)) for each in sets]
    verdicts = set()
    for position, (each, first) in enumerate(zip(sets, firsts, strict=True)):
        _show(["", *(each.lines or [f"{each.label}:"]), ""])
        with status.during(f"timing {each.label}"):
            rounds = contest.times(first, args.seconds, len(sets) - position)
        _show(_table(peer, rounds or [[[seconds]] for seconds in first.seconds]))
        if rounds is None:
            _show(wrapped("These are first runs, which are slower: raise --time-limit for more."))
        with status.during("checking the results"):
            verdict, words = contest.check(first)
        _show(wrapped(words))
        verdicts.add(verdict)
    _finish(args, contest.exe, sets)
    if Verdict.DIFFERENT in verdicts:
        return ExitCode.MISMATCH
    return ExitCode.INCONCLUSIVE if Verdict.UNKNOWN in verdicts else ExitCode.SUCCESS


def _input_sets(
    args: Namespace, exe: supple.Executable, trial: Trial, fixed: Mapping[tuple[str, int], int]
) -> list[_InputSet]:
    files = read_input_sets(args.inputs, lambda: exe.inputs)
    if args.inputs and not (args.make_up or args.shapes):
        return [_InputSet(label, inputs) for label, inputs in files.items()]
    sets = []
    with status.during("making up inputs"):
        maker = Maker(exe, trial, args.seed, fixed, onnx_file(args))
        for file, given in files.items():
            for found in maker.make(args.shapes or (), given):
                label = found.purpose or label_of(found.sizes)
                label = f"{file}, {label}" if len(files) > 1 else label
                lines = [*made_up.description(found, given)]
                sets.append(_InputSet(label, found.inputs, found, lines))
    return sets


def _outputs(each: _InputSet, trial: Trial) -> Mapping[str, Any]:
    try:
        return each.found.outputs if each.found else trial(each.inputs, None)
    except supple.Error as error:
        raise supple.Error(f"{each.label}: {error}") from error


def _table(peer: str, rounds: Sequence[Rounds]) -> Iterator[str]:
    yield f"  {'':22}{'median ms':>12}{'least ms':>12}{'90% ms':>12}{'runs':>9}"
    medians = []
    for name, turns in zip(("Supple", peer), rounds, strict=True):
        medians.append(statistics(turns)[0])
        figures = "".join(f"{each:12.{3 if each < 100 else 1}f}" for each in statistics(turns))
        yield f"  {name:22}{figures}{sum(map(len, turns)):9}"
    ratio = medians[1] / medians[0]
    ratios = [median(theirs) / median(ours) for ours, theirs in zip(*rounds, strict=True)]
    words = f"Supple is {ratio:.2f} times as fast"
    if len(ratios) > 1:
        words += f" ({min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} rounds)"
    yield ""
    yield f"{words}, so it is slower." if round(ratio, 2) < 1 else f"{words}."


def _finish(args: Namespace, exe: supple.Executable, sets: Sequence[_InputSet]) -> None:
    """Profiles, if that is asked for, and says how to get other sizes."""
    traced = {}
    for each in sets if args.profile or args.trace else ():
        with status.during(f"profiling {each.label}"):
            runs = profile_runs(
                supple.VM(exe, args.threads, profile=True), each.inputs, args.seconds
            )
        traced[each.label] = typical(runs)
        if args.profile:
            _show(["", *wrapped(f"{each.label}: each call's least time in {len(runs)} runs")])
            print(undisturbed(runs))
    if args.trace:
        write_trace(args.trace, traced)
    if sets[0].found and not args.shapes:
        _show(made_up.how_to_change(sets[0].found))


def _show(lines: Iterator[str] | list[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)
