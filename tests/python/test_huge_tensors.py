"""Each kind of CPU schedule, on a tensor of more than 2^31 elements.

The input is zeros, whose pages take no memory, with a few marks on both sides of element 2^31. Each
model runs with dynamic dims, and with fixed ones, whose ranges let indices be narrowed to 32 bits.
"""

import numpy as np
import pytest

import supple
from onnx_text import parse
from test_schedules import normal, whole

pytestmark = pytest.mark.deep

ROWS, COLUMNS = 66_048, 32_768
SIZE = ROWS * COLUMNS
MARKS = np.int64([5, 2**31 - 1, 2**31, 2**31 + 64 * COLUMNS + 3, SIZE - 1])
VALUES = np.uint8([2, 3, 5, 4, 7])
TYPES = {np.uint8: "uint8", np.bool_: "bool", np.float16: "float16"}


def marked(*shape, dtype=np.uint8):
    x = np.zeros(SIZE, dtype)
    x[MARKS] = VALUES
    return x.reshape(shape)


def find(y):
    """The positions and the values of what is not zero."""
    positions = np.flatnonzero(y.view(np.bool_))
    return positions.tolist(), y.flat[positions].tolist()


@pytest.fixture(params=["dynamic", "fixed"])
def run(request):
    def run_graph(nodes, x, free=1, workload=None, **weights):
        """Gives `y`. The first `free` axes of `x` are the dynamic ones."""
        dims = [f"d{i}" if i < free and request.param == "dynamic" else str(extent)
                for i, extent in enumerate(x.shape)]  # fmt: skip
        text = f"g ({TYPES[x.dtype.type]}[{', '.join(dims)}] x) => (y) {{ {nodes} }}"
        made = parse(text, **{name: np.asarray(w) for name, w in weights.items()})
        vm = supple.VM(supple.compile(made), 2, profile=True)
        y = vm.run({"x": x})["y"]
        assert not workload or any(workload in call.workload for call in vm.profile().calls)
        return y

    return run_graph


def test_element_wise_work(run):
    y = run("y = Add(x, x)", marked(ROWS, COLUMNS), 2)
    assert find(y) == (MARKS.tolist(), (2 * VALUES).tolist())


def test_reversing_and_padding(run):
    nodes = "back = Slice(x, last, before, last, last)  y = Pad(back, pads)"
    y = run(nodes, marked(SIZE), last=[-1], before=[-(2**62)], pads=[3, 9])
    assert find(y) == ((SIZE + 2 - MARKS[::-1]).tolist(), VALUES[::-1].tolist())


def test_lanes_that_lie_far_apart(run):
    x = marked(ROWS, COLUMNS)
    nodes = "turned = Transpose(x)  y = Slice(turned, first, end, first, steps)"
    y = run(nodes, x, 2, first=[0, 1], end=[SIZE, SIZE], steps=[COLUMNS - 1, 4369])
    np.testing.assert_array_equal(y, x.T[:: COLUMNS - 1, 1::4369])
    assert y.any()


def test_gathers(run):
    at = np.tile(np.concatenate([MARKS, MARKS - SIZE]), 5)
    np.testing.assert_array_equal(
        run("y = Gather(x, at)", marked(SIZE), at=at), np.tile(VALUES, 10)
    )
    rows, columns = np.divmod(MARKS, COLUMNS)
    y = run("y = GatherND(x, at)", marked(ROWS, COLUMNS), 2, at=np.stack([rows, columns], 1))
    np.testing.assert_array_equal(y, VALUES)


def test_a_scatter(run):
    y = run("y = ScatterElements(x, at, new)", marked(SIZE), at=MARKS[2:], new=VALUES[2:] + 1)
    assert find(y) == (MARKS.tolist(), [2, 3, 6, 5, 8])


