"""Matrix products, with producers and epilogues to fuse."""

from ..graph import fixed, is_static
from . import pattern
from .elementwise import same_shape


def _rows(g):
    if g.chance(0.5):
        return g.pick(2, 4)
    batch = [g.dim(3)] if g.chance(0.4) else []
    return g.input([*batch, g.symbol(g.choice([13, 37, 97])), fixed(g.size(97))])


def linear(g, x, columns: int):
    """A product with constant weights, where the depth allows them."""
    depth = x.shape[-1]
    if not is_static(depth):
        return g.MatMul(x, g.Mul(g.shaped([depth, fixed(columns)]), 0.25))
    draw = g.choice([g.weights, g.filters])
    product = g.MatMul(x, draw(depth[0], columns, fan_in=depth[0]))
    return g.Add(product, g.weights(columns)) if g.chance(0.6) else product


@pattern(3)
def layers(g):
    x = same_shape(g, _rows(g), 1)
    for _ in range(g.choice([1, 1, 2])):
        x = same_shape(g, linear(g, x, g.size(97)))
    return x


@pattern(2)
def computed_operands(g):
    a = same_shape(g, g.pick(2, 4), 1)
    batch = [
        g.choice([dim, dim, fixed(1), tuple(g.choice([n, 1]) for n in dim)]) for dim in a.shape[:-2]
    ]
    batch = batch[g.randint(0, len(batch)) :] if batch else g.choice([[], [g.dim(3)]])
    if g.chance(0.5):
        b = g.shaped([*batch, a.shape[-1], g.dim(65)])
    else:
        b = swap_last(g, g.shaped([*batch, g.dim(65), a.shape[-1]]))
    return same_shape(g, g.Mul(g.MatMul(a, same_shape(g, b, 1)), 0.25))


def swap_last(g, x):
    return g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


@pattern(0.7)
def with_itself(g):
    x = g.pick(2, 4)
    return g.Mul(g.MatMul(*g.sample([x, swap_last(g, x)], 2)), 0.125)


@pattern(0.7)
def with_vector(g):
    x = g.pick(1, 4)
    if x.rank == 1 or g.chance(0.5):
        return g.MatMul(x, g.shaped(x.shape[-1:]))
    return g.MatMul(g.shaped([x.shape[-2]]), x)


@pattern(1.5)
def gemm(g):
    a = g.pick(2, 2)
    flip_a, flip_b = g.randint(0, 1), g.randint(0, 1)
    rows, depth = a.shape[::-1] if flip_a else a.shape
    columns = g.dim(65)
    b = g.shaped([columns, depth] if flip_b else [depth, columns])
    bias = g.choice([None, [], [columns], [rows, fixed(1)], [rows, columns]])
    scales = {"alpha": g.choice([None, 0.25]), "beta": g.choice([None, -0.5])}
    c = None if bias is None else g.shaped(bias)
    return same_shape(g, g.Gemm(a, b, c, transA=flip_a, transB=flip_b, **scales))


@pattern()
def gated(g):
    """Two products of one operand that meet again."""
    x, columns = _rows(g), g.size(65)
    return g.Mul(g.Sigmoid(linear(g, x, columns)), linear(g, x, columns))


@pattern()
def siblings(g):
    """Products of one tensor, most of which are only rearranged."""
    x = _rows(g)
    uses = [
        lambda y: swap_last(g, y),
        lambda y: g.Mul(y, 0.5),
        lambda y: g.Unsqueeze(y, [1]),
        g.Relu,
    ]
    return [g.choice(uses)(linear(g, x, g.size(65))) for _ in range(g.randint(2, 3))]
