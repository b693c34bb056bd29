"""What each command does."""

from argparse import Namespace
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import supple
from supple._array_files import Ports, read_input_sets, read_inputs, write_outputs
from supple._flat import flatten
from supple._made_up.realistic import Maker
from supple._report.memory import peak_in_words
from supple._saving import replacing
from supple._text import printable
from supple._types import described
from supple._verify import disable_telemetry
from supple.cli import compile_options, made_up
from supple.cli.models import onnx_file, open_model, require_source, spare_the_model
from supple.cli.terminal import ExitCode, status


def compile(args: Namespace) -> None:
    require_source(args, "compiling")
    spare_the_model(args, args.output)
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
        spare_the_model(args, args.html)
    with status.during(f"analyzing {args.model}"):
        report = supple.inspect(args.model, **compile_options.read(args))
    if isinstance(args.html, Path):
        with replacing(args.html) as file:
            file.write(report.to_html().encode())
    else:
        print(_shown(report, args))
    return ExitCode.UNSUPPORTED if report.unsupported else ExitCode.SUCCESS


def _shown(report: supple.Report, args: Namespace) -> str:
    if args.html or args.json:
        return report.to_html() if args.html else report.to_json()
    if args.full:
        return report.to_text(full=True)
    return f"{report}\n\nFor all sizes, checks and kernels, add --full or --html FILE."


def verify(args: Namespace) -> ExitCode:
    disable_telemetry()  # A file of custom operators may import ONNX Runtime too.
    options = compile_options.read(args)
    with status.during(f"verifying {args.model}"):
        input_sets = read_input_sets(args.inputs, _ports(args, options)) if args.inputs else None
        result = supple.verify(
            args.model,
            input_sets,
            reference=args.reference,
            tolerance=args.tolerance,
            seed=args.seed,
            progress=status.update,
            **options,
        )
    print(result)
    if result.faults:
        return ExitCode.MISMATCH
    if result.never_shown:
        return ExitCode.INCONCLUSIVE
    return ExitCode.SUCCESS if result.ok or args.allow_rounding else ExitCode.ROUNDING


def prefix(args: Namespace) -> None:
    print(supple.prefix())


def run(args: Namespace) -> None:
    if args.output:
        spare_the_model(args, args.output)
    exe = open_model(args)
    vm = supple.VM(exe, args.threads)
    given = read_inputs(args.inputs, lambda: exe.inputs)
    with status.during("running"):
        if args.make_up or args.shapes:
            maker = Maker(exe, made_up.trial_on(vm), args.seed, {}, onnx_file(args))
            found = next(maker.make([args.shapes] if args.shapes else [], given))
            outputs = found.outputs
            for line in made_up.description(found, given):
                status.log(line)
        else:
            outputs = vm.run(given)
    if args.output:
        write_outputs(args.output, outputs)
    for name, array in flatten(outputs):
        print(f"{printable(name)}: {described(array)}")
        if not args.output:
            print(array)


def tune(args: Namespace) -> None:
    require_source(args, "tuning")
    options = compile_options.read(args)
    with status.during(f"tuning for about {args.budget:g} s"):
        input_sets = read_input_sets(args.inputs, _ports(args, options))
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


def _ports(args: Namespace, options: Mapping[str, Any]) -> Ports:
    quick = {**options, "optimize": False, "dump": None}
    return cache(lambda: supple.compile(args.model, **quick).inputs)
