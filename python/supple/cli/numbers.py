"""The types of numeric arguments."""

import math
import re
from argparse import ArgumentTypeError


def whole(text: str) -> int:
    if text.isdecimal():
        return int(text)
    raise ArgumentTypeError(f"expected a whole number, got '{text}'")


def count(text: str) -> int:
    if (number := whole(text)) > 0:
        return number
    raise ArgumentTypeError(f"expected a positive number, got '{text}'")


def port(text: str) -> int:
    if (number := whole(text)) < 1 << 16:
        return number
    raise ArgumentTypeError(f"expected a port from 0 to 65535, got '{text}'")


def positive(text: str) -> float:
    try:
        if 0 < (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a positive number, got '{text}'")


def processors(text: str) -> set[int]:
    """As taskset reads them: 0,2,4-7."""
    found = [re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part) for part in text.split(",")]
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1) for each in found if each]
    if len(ranges) < len(found) or not all(ranges):
        raise ArgumentTypeError(f"expected numbers of processors, such as 1,4-7, got '{text}'")
    return {number for each in ranges for number in each}
