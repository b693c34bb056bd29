"""A GPU keeps the same chains in float32 as the CPU does, and its norms are as exact."""

import numpy as np
import pytest

from gpu_kernels import Compiled, model, normal, whole
from test_statistics import NORMS, assert_normalizes, norm


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_products_take_float16_and_give_float32(precision):
    made = model(
        """g (float16[m, 32] x) => (float16[m, 24] y) {
          a = Mul(x, large)  sums = MatMul(a, w)  squares = Mul(sums, sums)
          root = Sqrt(squares)  y = Div(root, large) }""",
        w=whole(32, 24).astype(np.float16),
        large=np.float16(4096),
    )
    gpu = Compiled(made, precision=precision)
    assert gpu.tensor_cores == {"f16"}
    gpu.check(x=whole(20, 32).astype(np.float16))


def test_attention_in_float16_stays_one_kernel_on_tensor_cores():
    made = model(
        """g (float16[b, n, 32] x) => (float16[b, n, 32] y) {
          q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
          query = Reshape(q, same)  key = Transpose<perm = [0, 2, 1]>(k)  value = Reshape(v, same)
          scores = MatMul(query, key)  shares = Softmax(scores)  y = MatMul(shares, value) }""",
        same=[0, 0, 32],
        **{f"w{name}": np.float16(normal(i + 1, 32, 32)[0] / 9) for i, name in enumerate("qkv")},
    )
    gpu = Compiled(made)
    assert gpu.tensor_cores == {"f16"}
    gpu.check(3e-3, "attend", x=normal(8, 40, 32).astype(np.float16))


def test_a_norm_of_scores():
    made = model(
        """g (float[b, n, 16] q, float[b, 16, 24] k, float[b, 24, 16] v) => (float[b, n, 16] y) {
          scores = MatMul(q, k)  shares = LayerNormalization(scores, ones)
          y = MatMul(shares, v) }""",
        ones=np.ones(24, np.float32),
    )
    Compiled(made).check(
        1e-5, "attend", q=normal(8, 40, 16), k=normal(8, 16, 24), v=normal(8, 24, 16)
    )


@pytest.mark.parametrize("name", ["layer", "written out"])
def test_flat_rows_and_large_offsets(name):
    assert_normalizes(Compiled(norm(NORMS[name])).vm)
