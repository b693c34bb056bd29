"""What each command does."""

from argparse import Namespace
from pathlib import Path

import supple
from supple._array_files import flatten, read_input_sets, read_inputs, write_outputs
from supple._bench import summary, time_runs, typical_profile, write_trace
from supple._model_files import is_executable_file
from supple._report.sections import peak_in_words
from supple._saving import replacing
from supple._text import printable
from supple._verify import disable_telemetry
from supple.cli import compile_options
from supple.cli.terminal import ExitCode, status


def compile(args: Namespace) -> None:
    _require_source(args, "compiling")
    _spare_the_model(args, args.output)
    options = compile_options.read(args)
    with status.during(f"compiling {args.model}"):
        exe = supple.compile(args.model, **options)
        status.update(f"writing {args.output}")
        exe.save(args.output)
    if "bounds" in options or "dims" in options:
        memory = supple.inspect(exe).to_dict()["memory"]
        if memory and ("bounds" in options or memory["peak_bytes"] is not None):
            print(printable(peak_in_words(memory)))


def inspect(args: Namespace) -> ExitCode:
    if isinstance(args.html, Path):
        _spare_the_model(args, args.html)
    with status.during(f"analyzing {args.model}"):
        report = supple.inspect(args.model, **compile_options.read(args))
    if isinstance(args.html, Path):
        with replacing(args.html) as file:
            file.write(report.to_html().encode())
    else:
        print(report.to_html() if args.html else report.to_json() if args.json else report)
    return ExitCode.UNSUPPORTED if report.unsupported else ExitCode.SUCCESS


def verify(args: Namespace) -> ExitCode:
    disable_telemetry()  # A file of custom operators may import ONNX Runtime too.
    with status.during(f"verifying {args.model}"):
        result = supple.verify(
            args.model,
            read_input_sets(args.inputs, ()) if args.inputs else None,
            reference=args.reference,
            tolerance=args.tolerance,
            seed=args.seed,
            progress=status.update,
            **compile_options.read(args),
        )
    print(result)
    if any(case.difference for case in result.cases):
        return ExitCode.MISMATCH
    return ExitCode.SUCCESS if result.ok else ExitCode.INCONCLUSIVE


def prefix(args: Namespace) -> None:
    print(supple.prefix())


def run(args: Namespace) -> None:
    if args.output:
        _spare_the_model(args, args.output)
    exe = _open(args)
    with status.during("running"):
        outputs = supple.VM(exe, args.threads).run(read_inputs(args.inputs, exe.inputs))
    arrays = dict(flatten(outputs))
    if args.output:
        write_outputs(args.output, arrays)
    for name, array in arrays.items():
        print(f"{printable(name)}: {array.dtype}{list(array.shape)}")
        if not args.output:
            print(array)


def bench(args: Namespace) -> None:
    if args.trace:
        _spare_the_model(args, args.trace)
    exe = _open(args)
    input_sets = read_input_sets(args.inputs, exe.inputs)
    with status.during(f"timing for {args.seconds:g} s"):
        samples = time_runs(supple.VM(exe, args.threads), list(input_sets.values()), args.seconds)
    profiles = {}
    for (label, inputs), times in zip(input_sets.items(), samples, strict=True):
        print(f"{label}: {summary(times)}")
        if args.profile or args.trace:
            with status.during(f"profiling {label}"):
                vm = supple.VM(exe, args.threads, profile=True)
                profiles[label] = typical_profile(vm, inputs, args.seconds)
        if args.profile:
            print(profiles[label], end="\n\n")
    if args.trace:
        write_trace(args.trace, profiles)


def tune(args: Namespace) -> None:
    _require_source(args, "tuning")
    options = compile_options.read(args)
    with status.during(f"tuning for about {args.budget:g} s"):
        ports = supple.compile(args.model, optimize=False, **options).inputs
        input_sets = read_input_sets(args.inputs, ports)
        result = supple.tune(
            args.model,
            list(input_sets.values()),
            args.output,
            budget=args.budget,
            threads=args.threads,
            progress=status.log,
            **options,
        )
    print(f"{result.improved} of {result.workloads} workloads improved, in {result.trials} trials")
    for label, speedup in zip(input_sets, result.speedups, strict=True):
        print(f"{label}: {speedup:.2f} times as fast")


def _require_source(args: Namespace, purpose: str) -> None:
    if is_executable_file(args.model):
        raise supple.Error(f"'{args.model}' is an executable; {purpose} needs the model")


def _spare_the_model(args: Namespace, output: Path) -> None:
    if output.exists() and args.model.exists() and output.samefile(args.model):
        raise supple.Error(f"'{output}' is the model itself: write to another file")


def _open(args: Namespace) -> supple.Executable:
    options = compile_options.read(args)
    operators = options.pop("custom_operators", ())
    if options:
        _require_source(args, f"the option {next(iter(options))}")
    if is_executable_file(args.model):
        return supple.load(args.model, custom_operators=operators)
    with status.during(f"compiling {args.model}"):
        return supple.compile(args.model, custom_operators=operators, **options)
