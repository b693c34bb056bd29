"""The models that the benchmark runs, with their inputs."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import minilm
from .engines import Arrays

MINILM = "minilm"
SIZES = ("small", "medium", "large")


@dataclass(frozen=True)
class Workload:
    model: Path
    input_sets: dict[str, Arrays]
    """All are checked, and "bench-SIZE" is timed for each of `SIZES`."""
    original: Path | None = None
    """For a quantized model, the float32 one that it was made from."""
    skip_padding: bool = False
    """Whether Supple compiles it with that option."""

    @property
    def timed(self) -> list[Arrays]:
        return [self.input_sets[f"bench-{size}"] for size in SIZES]


def zoo_names(zoo: Path) -> list[str]:
    return sorted(path.parent.name for path in zoo.glob("[!.]*/model.onnx"))


def add_zoo_arguments(parser: argparse.ArgumentParser, default: Sequence[str] = ()) -> None:
    parser.add_argument("zoo", type=Path, help="the folder that apps/zoo/export.py wrote")
    text = f"default: {' '.join(default) or 'all models'}"
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(default), help=text)


def chosen_folders(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[Path]:
    """Of the models that those arguments name."""
    known = zoo_names(args.zoo)
    if not known:
        parser.error(f"{args.zoo} holds no models")
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"unknown model: {', '.join(unknown)}")
    return [args.zoo / name for name in args.names or known]


def from_zoo(folder: Path) -> Workload:
    """Reads a model's folder, as apps/zoo and apps/field write it."""
    input_sets = {path.stem: dict(np.load(path)) for path in sorted(folder.glob("*.npz"))}
    if not input_sets:
        raise FileNotFoundError(f"{folder} has no input sets")
    original = folder / "float32.onnx"
    return Workload(folder / "model.onnx", input_sets, original if original.exists() else None)


def from_hub() -> Workload:
    """MiniLM on one query, on a few sentences, and on a batch that holds long ones."""
    model, tokenizer = minilm.fetch()
    query, _, few, long = minilm.BATCHES
    batches = zip(SIZES, (query, few, long), strict=True)
    return Workload(
        model, {f"bench-{size}": minilm.encode(tokenizer, batch) for size, batch in batches}
    )
