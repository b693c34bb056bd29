"""What each command of the check runs, and in which order."""

import asyncio
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from apps.benchmark.engines import SUPPLE

from .channel import Record
from .check import Check, together
from .jobs import ROOT
from .model import PRECISIONS
from .results import State
from .suite import Suite

FIRST_MODELS = ["bert_base", "gpt2", "resnet50"]
QUICK_ENGINES = (SUPPLE, "PyTorch")
"""The others compile for minutes."""
SANITIZERS = ("memcheck", "racecheck", "synccheck")
EXPORT = [sys.executable, "apps/zoo/export.py"]
MODEL = [sys.executable, "-m", "apps.gpu_check.model"]
FUZZER = [sys.executable, "tests/fuzz/run.py", "--count=100", "--jobs=2", "--shrink-seconds=20"]
SPEED = [sys.executable, "-m", "apps.gpu_check.speed"]


async def with_models(
    check: Check, zoo: Path, names: list[str], use: Callable[[Path], Awaitable[object]]
) -> None:
    """Exports the models side by side, and uses each as soon as it is there."""

    async def export_and_use(name: str) -> None:
        title = f"export of {name}"
        if await check.attempt(title, [*EXPORT, "--out", zoo, name]):
            check.results.forget(title)
            await use(zoo / name)

    await together(*map(export_and_use, dict.fromkeys(names)))


async def agree(check: Check, model: Path) -> None:
    await together(
        *(
            check.attempt(f"{each} agreement of {model.name}", [*MODEL, "agreement", each, model])
            for each in PRECISIONS
        )
    )


async def speed(check: Check, args: Namespace) -> None:
    """agreement, times and profiles of a few models, beside PyTorch and torch.compile"""
    # The slow engines get the cores only if nothing else needs them, and never all the slots.
    slow_slots = asyncio.Semaphore(max(check.jobs.at_once // 4, 1))

    async def time_engine(model: Path, engine: str) -> None:
        title = f"{args.precision} speed of {model.name} in {engine}"

        def follow(record: Record) -> None:
            if "times" in record:
                check.results.add_times(model.name, engine, np.array(record["times"]))
            else:
                check.results.add_profile(
                    f"{model.name} in {engine}, {record['of']}", record["profile"]
                )

        is_slow = engine not in QUICK_ENGINES
        command = [*SPEED, engine, args.precision, model]
        check.results.note(title, State.UNFINISHED)
        async with slow_slots if is_slow else nullcontext():
            await check.attempt(title, ["nice", *command] if is_slow else command, follow)

    def use(model: Path) -> Awaitable[None]:
        engines = dict.fromkeys(args.engines or [*QUICK_ENGINES, "torch.compile"])
        return together(agree(check, model), *(time_engine(model, each) for each in engines))

    await with_models(check, args.zoo, args.names or FIRST_MODELS, use)


async def agreement(check: Check, args: Namespace) -> None:
    """agreement of the whole zoo with ONNX Runtime"""
    names, title = list(args.names), "the zoo's list"
    if not names:
        check.results.note(title, State.UNFINISHED)
        state, last_line = await check.run(title, [*EXPORT, "--list"], on_line=names.append)
        if state is not State.PASSED:
            return check.results.note(title, State.FAILED, last_line)
        check.results.forget(title)
        names = list(filter(str.isidentifier, names))  # Warnings come by the same way.
    await with_models(check, args.zoo, names, lambda model: agree(check, model))


def test_files() -> list[str]:
    return [str(file) for file in sorted(ROOT.glob("tests/python/test_cuda_*.py"))]


def for_tests() -> list[str]:
    """A command's prefix, which gives it the pack's release of onnx in place of the machine's."""
    folder = ROOT / "for_tests"
    path = f"PYTHONPATH={folder}{os.pathsep}{os.environ['PYTHONPATH']}"
    return ["env", path, f"SUPPLE_TEST_ONNX_SUITE={folder / 'onnx_suite'}"]


def chosen(args: Namespace, default: list[str]) -> list[str]:
    return [*map(str, args.files or default), *(["-k", args.keywords] if args.keywords else [])]


async def tests(check: Check, args: Namespace) -> None:
    """the GPU's Python tests, with all of ONNX's operator tests, and random graphs"""
    arguments = ["-m", "deep or not deep", *chosen(args, test_files())]
    suite = Suite(check, "tests", arguments, for_tests())
    if args.files or args.keywords:
        return await suite.run(check.jobs.at_once)
    graphs = [*for_tests(), *FUZZER, "--target", os.environ["SUPPLE_TEST_GPU"]]
    await together(check.attempt("random graphs", graphs), suite.run(check.jobs.at_once))


async def sanitizer(check: Check, args: Namespace) -> None:
    """compute-sanitizer on the tests of kernels and small models, and on a few of the zoo's"""
    path = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    if not (program := shutil.which("compute-sanitizer", path=path)):
        return check.results.note("compute-sanitizer", State.SKIPPED, "it is not installed")
    # The others test the VM and the operators' meaning, and provoke errors of the driver.
    files = [file for file in test_files() if "gpu_kernels" in Path(file).read_text()]
    files += ["tests/python/test_cuda_models.py", "tests/python/test_cuda_operators.py::test_case"]
    options = ["--error-exitcode", "1", "--require-cuda-init", "no", "--print-limit", "10"]
    # Many run at once, each on a port of its own, and a model compiles before it uses the GPU.
    options += ["--max-connections", "200", "--launch-timeout", "0"]
    watched = {tool: [program, "--tool", tool, *options] for tool in SANITIZERS}

    def use(model: Path) -> Awaitable[bool]:
        command = [*watched["memcheck"], *MODEL, "once", "float16", str(model)]
        return check.attempt(f"memcheck of {model.name}", command)

    names = args.names or ([] if args.files or args.keywords else FIRST_MODELS)
    shards = max((check.jobs.at_once - len(names)) // len(SANITIZERS), 1)
    suites = [
        Suite(check, tool, chosen(args, files), [*for_tests(), *watched[tool]])
        for tool in SANITIZERS
    ]
    await together(
        with_models(check, args.zoo, names, use), *(suite.run(shards) for suite in suites)
    )
