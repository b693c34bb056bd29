"""Whole models on the GPU: their results, and what crosses between the host and the device."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnx_text
import small_models
import stand_in
import supple
from apps.benchmark import minilm, workloads
from apps.benchmark.agreement import require_agreement
from apps.benchmark.engines import open_onnxruntime
from apps.demo import small_transformer
from gpu_kernels import Compiled
from single_node import floats
from small_models import parsed

# With each wait, the VM fetches the record in which kernels report a failed check.
RECORD_BYTES = 256
# Where `./dev.sh deep` has exported the zoo. Without it, the tests of its models are skipped.
ZOO = Path(os.environ.get("ZOO", ""))
ZOO_NAMES = workloads.zoo_names(ZOO) if "ZOO" in os.environ else []


def open_vm(model, **options):
    return supple.VM(supple.compile(model, target=stand_in.TARGET), threads=1, **options)


def counted(model, inputs):
    """What one run asks of the driver. Its results must be ONNX Runtime's."""
    vm = open_vm(model)
    with stand_in.counting() as counts:
        require_agreement(vm.run, open_onnxruntime(model, 1), {"the inputs": inputs})
    return counts


def assert_only_inputs_and_outputs_cross(model, inputs):
    outputs = open_onnxruntime(model, 1)(inputs)
    counts = counted(model, inputs)
    assert counts["launches"] > 10
    assert (counts["waits"], counts["copies within"]) == (1, 0)
    assert (counts["copies in"], counts["copies out"]) == (len(inputs), len(outputs) + 1)
    assert counts["bytes in"] == sum(x.nbytes for x in inputs.values())
    assert counts["bytes out"] == sum(y.nbytes for y in outputs.values()) + RECORD_BYTES


@pytest.mark.parametrize(
    "family", ["convolution", "attention", "loop", "detection", "conversions", "ranker", "trees"]
)
def test_a_small_model_of_each_family(family, tmp_path):
    model, input_sets = getattr(small_models, family)()
    supple.compile(model, target=stand_in.TARGET).save(tmp_path / "model.supple")
    exe = supple.load(tmp_path / "model.supple")
    assert "call_device_kernel" in exe.disassemble()
    reference = open_onnxruntime(model, 1)
    require_agreement(supple.VM(exe, 1).run, reference, dict(enumerate(input_sets)))
    require_agreement(supple.VM(exe, 1, checked=True).run, reference, {0: input_sets[0]})


@pytest.mark.parametrize("device_outputs", [False, True])
def test_strings_and_maps_come_back_to_the_host(device_outputs):
    model = onnx_text.parse(
        """g (string[n] words, float[n, 2] x) => (chosen, scores) {
          doubled = Add(x, x)  best = ArgMax<axis = 1, keepdims = 0>(doubled)
          chosen = Gather(words, best)
          scores = ai.onnx.ml.ZipMap<classlabels_strings = ["b", "a"]>(doubled) }""",
        {"ai.onnx.ml": 1},
    )
    got = open_vm(model, device_outputs=device_outputs).run(
        {"words": ["é", "z"], "x": np.float32([[1, 2], [4, 3]])}
    )
    assert got["chosen"].tolist() == ["z", "é"]
    assert got["scores"] == [{"a": 4, "b": 2}, {"a": 6, "b": 8}]


def test_a_small_bert_copies_its_inputs_in_its_outputs_out_and_nothing_between():
    model, input_sets = small_models.attention()
    assert_only_inputs_and_outputs_cross(model, input_sets[1])


@pytest.mark.deep
@pytest.mark.parametrize("name", [name for name in ZOO_NAMES if name.startswith("bert_base")])
def test_bert_base_copies_its_inputs_in_its_outputs_out_and_nothing_between(name):
    workload = workloads.from_zoo(ZOO / name)
    assert_only_inputs_and_outputs_cross(workload.model, workload.input_sets["check-small"])


@pytest.mark.deep
@pytest.mark.parametrize("name", ZOO_NAMES)
def test_a_model_of_the_zoo_on_its_smallest_inputs(name):
    workload = workloads.from_zoo(ZOO / name)
    filled = {label: each for label, each in workload.input_sets.items() if "empty" not in label}
    label = min(filled, key=lambda label: sum(x.nbytes for x in filled[label].values()))
    reference = open_onnxruntime(workload.model, 1)
    require_agreement(open_vm(workload.model).run, reference, {label: filled[label]})


