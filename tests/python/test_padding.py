"""Rows that no output reads are not computed: padding, and all but the position that is taken."""

import re

import numpy as np
import onnxruntime
import pytest

import supple
from onnx_text import parse
from single_node import RANDOM

WIDTH, INNER = 16, 40
LOWEST = "-3.4028235e38"


def added(penalty):
    return f"""real = Cast<to=1>(keys)  gaps = Sub(one, real)
      penalty = Constant<value_float={penalty}>()  bias = Mul(gaps, penalty)"""


# Each has what precedes the layers, and what makes "masked#" of a layer's "scores#".
MASKS = {
    "lowest": (added(LOWEST), "masked# = Add(scores#, bias)"),
    "ten thousand": (added("-10000.0"), "masked# = Add(scores#, bias)"),
    "weak": (added("-4.0"), "masked# = Add(scores#, bias)"),
    "infinite": (
        "seen = Cast<to=9>(keys)  bias = Where(seen, zero, hidden)",
        "masked# = Add(scores#, bias)",
    ),
    "filled": (
        f"seen = Cast<to=9>(keys)  gap = Not(seen)  low = Constant<value_float={LOWEST}>()",
        "masked# = Where(gap, low, scores#)",
    ),
    "causal": (
        f"""seen = Cast<to=9>(keys)  down = Unsqueeze(places, second)
        early = LessOrEqual(places, down)  both = And(seen, early)
        low = Constant<value_float={LOWEST}>()  bias = Where(both, zero, low)""",
        "masked# = Add(scores#, bias)",
    ),
    "relative": (
        f"""{added(LOWEST)}  down = Unsqueeze(places, second)  apart = Sub(places, down)
        buckets = Gather(relative, apart)  by_head = Transpose<perm=[2, 0, 1]>(buckets)
        shift = Add(by_head, bias)""",
        "masked# = Add(scores#, shift)",
    ),
}
LAYER = """
  q# = MatMul(x#, wq)  k# = MatMul(x#, wk)  v# = MatMul(x#, wv)
  qs# = Reshape(q#, split)  ks# = Reshape(k#, split)  vs# = Reshape(v#, split)
  qt# = Transpose<perm=[0, 2, 1, 3]>(qs#)  kt# = Transpose<perm=[0, 2, 3, 1]>(ks#)
  vt# = Transpose<perm=[0, 2, 1, 3]>(vs#)
  raw# = MatMul(qt#, kt#)  scores# = Mul(raw#, scale)
  {masking}
  p# = Softmax(masked#)  mixed# = MatMul(p#, vt#)
  back# = Transpose<perm=[0, 2, 1, 3]>(mixed#)  merged# = Reshape(back#, whole)
  up# = MatMul(merged#, wide)  bent# = Relu(up#)  down# = MatMul(bent#, narrow)
  sum# = Add(down#, x#)  x{next} = LayerNormalization(sum#, gain)"""
SHARE = "column = Unsqueeze(mask, third)  share = Cast<to=1>(column)"
HEADS = {
    "first": "y = Gather<axis=1>(x2, start)",
    "mean": f"{SHARE}  kept = Mul(x2, share)  y = ReduceSum(kept, second)",
    "max": f"""{SHARE}  on = Cast<to=9>(share)  kept = Where(on, x2, hidden)
      y = ReduceMax(kept, second)""",
    "weighed": f"{SHARE}  row = Transpose<perm=[0, 2, 1]>(share)  y = MatMul(row, x2)",
    "last": """count = ReduceSum(mask, second)  back = Sub(count, second)
      y = GatherND<batch_dims=1>(x2, back)""",
    "padding": f"""{SHARE}  rest = Sub(one, share)  kept = Mul(x2, rest)
      y = ReduceSum(kept, second)""",
    "tokens": "y = Tanh(x2)",
    "all": "[pool] y = ReduceMean(x2, second)",
    "weights": "first = Gather<axis=1>(x2, start)  any = ReduceMax(first)  y = Mul(p0, any)",
}


