"""However a model spells attention, it becomes one kind of stage, on the CPU and on a GPU."""

import re

import numpy as np
import onnxruntime
import pytest

import supple
from gpu_kernels import SMALL_GPU, Compiled, normal
from onnx_text import parse

HEADS = "float[b, 2, l, 16] q, float[b, 2, t, 16] k, float[b, 2, t, 16] v, bool[l, t] seen"
MERGED = "float[b, l, 32] q, float[b, t, 32] k, float[b, t, 32] v"
SCORES = (
    "keys = Transpose<perm=[0, 1, 3, 2]>(k)  s = MatMul(q, keys)  bias = Where(seen, zero, low)"
)
GROUPED = """float[b, l, 32] q, float[b, l, 16] fresh_k, float[b, l, 16] fresh_v,
    float[b, 1, p, 16] past_k, float[b, 1, p, 16] past_v, int32[b] last, int32 total"""


def grouped(more_inputs="", more_attributes=""):
    return f"""y, keys, values = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1 {more_attributes}>
        (q, fresh_k, fresh_v, past_k, past_v, last, total {more_inputs})"""


# The inputs, the nodes, and how the stage's line ends after its softmax.
FORMS = {
    "written out, as transformers does": (
        HEADS,
        f"{SCORES} d = Div(s, four) m = Add(d, bias) p = Softmax(m) y = MatMul(p, v)",
        "",
    ),
    "written out, as GPT-2 does": (
        HEADS,
        f"{SCORES} m = Where(seen, s, low) p = Softmax(m) y = MatMul(p, v)",
        "",
    ),
    "with heads in the batch, as BART and OPT do": (
        HEADS,
        """l = Shape<start=2, end=3>(q)  t = Shape<start=2, end=3>(k)  b = Shape<end=1>(q)
        bh = Mul(b, heads)  rows = Concat<axis=0>(bh, l, size)  all = Concat<axis=0>(bh, t, size)
        q3 = Reshape<allowzero=1>(q, rows)  k3 = Reshape<allowzero=1>(k, all)
        v3 = Reshape<allowzero=1>(v, all)  keys = Transpose<perm=[0, 2, 1]>(k3)
        s = MatMul(q3, keys)  bias = Where(seen, zero, low)  split = Concat<axis=0>(b, heads, l, t)
        s4 = Reshape<allowzero=1>(s, split)  m = Add(s4, bias)  m4 = Max(m, low)
        merged = Concat<axis=0>(bh, l, t)  m3 = Reshape<allowzero=1>(m4, merged)
        p = Softmax(m3)  y = MatMul(p, v3)""",
        "",
    ),
    "PyTorch's scaled_dot_product_attention": (
        HEADS,
        """keys = Transpose<perm=[0, 1, 3, 2]>(k)  a = Mul(q, half)  c = Mul(keys, half)
        s = MatMul(a, c)  bias = Where(seen, zero, minus_infinity)  m = Add(s, bias)
        p = Softmax(m)  nan = IsNaN(p)  w = Where(nan, zero, p)  y = MatMul(w, v)""",
        " clears_nan",
    ),
    "Einsum, as Keras does": (
        HEADS,
        """s = Einsum<equation="bhld,bhtd->bhlt">(q, k)  m = Where(seen, s, low)  p = Softmax(m)
        y = Einsum<equation="bhlt,bhtd->bhld">(p, v)""",
        "",
    ),
    "with its softmax written out too": (
        HEADS,
        f"""{SCORES} m = Add(s, bias)  top = ReduceMax<keepdims=0>(m, last_axis)
        peak = Unsqueeze(top, last_axis)  c = Sub(m, peak)  e = Exp(c)
        sum = ReduceSum(e, last_axis)  p = Div(e, sum)  y = MatMul(p, v)""",
        "",
    ),
    "Attention": (HEADS, "y = Attention(q, k, v, seen)", " zeros_masked_rows"),
    "Attention with merged heads": (
        MERGED,
        "y = Attention<q_num_heads=2, kv_num_heads=2, softcap=5.0>(q, k, v)",
        " zeros_masked_rows",
    ),
    "Attention with a past and a bias": (
        """float[b, 2, l, 16] q, float[b, 1, l, 16] k, float[b, 1, l, 16] v,
        float[b, 1, l, t] bias, float[b, 1, p, 16] past_k, float[b, 1, p, 16] past_v""",
        "y, keys, values = Attention<is_causal=1>(q, k, v, bias, past_k, past_v)",
        " zeros_masked_rows",
    ),
    "com.microsoft.Attention": (
        "float[b, t, 32] k, int32[b] last",
        "y = com.microsoft.Attention<num_heads=2, unidirectional=1>(k, weights, biases, last)",
        " zeros_masked_rows",
    ),
    "MultiHeadAttention": (
        MERGED,
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v)",
        " zeros_masked_rows",
    ),
    "MultiHeadAttention with padding and a bias": (
        f"{MERGED}, int32[b, t] real, float[b, 2, l, t] bias",
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, , real, bias)",
        " zeros_masked_rows",
    ),
    "GroupQueryAttention": (GROUPED, grouped(), " zeros_masked_rows"),
    "GroupQueryAttention with a smooth softmax": (
        GROUPED,
        grouped(more_attributes=", smooth_softmax=1"),
        r" sink\(f32\[\] \{0\}\) zeros_masked_rows",
    ),
    "GroupQueryAttention with a sink": (
        GROUPED,
        grouped(", , , , , sinks"),
        r" sink\(%\w+\) zeros_masked_rows",
    ),
    "FlexAttention": (HEADS, "y = ai.onnx.preview.FlexAttention(q, k, v)", " zeros_masked_rows"),
}
CONSTANTS = {
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "four": np.float32(4),
    "low": np.finfo(np.float32).min,
    "minus_infinity": np.float32(-np.inf),
    "last_axis": np.int64([-1]),
    "heads": np.int64([2]),
    "size": np.int64([16]),
    "weights": normal(32, 96) / 6,
    "biases": normal(96),
    "sinks": np.float32([6, -200]),
}


