"""Makes up columns of a table, texts and maps, after what the model does with them."""

from contextlib import suppress
from typing import Any

import numpy as np

from supple._made_up.uses import InputUses, Use
from supple._types import STRING, holds_strings

_WORDS = ("", "unseen", "Two Words", "naïve", "日本語", "a", "the", "ZEBRA")
_UNSEEN_SHARE = 0.15
_ON_THRESHOLD_SHARE = 0.15
_MISSING_SHARE = 0.05
_PRESENT_SHARE = 0.8
"""Of a map's keys."""
_MOST_KEYS = 200
_MOST_WORDS = 8
_MOST_CATEGORIES = 2000
"""That one column of one input set draws from."""
_LARGEST_THRESHOLD = 1e30
"""Converters stand in for infinity with larger ones."""
_SMALL = 4


class Features:
    """Unless they `are_usual`, a number is now and then missing, where the model provides for that.

    With `numerals`, strings are numbers unless something else is known about them.
    """

    def __init__(self, random: np.random.Generator, *, are_usual: bool, numerals: bool) -> None:
        self._random = random
        self._are_usual = are_usual
        self._numerals = numerals

    def tensor(self, plain: np.ndarray, uses: InputUses) -> np.ndarray:
        """Where nothing is known about a column of numbers, it stays as in `plain`."""
        if not plain.size or not (uses.columns or holds_strings(plain.dtype)):
            return plain
        width = uses.width if plain.shape[-1:] == (uses.width,) else 1
        table = plain.reshape(-1, width).copy()
        for column in range(width):
            table[:, column] = self._column(table[:, column], uses.columns.get(column, Use()))
        return table.reshape(plain.shape)

    def map(self, keys: np.dtype[Any], values: np.dtype[Any], uses: InputUses) -> dict[Any, Any]:
        """Never empty, which ONNX Runtime refuses."""
        known = uses.keys or (_WORDS[1:] if holds_strings(keys) else range(_SMALL))
        positions = np.arange(len(known))
        if not uses.needs_all_keys:
            count = min(max(round(_PRESENT_SHARE * len(known)), 1), _MOST_KEYS)
            positions = self._random.permutation(positions)[:count]
        entries = [(known[at], uses.columns.get(at, Use())) for at in positions.tolist()]
        if uses.keys and not uses.needs_all_keys:
            entries.append((_WORDS[1] if holds_strings(keys) else max(uses.keys) + 1, Use()))
        return {
            key: self._column(self._random.standard_normal(1).astype(values), use).tolist()[0]
            for key, use in entries
        }

    def _column(self, plain: np.ndarray, use: Use) -> np.ndarray:
        if holds_strings(plain.dtype):
            return self._strings(len(plain), use)
        return plain if plain.dtype.kind == "b" else self._numbers(plain, use)

    def _strings(self, count: int, use: Use) -> np.ndarray:
        words = self._known(STRING, use.categories if use.allowed is None else use.allowed)
        if not words.size and (use.numerals or self._numerals):
            plain = self._random.standard_normal(count).round(3)
            plain = plain if use.numerals is float else (10 * plain).astype(np.int64)
            numbers = self._numbers(plain, use)
            return np.array([*map(str, numbers.tolist())], STRING)
        if use.separator is None:
            return self._words(count, words, use)
        lengths = self._random.integers(1, _MOST_WORDS, count, endpoint=True)
        return np.array([use.separator.join(self._words(n, words, use)) for n in lengths], STRING)

    def _words(self, count: int, known: np.ndarray, use: Use) -> np.ndarray:
        others = self._random.choice(np.array(_WORDS, STRING), count)
        if not known.size:
            return others
        takes_others = use.allowed is None and not use.numerals
        unseen = self._some(count, _UNSEEN_SHARE * takes_others)
        unseen[:1] &= not self._are_usual
        return np.where(unseen, others, self._random.choice(known, count))

    def _numbers(self, plain: np.ndarray, use: Use) -> np.ndarray:
        count, dtype = len(plain), plain.dtype
        if use.allowed and (allowed := self._known(dtype, use.allowed)).size:
            return self._random.choice(allowed, count)
        is_float = dtype.kind not in "iu"
        thresholds = np.concatenate([[], *use.thresholds])
        thresholds = thresholds[np.abs(thresholds) < _LARGEST_THRESHOLD]
        values = plain
        if (use.mean, use.deviation) != (0, 1):
            values = _cast(self._random.normal(use.mean, use.deviation, count), dtype)
        if thresholds.size:
            values = _cast(self._around(thresholds, count, is_float, use.is_scaled), dtype)
        if (categories := self._known(dtype, use.categories)).size:
            share = 0.5 if thresholds.size else 1 - _UNSEEN_SHARE
            values = np.where(
                self._some(count, share), self._random.choice(categories, count), values
            )
        is_harmful = use.missing != use.missing and use.spreads_nan
        if use.missing is not None and not (self._are_usual or is_harmful):
            for missing in _as(dtype, [use.missing]):
                values = np.where(self._some(count, _MISSING_SHARE), missing, values)
        return values

    def _around(
        self, thresholds: np.ndarray, count: int, is_float: bool, is_scaled: bool
    ) -> np.ndarray:
        """Each is beside a threshold or on it. Those that more nodes test come up more often."""
        chosen = self._random.choice(thresholds, count)
        if not is_float:
            return np.asarray(np.floor(chosen) + self._random.integers(-1, 1, count, endpoint=True))
        edges = np.unique(thresholds)
        margin = np.ptp(edges) / len(edges) or max(abs(edges[0]), 1)
        edges = np.concatenate([[edges[0] - margin], edges, [edges[-1] + margin]])
        neighbours = edges[np.searchsorted(edges, chosen) + self._random.choice([-1, 1], count)]
        shares = self._random.uniform(0.1, 0.9, count)
        # After rounding, either side of a threshold would be right.
        shares[self._some(count, 0 if is_scaled else _ON_THRESHOLD_SHARE)] = 0
        return np.asarray(chosen + shares * (neighbours - chosen))

    def _known(self, dtype: np.dtype[Any], categories: list[Any]) -> np.ndarray:
        if len(categories) > _MOST_CATEGORIES:
            chosen = self._random.integers(len(categories), size=_MOST_CATEGORIES)
            categories = [categories[position] for position in chosen]
        return _as(dtype, categories)

    def _some(self, count: int, share: float) -> np.ndarray:
        return self._random.random(count) < share


def _cast(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = np.clip(np.rint(values), limits.min, np.nextafter(float(limits.max), 0))
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def _as(dtype: np.dtype[Any], categories: list[Any]) -> np.ndarray:
    """Those that an input of this type can be. A number may be looked up as its text."""
    if holds_strings(dtype):
        return np.array([each for each in categories if isinstance(each, str)], STRING)
    numbers = []
    for each in (
        dict.fromkeys(each for each in categories if not isinstance(each, str)) or categories
    ):
        with suppress(ValueError, OverflowError), np.errstate(over="ignore"):
            numbers.append(dtype.type(each))
    return np.array(numbers, dtype)