def encoder(mask="lowest", head="first", scale=0.3):
    random = np.random.default_rng(1)

    def weights(*shape):
        return np.float32(random.standard_normal(shape) / np.sqrt(shape[0]))

    before, masking = MASKS[mask]
    layers = (LAYER.format(masking=masking, next=i + 1).replace("#", str(i)) for i in range(2))
    return parse(
        f"""g (int64[b, s] ids, int64[b, s] mask) => (float[] y) {{
          size = Shape<start=1>(ids)  length = Squeeze(size)  places = Range(start, length, unit)
          words = Gather(table, ids)  where = Gather(table, places)  x0 = Add(words, where)
          keys = Unsqueeze(mask, middle)  {before}  {"".join(layers)}  {HEADS[head]} }}""",
        table=weights(300, WIDTH) * 12,
        **{name: weights(WIDTH, WIDTH) for name in ("wq", "wk", "wv")},
        wide=weights(WIDTH, INNER),
        narrow=weights(INNER, WIDTH),
        relative=weights(300, 2) * 20,
        gain=np.ones(WIDTH, np.float32),
        scale=np.float32(scale),
        **{"one": np.float32(1), "zero": np.float32(0), "hidden": np.float32(-np.inf)},
        **{"start": np.int64(0), "unit": np.int64(1), "middle": np.int64([1, 2])},
        **{"second": np.int64([1]), "third": np.int64([2])},
        split=np.int64([0, 0, 2, 8]),
        whole=np.int64([0, 0, WIDTH]),
    )


def batch(counts, length, side="right"):
    mask = np.arange(length) < np.array(counts)[:, None]
    mask = {"right": mask, "left": mask[:, ::-1], "holes": RANDOM.permuted(mask, axis=1)}[side]
    return {"ids": RANDOM.integers(0, 300, mask.shape), "mask": mask.astype(np.int64)}


BATCHES = [
    *(batch([3, 17, 40, 1], 40, side) for side in ("right", "left", "holes")),
    batch([150, 0, 31], 150),
    batch([0, 0], 5),
    batch([7, 7], 7),
    batch([1], 1),
]


def reference(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)[0]


def assert_same(model, batches=BATCHES, atol=2e-4, **options):
    exe, run = supple.compile(model, **options), reference(model)
    vm = supple.VM(exe, 2, checked=True)
    for inputs in batches:
        np.testing.assert_allclose(vm.run(inputs)["y"], run(inputs), rtol=1e-4, atol=atol)
    return exe


def rows(exe, inputs):
    """How many rows each layer's widest product has."""
    vm = supple.VM(exe, profile=True)
    vm.run(inputs)
    return [call.rows for call in vm.profile().calls if call.workload.endswith(f"x{INNER}")]


def obstacle(exe):
    return supple.inspect(exe).to_dict()["padding"]["obstacle"]


@pytest.mark.parametrize("mask", sorted(set(MASKS) - {"weak"}))
def test_a_classifier_computes_its_real_tokens_and_then_only_the_first(mask):
    # Scores that lose 10,000 keep three decimals.
    exe = assert_same(encoder(mask), atol=5e-3 if mask == "ten thousand" else 2e-4)
    assert "Skipped" in str(supple.inspect(exe))
    assert rows(exe, batch([3, 17, 40, 1], 40)) == [61, 4]


@pytest.mark.parametrize("head", ["mean", "max", "weighed", "last"])
def test_so_does_a_model_that_pools_by_its_mask(head):
    exe = assert_same(encoder("infinite" if head == "mean" else "lowest", head))
    assert rows(exe, batch([3, 17, 40, 1], 40)) == [61, 61]


def test_a_padded_token_that_is_read_is_kept():
    exe = supple.compile(encoder())
    assert rows(exe, batch([3, 40], 40, "left")) == [3 + 1 + 40, 2]
    assert rows(exe, batch([0, 5], 40)) == [40 + 5, 2]
    assert rows(assert_same(encoder(head="padding")), batch([3, 5], 40)) == [80, 80]


def test_a_penalty_that_leaves_keys_some_weight_hides_none():
    assert rows(assert_same(encoder("weak")), batch([3, 5], 40)) == [80, 2]
    large = supple.compile(encoder("ten thousand", scale=1e4))
    assert rows(large, batch([3, 5], 40)) == [80, 2]


