"""What the benchmarks' command lines share: their options, and Markdown for their results."""

import argparse
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{value} is not positive")
    return value


def benchmark_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--threads", type=positive, default=2, help="for each engine (default %(default)s)"
    )
    parser.add_argument("--rounds", type=positive, default=7, help="turns an engine (default 7)")
    return parser


def conditions(packages: Iterable[str], threads: int, rounds: int) -> str:
    """A line that says what was measured, and on what."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    return f"{processor}; threads: {threads}; rounds: {rounds}; {versions}"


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
