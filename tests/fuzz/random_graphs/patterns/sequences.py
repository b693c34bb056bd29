"""Sequences of tensors."""

import numpy as np

from ..builder import FLOAT
from ..evaluate import require
from . import pattern
from .control import loop, trip_count
from .elementwise import unary
from .integers import cast


def _consume(g, sequence, axis):
    """Something from a sequence that is never empty, whose members differ only along `axis`."""
    position = g.drawn(lambda run: g.randrange(-(n := len(sequence.samples[run])), n))
    forms = [
        lambda: g.ConcatFromSequence(sequence, axis=axis),
        lambda: g.ConcatFromSequence(sequence, axis=axis),
        lambda: g.SequenceAt(sequence, position),
        lambda: g.SequenceLength(g.SequenceErase(sequence, position)),
        lambda: sequence,
    ]
    return g.choice(forms)()


@pattern(0.7)
def constructed(g):
    x = g.pick(1)
    axis = g.axis(x)
    first = g.SequenceConstruct(x, g.Slice(unary(g, x), [1], [4], [axis]))
    position = np.int64(g.randint(-2, 2)) if g.chance(0.5) else None
    second = g.SequenceInsert(first, unary(g, x), position)
    # The first sequence must not see what was inserted into the second.
    return [_consume(g, sequence, axis) for sequence in g.choice([[second], [first, second]])]


@pattern(0.7)
def pieces(g):
    x = g.pick(1)
    axis = g.axis(x, least=1)
    if g.chance(0.5):
        return _consume(g, g.SplitToSequence(x, np.int64(g.randint(1, 5)), axis=axis), axis)
    rows = g.SplitToSequence(x, axis=axis, keepdims=0)
    return g.ConcatFromSequence(rows, axis=g.randrange(x.rank), new_axis=1)


@pattern(0.7)
def appended_in_loop(g):
    require(not g.scope)
    x = g.pick(1, 3)
    axis = g.axis(x)

    def step(i, sequence):
        part = g.Slice(x, g.Unsqueeze(i, [0]), [1000], [axis]) if g.chance(0.5) else x
        return [g.SequenceInsert(sequence, g.Add(unary(g, part), cast(g, i, FLOAT)))]

    [sequence] = loop(g, trip_count(g, x, least=1), [g.SequenceEmpty()], step)
    return _consume(g, sequence, axis)