@pytest.mark.parametrize(
    ("head", "words"),
    [
        ("tokens", "output 'y' has a row for each padded token; skip_padding makes those zeros"),
        ("all", "node 'pool' (ReduceMean) reads padded tokens too"),
        ("weights", "are used outside their attention"),
    ],
)
def test_inspect_says_why_padding_is_computed(head, words):
    exe = assert_same(encoder(head=head), BATCHES[:1])
    assert words in obstacle(exe) and "Not skipped" in str(supple.inspect(exe))
    assert rows(exe, batch([3, 5], 40))[0] == 80


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"dims": {"b": 4, "s": 40}}])
def test_skip_padding_gives_zeros_for_padded_rows(options):
    model = encoder(head="tokens")
    exe, run = supple.compile(model, skip_padding=True, **options), reference(model)
    for inputs in BATCHES[:3] if "dims" in options else BATCHES:
        got, is_real = supple.VM(exe, checked=True).run(inputs)["y"], inputs["mask"] == 1
        np.testing.assert_allclose(got[is_real], run(inputs)[is_real], atol=2e-4)
        assert not got[~is_real].any()
    assert not obstacle(exe)


@pytest.mark.parametrize("head", ["first", "mean"])
def test_inputs_that_broadcast_or_are_empty_keep_their_meaning(head):
    whole = batch([3, 9, 5], 9)
    odd = [whole | {name: value[part]} for name, value in whole.items() for part in [slice(1)]]
    odd.append(whole | {"mask": whole["mask"][:, :1]})
    exe = assert_same(encoder(head=head), odd)
    assert len(supple.VM(exe).run(batch([], 4))["y"]) == 0


def test_a_model_whose_sizes_hide_its_tokens_gets_a_version_for_the_usual_ones():
    model = encoder(head="mean")
    for node in model.graph.node:
        if "whole" in node.input:
            node.input[1] = "by_ids"
    sized = parse("""g () => () { outer = Shape(ids)  rest = Constant<value_ints=[-1]>()
                                  by_ids = Concat<axis=0>(outer, rest) }""")
    for node in reversed(sized.graph.node):
        model.graph.node.insert(0, node)
    whole = batch([3, 9, 5], 9)
    exe = assert_same(model, [*BATCHES, whole | {"mask": whole["mask"][:1]}])
    assert "usual_sizes" in exe.disassemble()
    assert rows(exe, whole) == [17, 17]
    table = re.findall(r"load_constant (c\d+) float32\[\d+, 40, \d+\]", exe.disassemble())
    assert len(table) == 4 and len(set(table)) == 1


def test_a_sequence_keeps_its_bits_and_its_nan_whatever_is_beside_it():
    model = encoder(head="mean")
    table = next(each for each in model.graph.initializer if each.name == "table")
    table.raw_data = table.raw_data[:-4] + np.float32(np.nan).tobytes()
    vm, inputs = supple.VM(supple.compile(model)), batch([9, 33, 140], 140)
    inputs["ids"] %= 299
    inputs["ids"][1, 0] = 299
    together = vm.run(inputs)["y"]
    assert np.isnan(together[1]).all() and not np.isnan(together[[0, 2]]).any()
    alone = vm.run({name: value[:1] for name, value in inputs.items()})["y"]
    np.testing.assert_array_equal(together[:1], alone)


def test_bounds_still_give_the_peak_memory():
    exe = supple.compile(encoder(head="mean"), bounds={"b": (1, 4), "s": (1, 40)})
    vm = supple.VM(exe, reserve=True, profile=True)
    vm.run(batch([40, 40, 40, 40], 40))
    assert not obstacle(exe) and vm.profile().peak_bytes <= supple.inspect(exe).peak_bytes


def test_last_position_computes_only_that_one():
    model = encoder("causal", "tokens")
    exe, inputs = supple.compile(model, last_position=["y"]), batch([30, 30], 30)
    np.testing.assert_allclose(
        supple.VM(exe).run(inputs)["y"], reference(model)(inputs)[:, -1:], atol=2e-4
    )
    assert exe.outputs[0].shape[1:] == (1, WIDTH) and rows(exe, inputs) == [60, 2]
    with pytest.raises(supple.Error, match="output 'y': it has no last position"):
        supple.VM(exe).run(batch([0], 0))


@pytest.mark.parametrize(
    ("names", "words"),
    [(["z"], "has no output 'z'"), (["y"], "no positions on axis 1"), ("y", "a list of names")],
)
def test_last_position_needs_an_output_with_positions(names, words):
    with pytest.raises(supple.Error, match=words):
        supple.compile(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), last_position=names)
