"""Branches, loops, sequences and recurrent operators, each run at many shapes from one build."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import supple

HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def serialized(graph):
    return onnx.parser.parse_model(HEADER + graph).SerializeToString()


def open_vm(graph):
    return supple.VM(supple.compile(serialized(graph)), threads=2, checked=True)


def arrays(inputs):
    return {k: v if isinstance(v, list | None) else np.asarray(v) for k, v in inputs.items()}


def assert_same(got, want):
    if isinstance(want, list):
        assert isinstance(got, list)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif want is None:
        assert got is None
    else:
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def assert_agrees(graph, input_sets):
    """Compares with ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(serialized(graph), options)
    vm = open_vm(graph)
    for inputs in map(arrays, input_sets):
        assert_same(list(vm.run(inputs).values()), session.run(None, inputs))


def test_if_with_branches_of_different_shape():
    graph = """g (bool c, float[n, 3] x) => (float[?, ?] y) {
        chosen = If(c) <
            then_branch = yes () => (float[?, ?] a) { a = Concat<axis = 0>(x, x) },
            else_branch = no () => (float[?, ?] b) { b = Transpose(x) }>
        y = Softmax(chosen)
    }"""
    assert_agrees(graph, [{"c": c, "x": floats(n, 3)} for c in (True, False) for n in (1, 5, 0)])


def test_if_with_branches_of_different_rank():
    graph = """g (bool c, float[n, 3] x) => (float[] y, int64[?] shape, float[] flat) {
        chosen = If(c) <
            then_branch = yes () => (float[] a) { a = ReduceSum<keepdims = 0>(x) },
            else_branch = no () => (float[] b) { b = Neg(x) }>
        y = Relu(chosen)
        shape = Shape(y)
        flat = Flatten<axis = 0>(y)
    }"""
    assert_agrees(graph, [{"c": c, "x": floats(n, 3)} for c in (True, False) for n in (1, 5)])


def test_a_check_belongs_to_its_branch():
    vm = open_vm("""g (bool c, float[n] x, float[m] z) => (float[?] y) {
        y = If(c) <then_branch = yes () => (float[?] a) { [sum] a = Add(x, z) },
                   else_branch = no () => (float[?] b) { b = Neg(z) }>
    }""")
    inputs = {"x": floats(2), "z": floats(3)}
    assert_same(vm.run(inputs | {"c": np.False_})["y"], -inputs["z"])
    with pytest.raises(supple.Error, match=r"'sum' \(Add\).*cannot broadcast \[2\] with \[3\]"):
        vm.run(inputs | {"c": np.True_})


def test_loop_with_early_exit_scan_output_and_capture():
    graph = """g (int64 trips, bool start, float limit, float[n] x) => (float[n] y, float[?] sums) {
        y, sums = Loop(trips, start, x) <
            body = body (int64 i, bool go, float[n] a) => (bool on, float[n] b, float sum) {
                b = Add(a, x)
                sum = ReduceSum<keepdims = 0>(b)
                on = Less(sum, limit)
            }>
    }"""
    assert_agrees(
        graph,
        [
            {"trips": trips, "start": start, "limit": np.float32(20), "x": np.ones(n, np.float32)}
            for trips, start in [(0, True), (-1, True), (5, False), (1, True), (50, True)]
            for n in (0, 1, 3)
        ],
    )


def test_while_loop_with_a_growing_value():
    graph = """g (float[n, 2] x, int64 least) => (float[?, 2] y) <bool yes = {1}> {
        y = Loop("", yes, x) <
            body = body (int64 i, bool go, float[?, 2] a) => (bool on, float[?, 2] b) {
                negated = Neg(a)
                b = Concat<axis = 0>(a, negated, x)
                size = Size(b)
                on = Less(size, least)
            }>
    }"""
    assert_agrees(graph, [{"x": floats(n, 2), "least": k} for n in (1, 3) for k in (0, 500)])


def test_nested_loops_and_branches_capture_from_every_level():
    graph = """g (int64 trips, float[n] x) => (float[n] y) <int64 two = {2}> {
        y = Loop(trips, "", x) <
            body = outer (int64 i, bool go, float[n] a) => (bool on, float[n] b) {
                on = Identity(go)
                b = Loop(i, "", a) <
                    body = inner (int64 j, bool go2, float[n] c) => (bool on2, float[n] d) {
                        on2 = Identity(go2)
                        rest = Mod(j, two)
                        odd = Cast<to = 9>(rest)
                        d = If(odd) <then_branch = yes () => (float[n] e) { e = Add(c, x) },
                                     else_branch = no () => (float[n] f) { f = Sub(a, c) }>
                    }>
            }>
    }"""
    assert_agrees(graph, [{"trips": t, "x": floats(n)} for t in (0, 1, 6) for n in (1, 17)])