@pytest.mark.parametrize(("shape", "axis"), [((ROWS, COLUMNS), 1), ((3, SIZE // 3), 0)])
def test_reductions_along_rows_and_across_them(run, shape, axis):
    y = run("y = ReduceMax<keepdims = 0>(x, axes)", marked(*shape), 2, axes=[axis])
    want = sorted(zip(np.unravel_index(MARKS, shape)[1 - axis], VALUES, strict=True))
    assert list(zip(*find(y), strict=True)) == want


def test_one_sum_of_everything(run):
    nodes = "real = Cast<to = 1>(x)  more = Add(real, one)  y = ReduceSum(more)"
    assert run(nodes, marked(SIZE), one=np.float32(1)) == np.float32(SIZE + int(VALUES.sum()))


def test_the_routines_of_the_vm():
    made = parse("g (uint8[n] x, bool[n] mask) => (y, z) { y = ArgMax(x)  z = NonZero(mask) }")
    got = supple.VM(supple.compile(made)).run({"x": marked(SIZE), "mask": marked(SIZE, dtype=bool)})
    assert (got["y"].tolist(), got["z"].tolist()) == ([SIZE - 1], [MARKS.tolist()])


@pytest.mark.parametrize(
    ("nodes", "dtype"),
    [("y = MatMulInteger(x, w)", np.int8), ("a = Cast<to = 1>(x)  y = MatMul(a, w)", np.float32)],
    ids=["read in place", "computed"],
)
def test_a_left_operand(run, nodes, dtype):
    w = (whole(COLUMNS, 2) + 0.5 * (dtype == np.float32)).astype(dtype)
    want = np.zeros((ROWS, 2))
    want[MARKS // COLUMNS] = VALUES[:, None] * w[MARKS % COLUMNS]
    y = run(nodes, marked(ROWS, COLUMNS), workload="dense", w=w)
    np.testing.assert_array_equal(y, want)


@pytest.mark.parametrize("rows", [1, 3], ids=["read in place", "packed"])
def test_a_right_operand(run, rows):
    x, a = marked(ROWS // 16, 16, COLUMNS), whole(rows, 16) + 4
    nodes = "b = Cast<to = 1>(x)  p = MatMul(a, b)  y = Cast<to = 2>(p)"
    y = run(nodes, x, workload="matmul", a=a)
    for batch in MARKS // (16 * COLUMNS):
        np.testing.assert_array_equal(y[batch], a @ x[batch])


def test_the_result_of_a_product(run):
    x, w = np.zeros((ROWS, 1), np.uint8), np.zeros((1, COLUMNS), np.int8)
    x[-1], w[0, -1] = 3, 5
    y = run("p = MatMulInteger(x, w)  y = Cast<to = 2>(p)", x, workload="dense", w=w)
    assert find(y) == ([SIZE - 1], [15])


def test_attention(run):
    x, q = marked(SIZE // 4096, 64, 64), whole(1, 5, 64)
    nodes = """some = Slice(x, first, end, axes, step)  v = Cast<to = 1>(some)
        k = Transpose<perm = [0, 2, 1]>(v)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)"""
    y = run(nodes, x, workload="attention", q=q, first=[0], end=[SIZE], axes=[0], step=[512])
    v = x[::512].astype(np.float64)
    weights = np.exp(q @ v.swapaxes(1, 2))
    np.testing.assert_allclose(y, weights / weights.sum(2, keepdims=True) @ v, atol=1e-5)
    assert y[1024:].any()


def channels_last(node):
    return f"i = Transpose<perm = [0, 3, 1, 2]>(x)  {node}  y = Transpose<perm = [0, 2, 3, 1]>(o)"


@pytest.mark.parametrize(
    ("node", "k"),
    [
        ("o = ConvInteger<strides = [64, 64]>(i, k)", np.ones((16, 16, 2, 2), np.int8)),
        (
            "f = Cast<to = 1>(i)  o = Conv<strides = [64, 64], group = 16>(f, k)",
            np.ones((16, 1, 2, 2), np.float32),
        ),
        ("o = MaxPool<strides = [64, 64], kernel_shape = [2, 2]>(i)", 0),
    ],
    ids=["direct", "depthwise", "pool"],
)
def test_windows(run, node, k):
    x = marked(1, ROWS, COLUMNS // 16, 16)
    want = x[:, ::64, ::64]  # The marks that any window covers lie in its first tap.
    if "Integer" in node:
        want = want.sum(3, keepdims=True).repeat(16, 3)
    np.testing.assert_array_equal(run(channels_last(node), x, 3, k=k), want)
    assert want[0, 1024:].any()


def test_winograd(run):
    x = marked(1, ROWS, COLUMNS // 16, 16, dtype=np.float16)
    k = (normal(16, 16, 3, 3) / 100).astype(np.float16)
    k[:, :, 1, 1] = np.eye(16)
    node = "c = Conv<pads = [1, 1, 1, 1]>(i, k)  o = Greater(c, one)"
    y = run(channels_last(node), x, 3, k=k, one=np.float16(1))
    assert find(y)[0] == MARKS.tolist()
