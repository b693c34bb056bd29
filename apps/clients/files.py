"""A library that tells the types of files."""

from pathlib import Path

import numpy as np
from magika import Magika

from .material import minilm
from .runner import Results


def magika(folder: Path) -> Results:
    paths = [Path(__file__), *(minilm(folder) / name for name in ("config.json", "vocab.txt"))]
    found = Magika().identify_paths(paths)
    yield "types", " ".join(each.output.label for each in found)
    yield "scores", np.array([each.score for each in found])
