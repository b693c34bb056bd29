"""The data that breaks numerical shortcuts, made from the tame inputs of a run."""

import numpy as np

from .graph import Value, Wild

_RUNS = (0, 2, 3, 0)
"""Whose shapes the wild runs have. The other two favour sizes of 1 and 0."""


def draw(inputs: list[Value], rng: np.random.Generator) -> tuple[Wild, ...]:
    """Each run has a kind of its own. Some of its inputs stay tame, or are of another kind."""
    free = [value for value in inputs if value.is_free]
    runs = []
    for run, theme in zip(_RUNS, rng.permutation(_KINDS), strict=False):
        candidates = [value for value in free if value.samples[run].size]
        data = {}
        for value in candidates:
            if value is candidates[0] or rng.random() < 0.6:
                sample = value.samples[run]
                x = theme(np.array(sample, np.float64, ndmin=1), rng)
                if rng.random() < 0.2:
                    x = rng.choice(_KINDS)(x, rng)
                largest = float(np.finfo(np.float16 if sample.itemsize == 2 else np.float32).max)
                x = np.where(np.isinf(x), x, np.clip(x, -largest, largest))
                data[value] = x.astype(sample.dtype).reshape(sample.shape)
        if data:
            runs.append(Wild(theme.__name__.strip("_").replace("_", " "), run, data))
    return tuple(runs)


def _spots(x, rng, values):
    """Puts a few of `values` in single elements, or in all the channels of a pixel."""
    for _ in range(rng.integers(1, 4)):
        at = [rng.integers(size) for size in x.shape]
        if x.ndim > 2 and rng.random() < 0.5:
            at[1] = slice(None)
        x[tuple(at)] = rng.choice(values)
    return x


def _outliers(x, rng):
    return _spots(x, rng, [300, -2000, 1e4, -1e8, 1e8, 1e15, 1e30, np.finfo(np.float32).min])


def _non_finite(x, rng):
    return _spots(x, rng, rng.choice([[np.nan] * 2, [np.inf, -np.inf], [-np.inf, np.nan]]))


def _holes(x, rng):
    """In the data, or in a mask of ones. Some are scattered."""
    if rng.random() < 0.4:
        x = np.ones_like(x)
    if rng.random() < 0.2:
        return x * (rng.random(x.shape) < 0.1)
    starts = [(rng.integers(size // 2 + 1), size) for size in x.shape[-2:]]
    x[(..., *(slice(at, at + max(size // 2, 3)) for at, size in starts))] = 0
    return x


def _whole_numbers(x, rng):
    return rng.integers(*rng.choice([(0, 2), (-8, 9), (0, 256)]), x.shape) * 1.0


def _offset(x, rng):
    return (np.rint(2 * x) if rng.random() < 0.5 else x) + rng.choice([100, -1000, 3e4, 1e6])


def _flat_rows(x, rng):
    rows = x.shape[: -rng.integers(1, 3)]
    levels = rng.uniform(-255, 255, rows + (1,) * (x.ndim - len(rows)))
    return np.where(rng.random(levels.shape) < 0.8, levels, x)


def _far_tails(x, rng):
    return rng.uniform(-1, 1, x.shape) * rng.choice([20, 40, 110])


def _uneven_scales(x, rng):
    axis = rng.integers(x.ndim)
    shape = [size if i == axis else 1 for i, size in enumerate(x.shape)]
    return x * 10.0 ** (rng.uniform(-1, 0.5, shape) * rng.choice([2, 6, 20]))


_KINDS = [
    *(_outliers, _non_finite, _holes, _whole_numbers),
    *(_offset, _flat_rows, _far_tails, _uneven_scales),
]
