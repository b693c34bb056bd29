"""LSTM, GRU and RNN."""

import operator

import numpy as np

from ..ball import Ball, Undecided, select, stack
from . import rule
from .elementwise import apply
from .products import product, swapped


@rule("GRU", "LSTM", "RNN")
def recurrence(node, x, w, r, bias=None, lengths=None, h=None, c=None, peepholes=None):
    if "activations" in node.attributes:
        raise Undecided
    steps, batch, _ = x.shape
    sides, rows, hidden = r.shape
    zeros = Ball.of(np.zeros((sides, batch, hidden), x.dtype))
    bias = bias or Ball.of(np.zeros((sides, 2 * rows), x.dtype))
    peepholes = peepholes or Ball.of(np.zeros((sides, 3 * hidden), x.dtype))
    lengths = np.full(batch, steps) if lengths is None else lengths
    results = []
    for side in range(sides):
        part = operator.itemgetter(side)
        inner, outer = _split(bias.moved(part), 2)
        inputs = product(x.finite(), swapped(w.moved(part)), inner)
        state = [(given or zeros).finite().moved(part) for given in (h, c)]
        history = [None] * steps
        is_backward = side == 1 or node.attributes["direction"] == "reverse"
        for step in range(steps)[:: -1 if is_backward else 1]:
            weights = r.moved(part), outer, peepholes.moved(part)
            new = _cell(node, inputs.moved(operator.itemgetter(step)), *state, *weights)
            is_live = (step < lengths)[:, None]
            state = [select(is_live, *pair) for pair in zip(new, state, strict=True)]
            history[step] = select(is_live, new[0], x.like(0))
        results.append([stack(history, 0), *state])
    histories, *states = zip(*results, strict=True)
    return [stack(histories, 1), *(stack(state, 0) for state in states)]


def _split(x, count):
    return [x.moved(lambda array, i=i: np.split(array, count, -1)[i]) for i in range(count)]


def _cell(node, x, h, c, r, bias, peepholes):
    """The next hidden state and cell."""
    recurrent = product(h, swapped(r), bias)
    if node.op == "RNN":
        return apply("Tanh", x + recurrent), c
    if node.op == "LSTM":
        (i, o, f, candidate), (p_i, p_o, p_f) = _split(x + recurrent, 4), _split(peepholes, 3)
        i, f = apply("Sigmoid", i + p_i * c), apply("Sigmoid", f + p_f * c)
        c = f * c + i * apply("Tanh", candidate)
        return apply("Sigmoid", o + p_o * c) * apply("Tanh", c), c
    update, reset, _ = _split(apply("Sigmoid", x + recurrent), 3)
    if node.attributes["linear_before_reset"]:
        memory = reset * _split(recurrent, 3)[2]
    else:
        memory = product(reset * h, _split(swapped(r), 3)[2], _split(bias, 3)[2])
    candidate = apply("Tanh", _split(x, 3)[2] + memory)
    y = (-update + 1) * candidate + update * h
    # It may be spelled candidate + update * (h - candidate).
    return y.widened(4 * y.unit * candidate.size), c
