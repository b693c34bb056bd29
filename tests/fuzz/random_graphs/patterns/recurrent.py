"""LSTM, GRU and RNN."""

import numpy as np

from ..builder import FLOAT
from ..graph import fixed, is_static
from . import pattern

_GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}


@pattern(1.5)
def recurrence(g):
    x = g.find(
        lambda x: (
            x.dtype == FLOAT and x.rank == 3 and is_static(x.shape[2]) and all(map(min, x.shape))
        )
    )
    x = x or g.input([g.symbol(13, least=1), g.dim(13, least=1), fixed(g.size(33))])
    steps, batch, (width, *_) = x.shape
    op, hidden = g.choice(list(_GATES)), g.size(33)
    direction = g.choice(["bidirectional", "forward", "reverse"])
    sides, rows = 1 + (direction == "bidirectional"), _GATES[op] * hidden
    states = 1 + (op == "LSTM")

    def maybe(make):
        return make() if g.chance(0.5) else None

    def lengths(run):
        return g.numbers.integers(steps[run], size=batch[run]) + 1

    results = g.op(
        op,
        x,
        g.weights(sides, rows, width, fan_in=width),
        g.weights(sides, rows, hidden, fan_in=4 * hidden),
        maybe(lambda: g.weights(sides, 2 * rows, fan_in=4)),
        maybe(lambda: g.drawn(lengths, np.int32)),
        *(maybe(lambda: g.shaped([fixed(sides), batch, fixed(hidden)])) for _ in range(states)),
        maybe(lambda: g.weights(sides, 3 * hidden, fan_in=9)) if op == "LSTM" else None,
        hidden_size=hidden,
        direction=direction,
        linear_before_reset=g.randint(0, 1) if op == "GRU" else None,
        outputs=1 + states,
    )
    return g.sample(results, g.randint(1, len(results)))