def launches_for_16_tokens(model, precision):
    ids = np.arange(16)[None]
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    options = {"precision": precision}
    compiled = model
    if precision == "converted":
        compiled, options = (
            convert_float_to_float16(onnx.load_from_string(model), keep_io_types=True),
            {},
        )
    vm = supple.VM(supple.compile(compiled, target=stand_in.TARGET, **options))
    with stand_in.counting() as counts:
        (got,) = vm.run(inputs).values()
    (want,) = open_onnxruntime(model, 1)(inputs).values()
    np.testing.assert_allclose(got, want, atol=1e-4 if precision == "float32" else 2e-2)
    return counts["launches"]


@pytest.mark.parametrize("precision", ["float16", "converted"])
def test_an_encoder_of_minilm_s_sizes_takes_seven_launches_a_layer(monkeypatch, precision):
    for name, value in {"LAYERS": 6, "HEADS": 12, "WIDTH": 384}.items():
        monkeypatch.setattr(small_transformer, name, value)
    assert launches_for_16_tokens(small_transformer.make_model(16), precision) <= 6 * 7 + 3


@pytest.mark.deep
@pytest.mark.parametrize("precision", ["float32", "float16", "converted"])
def test_so_does_minilm(precision):
    assert launches_for_16_tokens(minilm.fetch()[0].read_bytes(), precision) <= 6 * 7 + 3


def test_a_counted_loop_neither_waits_nor_copies_in_its_trips():
    model, _ = small_models.loop()
    counts = counted(model, {"trips": np.array(50), "start": floats(2, 20)})
    assert counts["launches"] >= 50
    assert (counts["waits"], counts["copies in"], counts["copies out"]) == (1, 1, 3)


def test_a_loop_that_ends_on_data_fetches_only_its_condition():
    model = parsed(
        """net (float[N] start) => (float[N] last) <bool yes = {1}, float most = {100}> {
          last = Loop("", yes, start) <
            body = step (int64 i, bool going, float[N] x) => (bool again, float[N] next) {
              next = Add(x, x)
              peak = ReduceMax<keepdims = 0>(next)
              again = Less(peak, most)
            }>
        }"""
    )
    start, trips = np.ones(500, np.float32), 7
    counts = counted(model, {"start": start})
    assert (counts["waits"], counts["copies in"]) == (trips + 1, 1)
    assert counts["bytes out"] == start.nbytes + trips * (1 + RECORD_BYTES)


def test_a_shape_that_is_computed_from_small_inputs_needs_no_wait():
    model = parsed(
        """net (float[N,M] x, int64[N] lengths) => (float[?,?] y)
        <int64[1] zero = {0}, int64[1] one = {1}> {
          longest = ReduceMax(lengths)
          kept = Slice(x, zero, longest, one)
          y = Relu(kept)
        }"""
    )
    counts = counted(model, {"x": floats(3, 40), "lengths": np.int64([5, 31, 2])})
    assert (counts["launches"], counts["waits"], counts["copies in"]) == (1, 1, 1)


def test_an_operator_without_a_schedule_runs_on_the_host_between_two_that_have_one():
    model = parsed(
        """net (float[N] x) => (float[?] y) <float zero = {0}> {
          positive = Greater(x, zero)
          kept = Compress(x, positive)
          y = Sqrt(kept)
        }"""
    )
    x = floats(1000)
    counts = counted(model, {"x": x})
    assert (counts["launches"], counts["waits"]) == (2, 2)
    assert counts["bytes in"] == x.nbytes + 8 * (x > 0).sum()


def test_a_product_of_what_the_host_has_computed_runs_on_the_device():
    model = onnx_text.parse(
        """net (int64[N,M] x, int64[1] k) => (y) {
          most, where = TopK(x, k)  t = Transpose(most)  y = MatMul(most, t) }"""
    )
    Compiled(model).check(x=np.arange(600).reshape(20, 30), k=np.int64([25]), runs="medium")


def test_the_report_says_what_runs_on_the_host():
    model, _ = small_models.detection()
    report = supple.inspect(supple.compile(model, target=stand_in.TARGET))
    kernels = [step for step in report.to_dict()["graph"] if step["kind"] == "kernel"]
    on_host = [node for step in kernels if step["device"] == "cpu" for node in step["nodes"]]
    assert on_host and all("NonMaxSuppression" in node for node in on_host)
    assert re.search(r"cpu +non_max_suppression", str(report))


def test_a_model_with_nothing_for_the_device_is_still_one_for_cuda():
    vm = open_vm(
        parsed("net (float[N] x) => (float[N] y) { y = Identity(x) }"), device_outputs=True
    )
    x = floats(5)
    np.testing.assert_array_equal(vm.run({"x": x})["y"].numpy(), x)
