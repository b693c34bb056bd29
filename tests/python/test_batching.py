"""Requests run as one only where each provably gets what it would get alone."""

from collections import defaultdict

import numpy as np
import pytest

import small_models
import supple
from onnx_text import parse
from single_node import RANDOM, floats
from supple._serving.batching import Batcher
from test_levels import RELEASED
from test_padding import HEADS, MASKS, SHARE, batch, encoder
from tests.fuzz.random_graphs import engines, generate
from tests.fuzz.random_graphs.export import export_case
from tests.fuzz.random_graphs.rounding import difference


def together(exe, requests):
    """The result of each request, and how many runs they took."""
    batcher, vm, runs = Batcher(exe), supple.VM(exe, 1), []
    groups, results = defaultdict(dict), {}
    for position, request in enumerate(map(batcher.examine, requests)):
        groups[request.key or position][position] = request
    for group in groups.values():
        answers = batcher.run(lambda x: runs.append(x) or vm.run(x), [*group.values()])
        results.update(zip(group, answers, strict=True))
    return [results[position] for position in range(len(requests))], len(runs)


def runs_for(exe, requests, atol=1e-5):
    """Checks the results too."""
    results, runs = together(exe, requests)
    for outputs, inputs in zip(results, requests, strict=True):
        alone = supple.VM(exe, 1).run(inputs)
        assert [*outputs] == [*alone]
        for name, want in alone.items():
            np.testing.assert_allclose(outputs[name], want, rtol=1e-5, atol=atol, strict=True)
    return runs


def test_requests_that_differ_only_in_their_rows_run_as_one():
    model, requests = small_models.ranker()
    exe = supple.compile(model)
    assert runs_for(exe, requests) == 3
    assert "Requests may run as one" in str(supple.inspect(exe))


def test_bad_requests_fail_alone_also_where_their_faults_would_cancel():
    model, (one, three, _, two, *_) = small_models.ranker()
    uneven = [three | {"ids": two["ids"]}, two | {"ids": three["ids"]}]
    bad = [one | {"ids": np.int64([[3, 100]])}, *uneven, {"dense": two["dense"]}, {}, None]
    exe = supple.compile(model)
    (first, *errors, last), _ = together(exe, [three, *bad, two])
    np.testing.assert_equal([first, last], [*map(supple.VM(exe).run, (three, two))])
    assert all(isinstance(error, supple.Error) for error in errors)


MIXERS = {
    "a mean of the rows": "m = ReduceMean<keepdims=1>(x, zero)  [mixer] y = Sub(x, m)",
    "a softmax over them": "[mixer] y = Softmax<axis=0>(x)",
    "their running sum": "[mixer] y = CumSum(x, zero)",
    "their number": "n = Shape<end=1>(x)  f = Cast<to=1>(n)  y = Div(x, f)",
    "their reverse": "y = Slice(x, back, far, zero, back)",
    "one scale for all": "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
    "products of two": "t = Transpose(x)  g = MatMul(x, t)  y = MatMul(g, x)",
    "noise for each": "n = RandomNormalLike(x)  y = Add(x, n)",
    "noise for all": "n = RandomNormal<shape=[4]>()  y = Add(x, n)",
    "rows that are merged": "y = Reshape(x, back)",
    "rows that are repeated": "y = Concat<axis=0>(x, x)",
    "rows that are left out": """m = ReduceMax<keepdims=0>(x, back)  k = Cast<to=9>(m)
      y = Compress<axis=0>(x, k)""",
    "the first row": "f = Gather(x, zero)  y = Add(x, f)",
}


@pytest.mark.parametrize("name", MIXERS)
def test_a_model_that_may_mix_rows_runs_each_request_alone(name):
    constants = {"zero": np.int64([0]), "back": np.int64([-1]), "far": np.int64([-(2**62)])}
    exe = supple.compile(parse(f"g (float[n, 4] x) => (y) {{ {MIXERS[name]} }}", **constants))
    assert together(exe, [{"x": floats(2, 4)}] * 3)[1] == 3
    assert "Each request runs alone" in str(supple.inspect(exe))