def test_a_long_loop():
    graph = """g (int64 trips, int64 zero) => (int64 total, int64[?] all) {
        total, all = Loop(trips, "", zero) <
            body = body (int64 i, bool go, int64 a) => (bool on, int64 b, int64 seen) {
                on = Identity(go)
                b = Add(a, i)
                seen = Identity(i)
            }>
    }"""
    outputs = supple.VM(supple.compile(serialized(graph))).run(
        arrays({"trips": 300_000, "zero": 0})
    )
    assert_same(list(outputs.values()), [np.arange(300_000).sum(), np.arange(300_000)])


SCAN = """g (float[n] first, float[t, n] x, float[n, t] z)
          => (float[n] last, float[t, n] forwards, float[n, t] backwards) {
    last, forwards, backwards = Scan(first, x, z) <
        num_scan_inputs = 2, scan_input_axes = [0, 1], scan_input_directions = [0, 1],
        scan_output_axes = [0, -1], scan_output_directions = [0, 1],
        body = body (float[n] a, float[n] u, float[n] v) => (float[n] b, float[n] p, float[n] q) {
            p = Mul(u, v)
            b = Add(a, p)
            q = Sub(b, first)
        }>
}"""


def test_scan_along_any_axis_and_in_both_directions():
    sizes = [(1, 1), (5, 3), (2, 17)]
    assert_agrees(
        SCAN, [{"first": floats(n), "x": floats(t, n), "z": floats(n, t)} for t, n in sizes]
    )


def test_scan_of_no_steps_or_of_unequal_lengths():
    vm, first = open_vm(SCAN), floats(3)
    outputs = vm.run({"first": first, "x": floats(0, 3), "z": floats(3, 0)})
    assert_same(list(outputs.values()), [first, floats(0, 3), floats(3, 0)])
    with pytest.raises(supple.Error, match=r"\(Scan\)"):
        vm.run({"first": first, "x": floats(4, 3), "z": floats(3, 2)})


def test_sequences_go_in_and_come_out():
    graph = """g (seq(float[?]) s, float[n] x, int64 at)
               => (seq(float[?]) longer, seq(float[?]) shorter, int64 length, float[?] joined) {
        longer = SequenceInsert(s, x, at)
        shorter = SequenceErase(longer)
        length = SequenceLength(s)
        joined = ConcatFromSequence<axis = 0>(longer)
    }"""
    parts = [floats(2), floats(0), floats(5)]
    input_sets = [{"s": parts, "x": floats(3), "at": at} for at in (0, 3, -1)]
    assert_agrees(graph, [*input_sets, {"s": [], "x": floats(1), "at": 0}])


def test_split_to_sequence_and_sequence_map():
    graph = """g (float[n, 2] x, int64[k] sizes) => (seq(float[?, 2]) y) {
        parts = SplitToSequence(x, sizes)
        y = SequenceMap(parts) <body = body (float[?, 2] a) => (float[?, 2] b) { b = Mul(a, a) }>
    }"""
    splits = [[4], [1, 0, 3], [2, 5]]
    assert_agrees(graph, [{"x": floats(sum(s), 2), "sizes": np.array(s)} for s in splits])


def test_optionals_go_in_and_come_out():
    vm = open_vm("""g (optional(float[n]) o) => (optional(float[?]) y, bool has) {
        has = OptionalHasElement(o)
        y = If(has) <
            then_branch = yes () => (optional(float[?]) a) {
                x = OptionalGetElement(o)
                twice = Concat<axis = 0>(x, x)
                a = Optional(twice)
            },
            else_branch = no () => (optional(float[?]) b) { b = Identity(o) }>
    }""")
    x = floats(3)
    assert_same(list(vm.run({"o": x}).values()), [np.tile(x, 2), np.True_])
    for inputs in ({"o": None}, {}):
        assert_same(list(vm.run(inputs).values()), [None, np.False_])


def test_local_functions_with_attributes_and_loops():
    graph = """g (float[n, 3] x, int64 trips) => (float[n, 3] y, float[3, n] z) {
        y = local.Repeat<slope = 0.5>(x, trips)
        turned = Transpose(x)
        z = local.Leak<slope = 0.1>(turned)
    }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Repeat <slope> (x, trips) => (y) {
        y = Loop(trips, "", x) <
            body = body (int64 i, bool go, float[?, 3] a) => (bool on, float[?, 3] b) {
                on = Identity(go)
                b = local.Leak<slope: float = @slope>(a)
            }>
    }"""
    assert_agrees(graph, [{"x": floats(n, 3), "trips": t} for n, t in [(2, 0), (5, 3), (0, 1)]])


def test_squeeze_without_axes_has_a_rank_that_only_the_run_knows():
    graph = """g (float[a, b, c] x) => (float[] y, int64[?] shape) {
        squeezed = Squeeze(x)
        y = Add(squeezed, squeezed)
        shape = Shape(y)
    }"""
    shapes = [(1, 1, 1), (1, 4, 1), (2, 1, 3), (2, 3, 4), (0, 1, 2)]
    assert_agrees(graph, [{"x": floats(*shape)} for shape in shapes])


