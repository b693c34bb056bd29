"""Tells a classifier's label that is wrong from one whose score ties with the winner's."""

import copy
from itertools import combinations
from typing import Any

import numpy as np
import onnx

from supple._verify.choices import SLACK
from supple._verify.compare import tolerance_for

_AFTER_DECIDING = ("post_transform", "prob_a", "prob_b")


def with_raw_scores(node: onnx.NodeProto, scores: str) -> onnx.NodeProto:
    """A copy that gives the scores from which it decides. Probabilities saturate into ties."""
    raw = copy.deepcopy(node)
    del raw.attribute[:]
    raw.attribute.extend(each for each in node.attribute if each.name not in _AFTER_DECIDING)
    raw.name = node.name and scores
    raw.output[:] = [f"{scores}.label", scores]
    return raw


def mislabelled(
    node: onnx.NodeProto,
    got: np.ndarray,
    want: np.ndarray,
    scores: np.ndarray,
    tolerance: float | None,
) -> np.ndarray:
    """Where the label in `got` is another than in `want`, and the raw `scores` are no near tie."""
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    listed = next(v for name, v in attributes.items() if name.startswith("classlabels_") and v)
    labels = [each.decode() if isinstance(each, bytes) else each for each in listed]
    wrong = np.asarray(got != want)
    for row in np.flatnonzero(wrong):
        if got.flat[row] in labels and want.flat[row] in labels:
            ours, theirs = labels.index(got.flat[row]), labels.index(want.flat[row])
            margin = _margin(attributes, scores[row], ours, theirs, len(labels))
            # Of two classes the score is the margin itself, and says nothing about its terms.
            peak = np.abs(scores[row]).max(initial=1 if len(labels) == 2 else 0)
            wrong.flat[row] = not margin <= SLACK * tolerance_for(scores, tolerance) * peak
    return wrong


def _margin(
    attributes: dict[str, Any], scores: np.ndarray, ours: int, theirs: int, classes: int
) -> float:
    """By how much a score would have to move for the other class to win."""
    if attributes.get("vectors_per_class") and classes > 2:
        # Each pair of classes has a score, whose sign is a vote.
        pairs = combinations(range(classes), 2)
        votes = [
            score for score, pair in zip(scores, pairs, strict=False) if {ours, theirs} & {*pair}
        ]
        return float(np.abs(votes).min())
    if attributes.get("vectors_per_class"):
        return float(np.abs(scores).min())
    if len(scores) < classes or len(attributes.get("intercepts", ())) == 1:
        return float(abs(scores[-1]))
    return float(abs(scores[ours] - scores[theirs]))
