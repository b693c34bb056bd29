"""What a workload is, and the synthetic inputs that workloads share."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

Tensors = tuple[Tensor, ...]
Arrays = dict[str, NDArray[Any]]
Axes = dict[int, str]

BATCH: Axes = {0: "batch"}
IMAGE: Axes = {0: "batch", 2: "height", 3: "width"}


class Exporter(Enum):
    TORCHSCRIPT = auto()
    DYNAMO = auto()
    DYNAMO_UNOPTIMIZED = auto()


@dataclass(frozen=True)
class Case:
    """A recipe for an input set, drawn again until `accept` holds for the outputs."""

    draw: Callable[[], Tensors]
    accept: Callable[[Arrays], bool] | None = None


@dataclass(frozen=True)
class Workload:
    """A model, its ONNX signature in positional order, and its cases by file stem.

    `example` draws the inputs for tracing, at a shape that no case uses.
    """

    module: nn.Module
    inputs: dict[str, Axes]
    outputs: dict[str, Axes]
    example: Callable[[], Tensors]
    cases: dict[str, Case]
    exporter: Exporter = Exporter.TORCHSCRIPT


def images(batch: int, height: int, width: int, channels: int = 3) -> Tensor:
    """Draw normalized images with structure at several scales.

    White noise would not do: pooling averages it to the same features every time.
    """
    result = 0.2 * torch.randn(batch, channels, height, width)
    result += 0.2 * torch.randn(batch, channels, 1, 1)
    for cell in (4, 16, 64):
        coarse = torch.randn(batch, channels, height // cell + 2, width // cell + 2)
        smooth = F.interpolate(coarse, scale_factor=cell, mode="bilinear")
        top = cell // 2
        result += 0.8 * smooth[..., top : top + height, top : top + width]
    return result


def image_inputs(batch: int, height: int, width: int, channels: int = 3) -> Tensors:
    return (images(batch, height, width, channels),)


def image_case(batch: int, height: int, width: int, channels: int = 3) -> Case:
    return Case(partial(image_inputs, batch, height, width, channels))


def ragged_lengths(batch: int, longest: int) -> Tensor:
    """Draw lengths of at least a third of `longest`, the first being `longest`."""
    lengths = torch.randint(max(1, longest // 3), longest + 1, (batch,))
    lengths[0] = longest
    return lengths


def rows(output: str, least: int, most: int) -> Callable[[Arrays], bool]:
    """Accept results in which `output` has `least` to `most` rows."""
    return lambda outputs: least <= len(outputs[output]) <= most