RECURSIVE = """
def @fold[n, k](%x: f32[n]) -> f32[n] {
  %y = if (k == 0) {
    %x
  } else {
    %inner = @fold[n, k - 1](%x)
    %total = reduce(%inner, axes=0, by=add)
    %sum = add(%x, %total)
    %sum
  }
  %y
}
def @main(%x: f32[?]) -> (y: f32[?]) {
  %0 = match_shape(%x) : f32[n]
  %1 = @fold[n, 2](%0)
  %2 = (%1,)
  %2
}"""
UNMATCHED = """
def @main(%x: f32[?]) -> (y: f32[?]) {
  %0 = match_shape(%x) : f32[n]
  %1 = (%x,)
  %1
}"""


@pytest.mark.parametrize("text", [RECURSIVE, UNMATCHED], ids=["recursive", "unmatched"])
def test_what_only_the_text_form_can_say_mixes_no_requests(text):
    assert runs_for(supple.compile(text), [{"x": floats(n)} for n in (2, 3)]) == 2


def test_rows_may_lie_on_other_axes_and_other_inputs_must_be_equal():
    model = parse(
        """g (float[t, n, 2] x, float[n, 2] state, float gain) => (y, last, twice) {
          sums = CumSum(x, zero)  y = Add(sums, state)  last = Mul(state, gain)
          twice = Add(gain, gain) }""",
        zero=np.int64(0),
    )
    requests = [
        {"x": floats(t, n, 2), "state": floats(n, 2), "gain": np.array(gain, np.float32)}
        for t, n, gain in [(3, 1, 2), (3, 4, 2), (3, 2, 5), (4, 2, 2), (3, 2, 2), (3, 0, 2)]
    ]
    assert runs_for(supple.compile(model), requests) == 4


def test_a_request_outside_the_bounds_is_refused_as_it_would_be_alone():
    exe = supple.compile(parse("g (float[n] x) => (y) { y = Relu(x) }"), bounds={"n": (2, 5)})
    (few, *rest), _ = together(exe, [{"x": floats(n)} for n in (1, 2, 3, 4)])
    assert isinstance(few, supple.Error) and [len(each["y"]) for each in rest] == [2, 3, 4]


def test_an_executable_without_the_proof_runs_each_request_alone():
    assert "earlier Supple" in Batcher(supple.load(RELEASED / "derived.supple")).description


SEQUENCES = [batch([3, 9], 9), batch([40], 40), batch([1], 1), batch([2, 5, 5], 7)]


@pytest.mark.parametrize("mask", sorted(MASKS.keys() - {"weak"}))
def test_sequences_of_different_lengths_join_where_their_padding_is_skipped(mask):
    exe = supple.compile(encoder(mask))
    assert runs_for(exe, SEQUENCES, 5e-3 if mask == "ten thousand" else 1e-4) == 1
    assert "differ in length" in str(supple.inspect(exe))


@pytest.mark.parametrize("head", HEADS)
def test_only_if_longer_padding_changes_no_output(head):
    joins = head in ("first", "mean", "max", "weighed")
    assert runs_for(supple.compile(encoder(head=head)), SEQUENCES, 1e-4) == (1 if joins else 4)


def test_outputs_with_a_row_for_each_token_are_cut_back():
    assert runs_for(supple.compile(encoder(head="tokens"), skip_padding=True), SEQUENCES, 1e-4) == 1


def test_a_penalty_that_leaves_keys_some_weight_allows_no_padding():
    assert runs_for(supple.compile(encoder("weak")), SEQUENCES, 1e-4) == 4


@pytest.mark.parametrize("mask", ["lowest", "causal"])
def test_a_sequence_that_starts_with_padding_gets_no_more(mask):
    """A query that sees no key attends to all, the added ones too."""
    odd = [batch([0], 5), batch([2, 6], 6, "left"), batch([4, 0], 6)]
    assert runs_for(supple.compile(encoder(mask)), [*odd, *SEQUENCES], 1e-4) == 3


UNIT_ROWS = f"""{SHARE}  k = Mul({{}}, share)  n = ReduceL2(k, third)  u = Div(k, n)
  kept = Mul(u, share)  total = ReduceSum<keepdims=0>(kept, second)"""


