"""English text that every Python has."""

from pydoc_data.topics import topics

import numpy as np


def paragraphs() -> list[str]:
    """The prose of Python's language reference, in an order that is random but fixed."""
    parts = {" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")}
    prose = [each for each in parts if sum(map(str.isalpha, each)) > 0.7 * len(each)]
    long_enough = sorted(each for each in prose if len(each) > 20)
    return [str(each) for each in np.random.default_rng(0).permutation(long_enough)]
