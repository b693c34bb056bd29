"""The flags for shape hints, in Supple's spelling and in that of TensorRT's trtexec."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

from supple._core import Error
from supple._made_up.requests import Request

_SHAPES = "INPUT:1x3x640x640[,...]"


def add_to(command: ArgumentParser) -> None:
    group = command.add_argument_group(
        "shape hints", "A DIM is its name in the model, or INPUT:AXIS. Flags may be repeated."
    )

    def add(flag: str, parse: Callable[[str], object], metavar: str, text: str) -> None:
        group.add_argument(
            flag, type=parse, action="append", default=[], metavar=metavar, help=text
        )

    add("--dim", _size, "DIM=SIZE", "fix a dim")
    add("--bound", _bound, "DIM=MIN..MAX", "refuse other sizes; either end may be left out")
    add("--prefer", _preferred, "DIM=SIZE[,...]", "add code for this size; others still run")
    add("--dynamic", _dynamic, "INPUT:AXIS[=NAME]", "make dynamic an axis that the model fixes")
    add("--minShapes", _shapes, _SHAPES, "as in trtexec: lower bounds")
    add("--optShapes", _shapes, _SHAPES, "as in trtexec: a preferred size")
    add("--maxShapes", _shapes, _SHAPES, "as in trtexec: upper bounds")


def read(args: Namespace) -> dict[str, Any]:
    """The keywords of `supple.compile` for the hints that were given."""
    least = {key: size for shapes in args.minShapes for key, size in shapes.items()}
    most = {key: size for shapes in args.maxShapes for key, size in shapes.items()}
    hints = {
        "dims": dict(args.dim),
        "bounds": {key: (least.get(key), most.get(key)) for key in least | most} | dict(args.bound),
        "preferred": args.prefer + [shapes for shapes in args.optShapes if shapes],
        "dynamic": dict(args.dynamic),
    }
    return {name: hint for name, hint in hints.items() if hint}


def _parts(pattern: str, text: str, expected: str) -> tuple[str, ...]:
    if match := re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
        return match.groups("")
    raise ArgumentTypeError(f"expected {expected}, got {text!r}")


def _size(text: str) -> tuple[str, int]:
    name, size = _parts(r"(.+)=(\d+)", text, "NAME=SIZE")
    return name, int(size)


def _bound(text: str) -> tuple[str, tuple[int | None, int | None]]:
    name, least, most = _parts(r"(.+)=(\d*)\.\.(\d*)", text, "NAME=MIN..MAX, such as batch=1..8")
    return name, (int(least) if least else None, int(most) if most else None)


def _dynamic(text: str) -> tuple[str, str]:
    axis, name = _parts(r"(.+:\d+)(?:=(.+))?", text, "INPUT:AXIS or INPUT:AXIS=NAME")
    return axis, name


def _preferred(text: str) -> dict[str, int]:
    _parts(r".+[=:].+", text, "sizes such as height=640,width=640 or images:1x3x640x640")
    return dict(map(_size, text.split(","))) if "=" in text else _shapes(text)


def request(text: str) -> Request:
    """The sizes of inputs that are made up."""
    try:
        if re.search(r"=\d+$", text):
            return Request(dims=dict(map(_size, text.split(","))))
        return Request(_whole_shapes(text))
    except Error as error:
        raise ArgumentTypeError(str(error)) from error


def _shapes(text: str) -> dict[str, int]:
    shapes = _whole_shapes(text).items()
    return {f"{name}:{axis}": size for name, shape in shapes for axis, size in enumerate(shape)}


def _whole_shapes(text: str) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for part in text.split(","):
        name, shape = _parts(r"(.+):(?:scalar|(\d+(?:x\d+)*))?", part, _SHAPES)
        if name[0] == name[-1] == "'":  # trtexec's way to write a name that has a colon.
            name = name[1:-1]
        shapes[name] = tuple(map(int, re.findall(r"\d+", shape)))
    return shapes
