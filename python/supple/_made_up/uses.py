"""What a model of tables or text does with the values of its inputs."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from supple._core import Error

_TELLING_NODE = re.compile(
    r"\((TreeEnsemble\w*|(Label|OneHot)Encoder|CategoryMapper|Binarizer|Imputer|Scaler"
    r"|TfIdfVectorizer|(Linear|SVM)(Classifier|Regressor))\)$"
)


@dataclass
class Use:
    """Of one column."""

    categories: list[Any] = field(default_factory=list)
    """The values that are looked up."""
    allowed: list[Any] | None = None
    """If a lookup fails on all others."""
    thresholds: list[np.ndarray] = field(default_factory=list)
    is_scaled: bool = False
    """Whether rounding comes between the input and a threshold."""
    mean: float = 0
    deviation: float = 1
    """These two are what the model expects, as its scaling shows."""
    numerals: type[int] | type[float] | None = None
    """What a string is parsed as."""
    separator: str | None = None
    """At which a string is split."""
    missing: float | None = None
    """The value that the model takes for a missing one."""
    spreads_nan: bool = False
    """Whether a node gets it that makes no provision for NaN."""


@dataclass
class InputUses:
    columns: dict[int, Use] = field(default_factory=lambda: defaultdict(Use))
    """By the position on the last axis, or that of a map's key in `keys`."""
    width: int = 1
    """With 1, that column stands for all."""
    keys: list[Any] = field(default_factory=list)
    needs_all_keys: bool = False


Uses = Mapping[str, InputUses]
"""By the input's name."""


def has_uses(report: Mapping[str, Any]) -> bool:
    return any(port["type"].startswith(("string", "map ")) for port in report["inputs"]) or any(
        _TELLING_NODE.search(node) for step in report["graph"] for node in step["nodes"]
    )


def find_uses(report: Mapping[str, Any], model: Path | bytes | None) -> Uses:
    """`model` is the ONNX model that `report` describes, if that is at hand."""
    if model is None or not has_uses(report):
        return {}
    try:
        from supple._made_up.tracing import trace_uses
    except ModuleNotFoundError as error:
        raise Error(
            f"making up inputs for this model needs the package {error.name}: pip install onnx"
        ) from error
    return trace_uses(model)
