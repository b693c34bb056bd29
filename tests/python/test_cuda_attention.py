"""How a GPU shares out an attention, and which tiles of keys it skips."""

import numpy as np
import pytest

import stand_in
import supple
from gpu_kernels import SMALL_GPU, Compiled
from onnx_text import parse
from single_node import floats
from test_hidden_keys import LOWEST, SPELLED, attention, band, operands

HEADS = "float[1, 6, s, 24] q, float[1, 2, t, 24] k, float[1, 2, t, 20] v"
# Each reaches tiles of few rows with shared keys, of few rows, and of many.
SIZES = [(1, 700), (40, 300), (260, 260)]


def on_gpu(model, target=SMALL_GPU, **options):
    vm = supple.VM(supple.compile(model, target=target, **options), checked=True)
    return lambda **inputs: vm.run(inputs)["y"]


def work(run, **inputs):
    with stand_in.counting() as counts:
        run(**inputs)
    return counts["matrix products"]


def penalized(seen, penalty):
    return np.float32(np.where(seen, 0, penalty))


@pytest.fixture(scope="module")
def spelled():
    return on_gpu(parse(SPELLED))


def test_a_window_reads_no_tile_outside_it():
    run = on_gpu(
        parse(
            f"""g ({HEADS}, int64[1] filled) => (float[] y) {{ y = Attention
              <scale=1.0, is_causal=1, left_window_size=69>(q, k, v, , , , filled) }}""",
            {"": 25},
        )
    )
    for rows, filled in [(1, 5), (1, 700), (2, 129), (5, 256), (100, 500), (330, 330)]:
        inputs = operands(rows, 1100, heads=6)
        seen = {name: value[:, :, :filled] for name, value in inputs.items()}
        want = attention(**seen, bias=penalized(band(rows, filled, 70), -np.inf))
        inputs["k"][:, :, filled:] = np.nan
        inputs["v"][:, :, filled:] = inputs["v"][:, :, : max(filled - rows - 133, 0)] = np.nan
        np.testing.assert_allclose(run(**inputs, filled=np.int64([filled])), want, atol=2e-5)


@pytest.mark.parametrize("rows", [2, 60, 200])
def test_a_mask_that_must_be_read_is_skipped_at_both_ends(rows):
    text = (
        f"g ({HEADS}, bool[s, t] seen) => (float[] y) {{ y = Attention<scale=1.0>(q, k, v, seen) }}"
    )
    inputs, seen = operands(rows, 900, heads=6), np.zeros((rows, 900), bool)
    seen[:, :500] = band(rows, 500, 40)
    want = attention(**inputs, bias=penalized(seen, -np.inf))
    inputs["v"][:, :, :190] = inputs["v"][:, :, 600:] = np.nan
    np.testing.assert_allclose(on_gpu(parse(text, {"": 23}))(**inputs, seen=seen), want, atol=2e-5)


@pytest.mark.parametrize("penalty", [-np.inf, LOWEST, -1e9, -1e4, -20])
@pytest.mark.parametrize(("rows", "keys"), SIZES)
def test_a_row_that_sees_no_key_keeps_its_meaning(spelled, penalty, rows, keys):
    inputs, bias = operands(rows, keys), penalized(band(rows, keys, 50), penalty)
    np.testing.assert_allclose(
        spelled(**inputs, bias=bias), attention(**inputs, bias=bias), atol=2e-5
    )
    bias[::90] = penalty
    np.testing.assert_allclose(
        spelled(**inputs, bias=bias), attention(**inputs, bias=bias), atol=1e-3
    )


@pytest.mark.parametrize("penalty", [-np.inf, LOWEST, -1e4])
def test_a_spelled_out_mask_saves_the_products_of_hidden_tiles(penalty):
    run, inputs = on_gpu(parse(SPELLED), precision="tf32"), operands(256, 256)
    causal = work(run, **inputs, bias=penalized(band(256, 256, 256), penalty))
    assert causal * 16 == work(run, **inputs, bias=np.zeros((256, 256), np.float32)) * 10


def test_multi_head_attention_skips_its_padded_keys():
    run = on_gpu(
        parse(
            """g (float16[b, s, 32] x, int32[b, s] real) => (y) {
              y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , real) }""",
            {"com.microsoft": 1},
        )
    )
    x, real = np.float16(floats(1, 256, 32)), np.int32([np.arange(256) < 50])
    alone = run(x=x[:, :50], real=real[:, :50])
    np.testing.assert_allclose(run(x=x, real=real)[:, :50], alone, atol=2e-3)
    assert 4 * work(run, x=x, real=real) == work(run, x=x, real=np.ones_like(real))


