"""Chooses a token from its logits."""

import math
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from supple import _arguments
from supple._core import Error


class Sampler:
    """Divides the logits by the temperature, and keeps the `top_k` likeliest tokens. Of those it
    keeps the fewest that hold `top_p` of their probability, and draws one."""

    def __init__(
        self,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
    ) -> None:
        if not _is_number(temperature) or not 0 <= temperature < math.inf:
            raise _arguments.refusal("temperature", "a number from 0 on", temperature)
        if not _is_number(top_p) or not 0 < top_p <= 1:
            raise _arguments.refusal("top_p", "a number above 0, and at most 1", top_p)
        self._temperature, self._top_p = float(temperature), float(top_p)
        self._top_k = 0 if top_k is None else _arguments.integer("top_k", top_k, 0, 2**63 - 1)
        seed = None if seed is None else _arguments.integer("seed", seed, 0, 2**64 - 1)
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: NDArray[np.float32]) -> int:
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise Error(f"the model's logits hold {logits[best]}")
        if self._temperature == 0:
            return best
        tokens = np.arange(len(logits))
        if 0 < self._top_k < len(logits):
            tokens = np.sort(np.argpartition(-logits, self._top_k - 1)[: self._top_k])
        if self._top_p < 1:
            tokens = tokens[np.argsort(-logits[tokens], kind="stable")]
        with np.errstate(over="ignore"):
            scaled = (logits[tokens].astype(np.float64) - logits[best]) / self._temperature
        totals = np.exp(scaled).cumsum()
        last = totals.searchsorted(self._top_p * totals[-1])
        return int(tokens[totals.searchsorted(self._random.random() * totals[last], "right")])


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
