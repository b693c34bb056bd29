"""What a command says about the inputs that it makes up."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

import supple
from supple._made_up.labels import label_of
from supple._made_up.realistic import MadeUp, Trial
from supple._text import COLUMNS, counted, listed, printable, shortened
from supple._types import described, holds_strings
from supple.cli.terminal import wrapped

_SHOWN_INPUTS = 5
_NAME_COLUMNS = 28


def trial_on(vm: supple.VM) -> Trial:
    return lambda inputs, patience: vm.run(inputs, timeout=patience)


def description(found: MadeUp, given: Collection[str]) -> Iterator[str]:
    purpose = f" for {found.purpose}" if found.purpose else ""
    remark = f" {found.remark}" if found.remark else ""
    yield from wrapped(f"Inputs are made up{purpose}, at {label_of(found.sizes)}.{remark}")
    arrays = [(name, array) for name, array in found.inputs.items() if name not in given]
    shown = arrays if len(arrays) <= _SHOWN_INPUTS + 1 else arrays[:_SHOWN_INPUTS]
    names = [shortened(printable(name), _NAME_COLUMNS) for name, _ in shown]
    types = [_type(array) for _, array in shown]
    for name, kind, (_, array) in zip(names, types, shown, strict=True):
        line = f"  {name:{max(map(len, names))}}  {kind:{max(map(len, types))}}  {_range(array)}"
        yield shortened(line.rstrip(), COLUMNS)
    if len(shown) < len(arrays):
        yield f"  and {counted(len(arrays) - len(shown), 'more input')}"


def how_to_change(found: MadeUp) -> list[str]:
    """With the sizes that were chosen as the example."""
    if not found.sizes:
        return []
    sizes = ",".join(f"{name}={size}" for name, size in list(found.sizes.items())[:4])
    return [
        "",
        "For other sizes, give INPUT:1x2x3 as to trtexec, or change these:",
        f"  --shapes {sizes}",
    ]


def _type(value: np.ndarray | dict[Any, Any]) -> str:
    return f"map of {len(value)}" if isinstance(value, dict) else described(value)


def _range(value: np.ndarray | dict[Any, Any]) -> str:
    if isinstance(value, dict):
        return f"keys {listed([*map(repr, value)])}"
    if not value.size or holds_strings(value.dtype):
        return listed([*map(repr, dict.fromkeys(value.flat))])
    ends = value.min().item(), value.max().item()
    least, most = (f"{end:.2g}" if isinstance(end, float) else str(end) for end in ends)
    return least if least == most else f"{least} to {most}"