@pytest.mark.parametrize(("rows", "keys"), SIZES)
def test_a_key_that_outscores_its_penalty_counts(spelled, rows, keys):
    inputs, bias = operands(rows, keys), penalized(band(rows, keys, 50), -1e4)
    inputs["q"][..., 0], inputs["k"][:, :, 3, 0] = 1, 2e4
    want = np.repeat(inputs["v"][:, :, 3:4], rows, 2)
    np.testing.assert_allclose(spelled(**inputs, bias=bias), want, atol=1e-6)


@pytest.mark.parametrize("name", ["k", "v"])
@pytest.mark.parametrize(("rows", "keys"), SIZES)
def test_nan_behind_a_spelled_out_mask_spreads_as_the_graph_says(spelled, name, rows, keys):
    inputs, bias = operands(rows, keys), penalized(band(rows, keys, 50), -np.inf)
    inputs[name][0, 1, 7, 2] = np.nan
    want = attention(**inputs, bias=bias)
    assert np.isnan(want).any()
    np.testing.assert_allclose(spelled(**inputs, bias=bias), want, atol=2e-5)


@pytest.mark.parametrize("shared", ["1", "c"])
def test_beams_that_share_their_keys_have_their_own_masks(shared):
    text = SPELLED.replace("[1, 2, s", "[b, 2, s").replace("[s, t]", "[b, 1, 1, t]")
    run = on_gpu(parse(text.replace("[1, 2, t", f"[{shared}, 2, t")))
    for beams, rows, keys in [(5, 1, 1100), (3, 90, 300), (1, 2, 300)]:
        inputs = operands(rows, keys) | {"q": floats(beams, 2, rows, 24) / 2}
        ends = np.linspace(10, keys, beams).reshape(-1, 1, 1, 1)
        bias = penalized(np.arange(keys) < ends, LOWEST)
        np.testing.assert_allclose(
            run(**inputs, bias=bias), attention(**inputs, bias=bias), atol=2e-5
        )


def test_the_one_query_may_be_gathered():
    text = f"g ({HEADS}, int64[1] i) => (y) {{ a = Gather<axis=2>(q, i) y = Attention(a, k, v) }}"
    inputs = operands(9, 70, heads=6)
    want = attention(inputs["q"][:, :, -1:] / 24**0.5, inputs["k"], inputs["v"], 0)
    run = on_gpu(parse(text, {"": 23}))
    np.testing.assert_allclose(run(**inputs, i=np.int64([-1])), want, atol=2e-5)


DECODERS = {
    "Attention": "y = Attention(q4, k, v)",
    "MultiHeadAttention": "y = com.microsoft.MultiHeadAttention<num_heads=8>(q, k, v)",
    "GroupQueryAttention": """y, keys, values = com.microsoft.GroupQueryAttention
      <num_heads=8, kv_num_heads=SHARED>(q, new_k, new_v, k, v, last, total)""",
}


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90"])
@pytest.mark.parametrize(
    ("operator", "shared"),
    [
        ("Attention", 8),
        ("MultiHeadAttention", 8),
        *(("GroupQueryAttention", n) for n in (1, 2, 4, 8)),
    ],
)
def test_decoding_fills_the_gpu_in_one_launch(operator, shared, target):
    q, k, v = (np.float16(floats(1, *shape, 64)) for shape in [(8, 1), *[(shared, 4096)] * 2])
    want = attention(np.float32(q) / 8, np.float32(k), np.float32(v), 0)
    inputs = {"q4": q, "q": q.reshape(1, 1, -1), "k": k, "v": v}
    inputs |= {"new_k": k[:, :, -1].reshape(1, 1, -1), "new_v": v[:, :, -1].reshape(1, 1, -1)}
    inputs |= {"last": np.int32([4095]), "total": np.array(4096, np.int32)}
    cache, new = f"float16[1, {shared}, t, 64]", f"float16[1, s, {shared * 64}]"
    model = parse(
        f"""g (float16[1, 8, s, 64] q4, float16[1, s, 512] q, {cache} k, {cache} v,
               {new} new_k, {new} new_v, int32[1] last, int32 total) => (y) {{
          {DECODERS[operator].replace("SHARED", str(shared))} }}""",
        {"": 23, "com.microsoft": 1},
    )
    gpu = Compiled(model, target)
    np.testing.assert_allclose(gpu.vm.run(inputs)["y"].ravel(), want.ravel(), atol=5e-4)
    before = gpu.launches(), gpu.blocks()
    gpu.vm.run(inputs)
    assert (gpu.launches() - before[0])["attend_few"] == 1
    assert (gpu.blocks() - before[1])["attend_few"] >= 128
