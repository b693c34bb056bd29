"""A language model's perplexity on a text that every Python has."""

from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from .engines import Arrays

WINDOW, WINDOWS = 512, 4
Tokens = NDArray[np.int64]


def language_reference(tokenizer: Path) -> Tokens:
    """Python's language reference, on the execution model and on the standard types."""
    words = (topics["execmodel"] + topics["types"]).split()
    ids = Tokenizer.from_file(str(tokenizer)).encode(" ".join(words)).ids
    return np.array(ids[: WINDOW * WINDOWS], np.int64)


def perplexity(run: Callable[[Tokens], Arrays], text: Tokens) -> float:
    """`run` gives the outputs for a window of the text, with nothing before it."""
    losses = []
    for window in text.reshape(-1, WINDOW):
        logits = run(window)["logits"][0, :-1]
        logits = logits - logits.max(axis=1, keepdims=True)
        totals = np.exp(logits).sum(axis=1, dtype=np.float64)
        losses.append(np.log(totals) - logits[np.arange(WINDOW - 1), window[1:]])
    return float(np.exp(np.mean(losses)))