def edited(old, new):
    """The encoder, with one node's inputs or the nodes before it changed."""
    model = encoder()
    extra = parse(f"g () => () {{ {new} }}").graph.node
    position = next(i for i, node in enumerate(model.graph.node) if old in node.output)
    del model.graph.node[position]
    for node in reversed(extra):
        model.graph.node.insert(position, node)
    return model


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("where", "rest = Sub(length, places)  where = Gather(table, rest)"),
        ("where", "n = Cast<to=1>(length)  p = Gather(table, places)  where = Div(p, n)"),
        ("words", "w = Gather(table, ids)  m = ReduceMean(w, second)  words = Sub(w, m)"),
        ("words", "w = Gather(table, ids)  words = CumSum<reverse=1>(w, unit)"),
        ("words", "w = Gather(table, ids)  words = Softmax<axis=1>(w)"),
        ("y", "end = Neg(unit)  y = Gather<axis=1>(x2, end)"),
        ("masked0", "n = ReduceL2(scores0, third)  t = Div(scores0, n)  masked0 = Add(t, bias)"),
        ("y", f"{UNIT_ROWS.format('words')}  a = Gather<axis=1>(x2, start)  y = Add(a, total)"),
        ("y", f"{UNIT_ROWS.format('x2')}  a = ReduceSum<keepdims=0>(k, second)  y = Add(a, total)"),
    ],
    ids=[
        *("positions from the end", "the length", "a mean", "what follows", "softmax", "the last"),
        *("a norm of the scores", "NaN in early padding", "NaN after a mask"),
    ],
)
def test_a_model_that_reads_the_length_or_the_padding_gets_none(old, new):
    exe = supple.compile(edited(old, new))
    assert runs_for(exe, [batch([3], 3), batch([12], 12), batch([5, 5], 5)], 1e-4) == 3
    assert "differ in length" not in str(supple.inspect(exe))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("where", "counts = CumSum(mask, unit)  where = Gather(table, counts)"),
        (
            "keys",
            """n = Shape<end=1>(ids)  rows = Squeeze(n)  r = Range(start, rows, unit)
            column = Unsqueeze(r, second)  starts = Mul(column, length)  at = Add(starts, places)
            end = Neg(second)  flat = Reshape(mask, end)  read = Gather(flat, at)
            keys = Unsqueeze(read, middle)""",
        ),
    ],
    ids=["positions that count real tokens", "a mask that is read through its flat positions"],
)
def test_what_exporters_write_is_understood(old, new):
    assert runs_for(supple.compile(edited(old, new)), SEQUENCES, 1e-4) == 1


def test_a_mask_may_be_true_for_padding():
    model = edited("keys", "shown = Sub(unit, mask)  keys = Unsqueeze(shown, middle)")
    requests = [each | {"mask": 1 - each["mask"]} for each in SEQUENCES]
    assert runs_for(supple.compile(model), requests, 1e-4) == 1


def check_random_graph(seed):
    """Whether it may be batched. If so, parts of its inputs give the same alone and together."""
    engines.warm_up()
    case = generate(seed)
    exported = export_case(case)
    exe = supple.compile(exported.model)
    proof = supple.inspect(exe).to_dict()["batching"]
    if proof["obstacle"]:
        return False
    axes = dict(zip((port.name for port in exe.inputs), proof["rows"]["axes"], strict=True))
    vm = supple.VM(exe, 1)
    for feed in map(exported.feed, case.runs):
        if not (rows := Batcher(exe).examine(feed).rows):
            continue
        requests = [
            {
                name: x if axes[name] is None else x.take(picked, axes[name])
                for name, x in feed.items()
            }
            for picked in (RANDOM.integers(0, rows, count) for count in (rows, 1, 2))
        ]
        for outputs, inputs in zip(together(exe, requests)[0], requests, strict=True):
            try:
                alone = vm.run(inputs)
            except supple.Error:
                continue
            for value in case.outputs:
                assert not difference(outputs[value.name], alone[value.name], value.tolerance)
    return True


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 2000), marks=pytest.mark.deep)], ids=["few", "many"]
)
def test_the_proof_holds_on_random_graphs(seeds):
    assert sum(map(check_random_graph, seeds)) > len(seeds) / 10