def halved(x):
    """The lowest float32 becomes the lowest float16."""
    if x.dtype != np.float32:
        return x
    return np.where(np.isinf(x), x, np.maximum(x, -65504)).astype(np.float16)


def model_of(form, dtype="float"):
    inputs, nodes, _ = FORMS[form]
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}[,)]", nodes)}
    opsets = {"": 23, "com.microsoft": 1} | ({"ai.onnx.preview": 1} if "preview" in nodes else {})
    if dtype == "float16":
        inputs = inputs.replace("float[", "float16[")
        used = {name: halved(value) for name, value in used.items()}
    return parse(f"g ({inputs}) => (y) {{ {nodes} }}", opsets, **used)


def inputs_of(form, rows, keys):
    seen = np.random.default_rng(0).random((rows, keys)) < 0.7
    seen[0] = False
    past = keys - rows
    sizes = {"b": 1, "l": rows, "t": keys, "p": past}
    inputs = {"seen": seen, "last": np.int32([keys - 1]), "total": np.array(keys, np.int32)}
    inputs["real"] = seen[-1:].astype(np.int32)
    for salt, (dims, name) in enumerate(re.findall(r"float\[(.*?)\] (\w+)", FORMS[form][0])):
        shape = [sizes[dim] if dim in sizes else int(dim) for dim in dims.split(", ")]
        inputs[name] = np.roll(normal(*shape), 7 * salt)
    return {each.name: inputs[each.name] for each in model_of(form).graph.input}


@pytest.mark.parametrize("target", ["cpu", SMALL_GPU])
@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("form", FORMS)
def test_it_is_one_stage_with_a_softmax(form, dtype, target, tmp_path):
    supple.compile(model_of(form, dtype), target=target, dump=tmp_path)
    lowered = next(tmp_path.glob("*-allocate.sir")).read_text()
    (kernel,) = [text for text in lowered.split("\n\n") if "stage attention" in text]
    assert kernel.startswith("kernel" if target == "cpu" else "device kernel")
    assert re.findall(r"stage (\w+)", kernel) == ["gemm", "rows", "rows", "attention"]
    parts = r"scores\(%\w+\) values\(%\w+\) keys\[0, [^\]]+\] softmax\(%\w+, %\w+, %\w+\)"
    assert re.search(f"{parts}{FORMS[form][2]}\n", kernel), kernel


@pytest.mark.parametrize("form", [form for form in FORMS if form != "FlexAttention"])
def test_both_targets_agree_with_onnx_runtime(form):
    """The first query sees no key. With 300 keys, the GPU splits them among its blocks."""
    model = model_of(form)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    vms = [supple.VM(supple.compile(model), checked=True), Compiled(model).vm]
    for rows, keys in [(2, 300), (3, 9), (40, 45)]:
        inputs = inputs_of(form, rows, keys)
        (expected,) = peer.run(None, inputs)
        for vm in vms:
            np.testing.assert_allclose(vm.run(inputs)["y"], expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("form", [form for form in FORMS if form != "FlexAttention"])
def test_a_gpu_attends_in_float16_on_tensor_cores(form):
    gpu, cpu = Compiled(model_of(form, "float16")), supple.compile(model_of(form, "float16"))
    entries = gpu.entries("attend(_few)?")
    assert len(entries) == 2 and all("mma.sync" in entry for entry in entries)
    for rows, keys in [(2, 300), (3, 9), (200, 205)]:
        inputs = {name: halved(x) for name, x in inputs_of(form, rows, keys).items()}
        want = supple.VM(cpu).run(inputs)["y"]
        np.testing.assert_allclose(gpu.vm.run(inputs)["y"], want, rtol=0, atol=1e-2)
