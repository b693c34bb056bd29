"""Checks and times Supple on the first GPU. Run it in the folder that the pack unfolds."""

import argparse
import asyncio
import os
import sys
import time
from pathlib import Path

from apps.benchmark.report import positive

from . import commands
from .check import Check, within
from .jobs import ROOT, Jobs
from .machine import find_gpu, host
from .model import PRECISIONS
from .results import Results

# In seconds. Together they leave a quarter of half an hour for starting machines.
BUDGETS = {
    commands.speed: 450,
    commands.agreement: 300,
    commands.tests: 360,
    commands.sanitizer: 240,
}
PRINTED_FAILURES = 20


def absolute(text: str) -> Path:
    """Jobs run in the pack's folder."""
    return Path(text).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m apps.gpu_check", description=__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command, seconds in BUDGETS.items():
        own = subparsers.add_parser(command.__name__, help=command.__doc__)
        own.set_defaults(command=command)
        add = own.add_argument
        add("--out", type=Path, required=True, metavar="DIR", help="where the results go")
        add("--seconds", type=positive, default=seconds, help="the budget (default %(default)s)")
        cores = len(os.sched_getaffinity(0))
        add("--jobs", type=positive, default=cores, help="at once (default %(default)s)")
        if command is not commands.tests:
            add("names", nargs="*", metavar="NAME", help="other models of the zoo")
            add("--zoo", type=absolute, default=ROOT / "zoo", help="where exports are kept")
        if command in (commands.tests, commands.sanitizer):
            add("--file", dest="files", action="append", type=absolute, help="only these tests")
            add("-k", dest="keywords", help="only the tests that match, as for pytest")
        if command is commands.speed:
            engines = ["Supple", "PyTorch", "torch.compile", "TensorRT", "ONNX Runtime"]
            text = "only these (default: the first three)"
            add("--engine", dest="engines", action="append", choices=engines, help=text)
            add("--precision", choices=PRECISIONS, default="float16", help="default: %(default)s")
    return parser.parse_args()


def main() -> int:
    start = time.monotonic()
    args = parse_arguments()
    name, target = find_gpu()
    os.environ |= {
        "SUPPLE_TEST_GPU": target,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        # The jobs fill the cores between them.
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": str(max(args.jobs // 3, 1)),
    }
    results = Results(args.out, args.command.__name__, f"{name}, {target}; {host()}")
    work = args.command(Check(Jobs(args.jobs), results), args)
    asyncio.run(within(args.seconds - (time.monotonic() - start), work))
    print(f"\n## After {time.monotonic() - start:.0f} of {args.seconds} s\n")
    print(results.summary(PRINTED_FAILURES), end="")
    return int(not results.all_passed)


if __name__ == "__main__":
    sys.exit(main())
