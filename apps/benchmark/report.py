"""What the benchmarks' command lines share: their options, and Markdown for their results."""

import argparse
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

EXTENSIONS = {"avx2": "AVX2", "avx512f": "AVX-512", "avx_vnni": "VNNI", "avx512_vnni": "VNNI"}


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{value} is not positive")
    return value


def benchmark_parser(description: str, rounds: int = 7) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--threads", type=positive, default=2, help="for each engine (default %(default)s)"
    )
    parser.add_argument(
        "--rounds", type=positive, default=rounds, help="turns an engine (default %(default)s)"
    )
    return parser


def processor() -> str:
    """Its name, and the numbers and instructions that a virtual machine's name hides."""
    lines = re.findall(r"^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    fields = dict(lines)
    if "model name" not in fields or "cpu family" not in fields:
        return platform.machine()
    flags = fields["flags"].split()
    details = [f"family {fields['cpu family']}", f"model {fields['model']}"]
    details += dict.fromkeys(name for flag, name in EXTENSIONS.items() if flag in flags)
    return f"{fields['model name']} ({', '.join(details)})"


def conditions(packages: Iterable[str], threads: int, rounds: int) -> str:
    """A line that says what was measured, and on what."""
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    return f"{processor()}; threads: {threads}; rounds: {rounds}; {versions}"


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table of labels and then figures, padded so that it also reads as plain text."""
    lines = [header, *rows]
    first, *widths = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    cells = [[line[0].ljust(first), *map(str.rjust, line[1:], widths)] for line in lines]
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
