"""Writes the field models to FIELD, a folder for each group. A finished group is skipped.

It needs PyTorch and the packages of requirements.txt. `./dev.sh figures` sets those up.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from . import classical, decoders, encoders, vision


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that apps/zoo/export.py wrote")
    parser.add_argument("field", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    groups: dict[str, Callable[[Path], None]] = {
        "encoders": encoders.write,
        "decoders": decoders.write,
        "classical": classical.write,
        "vision": partial(vision.write, zoo=args.zoo),
    }
    for name, write in groups.items():
        if not (done := args.field / name / ".done").exists():
            torch.manual_seed(0)
            write(args.field / name)
            done.touch()


if __name__ == "__main__":
    main()