def test_shapes_and_axes_of_dynamic_length():
    graph = """g (float[n] x, int64[r] shape, int64[k] axes) => (float[] y) {
        reshaped = Reshape(x, shape)
        y = ReduceSum<keepdims = 0>(reshaped, axes)
    }"""
    cases = [([24], [0]), ([4, -1], [-1]), ([2, 3, 4], [0, 2]), ([2, 3, 2, 2], [1])]
    assert_agrees(
        graph, [{"x": floats(24), "shape": np.array(s), "axes": np.array(a)} for s, a in cases]
    )


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [("LSTM", 4, ""), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset = 1"), ("RNN", 1, "")],
)
def test_recurrent_operators(op, gates, attributes, direction):
    d, rows = 2 if direction == "bidirectional" else 1, 5 * gates
    cell, declared = (", c", ", float[] c") if op == "LSTM" else ("", "")
    shapes = {"w": [d, rows, 3], "r": [d, rows, 5], "b": [d, 2 * rows]}
    weights = ", ".join(
        f"float{shape} {name} = {{{', '.join(f'{v:.3f}' for v in floats(*shape).flat)}}}"
        for name, shape in shapes.items()
    )
    graph = f"""g (float[t, n, 3] x, int32[n] lengths, float[{d}, n, 5] h0)
                => (float[] y, float[] h {declared}, float[] full) <{weights}> {{
        y, h {cell} = {op}<hidden_size = 5, direction = "{direction}" {attributes}>(
            x, w, r, b, lengths, h0)
        full = {op}<hidden_size = 5, direction = "{direction}" {attributes}>(x, w, r)
    }}"""
    assert_agrees(
        graph,
        [
            {"x": floats(t, len(n), 3), "lengths": np.int32(n), "h0": floats(d, len(n), 5)}
            for t, n in [(1, [1]), (7, [7, 1, 4]), (4, [2, 3])]
        ],
    )


@pytest.mark.parametrize(
    ("node", "bad", "message"),
    [
        ("Gather(a, b)", [0, 9], r"\(Gather\): index 9 is out of range for an axis of size 4"),
        ("GatherElements(a, b)", [-5], r"\(GatherElements\): index -5 is out of range"),
        ("ScatterElements(a, b, b)", [4], r"\(ScatterElements\): index 4 is out of range"),
        ("Div(a, b)", [1, 1, 0, 1], r"\(Div\): integer division by zero"),
        ("Mod(a, b)", [0], r"\(Mod\): integer division by zero"),
        ("Mul(a, b)", [1, 2, 3], r"\(Mul\): cannot broadcast \[4\] with \[3\]"),
        ("Reshape(a, b)", [3], r"\(Reshape\): .*\[4\]"),
        ("Expand(a, b)", [3], r"\(Expand\): .*\[4\]"),
    ],
)
def test_failures_name_their_node_among_fused_ones(node, bad, message):
    vm = open_vm(f"""g (int64[n] x, int64[m] z) => (int64[] y) {{
        [before] a = Abs(x)
        [beside] b = Neg(z)
        [culprit] c = {node}
        [after] y = Add(c, c)
    }}""")
    with pytest.raises(supple.Error, match=f"^node 'culprit' {message}"):
        vm.run({"x": np.arange(4), "z": -np.array(bad)})
    good = 4 if node.startswith("Reshape") else 1
    assert vm.run({"x": np.arange(4), "z": np.array([-good])})["y"].size


def test_failures_name_their_node_inside_a_loop():
    vm = open_vm("""g (int64 trips, float[n] x) => (float[?] y) {
        y = Loop(trips, "") <body = body (int64 i, bool go) => (bool on, float item) {
            on = Identity(go)
            [pick] picked = Gather(x, i)
            item = Exp(picked)
        }>
    }""")
    x = floats(3)
    with pytest.raises(supple.Error, match=r"'pick' \(Gather\).*index 3 is out of range"):
        vm.run({"trips": np.int64(4), "x": x})
    assert_same(vm.run({"trips": np.int64(3), "x": x})["y"], np.exp(x))


def test_failures_of_sequences_and_optionals_name_their_node():
    vm = open_vm("""g (seq(float[?]) s, int64 at, optional(float[?]) o) => (float[?] y) {
        [pick] item = SequenceAt(s, at)
        [open] value = OptionalGetElement(o)
        y = Add(item, value)
    }""")
    x = floats(2)
    with pytest.raises(supple.Error, match=r"'pick' \(SequenceAt\): position -2 is out of range"):
        vm.run({"s": [x], "at": np.int64(-2), "o": x})
    with pytest.raises(supple.Error, match=r"'open' \(OptionalGetElement\)"):
        vm.run({"s": [x], "at": np.int64(0), "o": None})
