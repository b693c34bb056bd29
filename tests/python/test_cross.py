"""Executables for other processors, run under qemu-user by a VM that was built for them."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import small_models
import small_quantized_models as quantized
import supple
from apps.benchmark.agreement import difference
from apps.benchmark.engines import open_onnxruntime
from hosts import emulated, run_folders

MODELS = [
    small_models.convolution,
    small_models.attention,
    small_models.loop,
    small_models.detection,
    small_models.conversions,
    small_models.trees,
]

# Each target, and an emulated processor that has no more than it needs. qemu has no AVX-512.
PROCESSORS = {
    "cpu:aarch64": "aarch64 cortex-a53",
    "cpu:aarch64,dotprod": "aarch64 cortex-a76",
    "cpu:x86-64": "x86_64 Opteron_G1",
    "cpu:x86-64-v2": "x86_64 Nehalem",
    "cpu:x86-64-v3": "x86_64 Haswell",
}


def assert_runs(make_model, target, command):
    model, input_sets = make_model()
    reference = open_onnxruntime(model, 1)
    results = run_folders(command, supple.compile(model, target=target), input_sets)
    for got, inputs in zip(results, input_sets, strict=True):
        assert isinstance(got, dict), got
        for name, want in reference(inputs).items():
            assert not difference(got[name], want), name


@pytest.mark.parametrize("make_model", MODELS)
@pytest.mark.parametrize("target", PROCESSORS)
def test_a_target_runs_on_a_processor_that_has_only_its_features(target, make_model):
    assert_runs(make_model, target, emulated(PROCESSORS[target]))


@pytest.mark.parametrize(
    "make_model",
    [quantized.products, quantized.convolutions, quantized.qdq, quantized.narrow_weights],
)
@pytest.mark.parametrize("target", ["cpu:aarch64", "cpu:aarch64,dotprod"])
def test_quantized_models_are_exact_on_arm(target, make_model):
    model, input_sets = make_model()
    # ONNX Runtime's integer products saturate on processors without VNNI.
    reference = ReferenceEvaluator(model)
    exe = supple.compile(model, target=target)
    results = run_folders(emulated(PROCESSORS[target]), exe, input_sets)
    for got, inputs in zip(results, input_sets, strict=True):
        for name, want in zip(reference.output_names, reference.run(None, inputs), strict=True):
            np.testing.assert_array_equal(got[name], want, name, strict=True)


@pytest.mark.parametrize("bits", [4, 8])
def test_rounded_activations_multiply_on_arm(bits):
    model, weights = quantized.block_product(bits, 32, 96, 21, "whole", level=4)
    exe = supple.compile(model, target="cpu:aarch64,dotprod")
    input_sets = [{"x": np.float32(quantized.whole_runs(rows, 96))} for rows in quantized.ROWS]
    results = run_folders(emulated("aarch64 cortex-a76"), exe, input_sets)
    for got, inputs in zip(results, input_sets, strict=True):
        np.testing.assert_allclose(got["y"], inputs["x"] @ weights, atol=1e-3)
    with pytest.raises(supple.Error, match="lacks: dotprod"):
        run_folders(emulated("aarch64 cortex-a53"), exe, input_sets)


@pytest.mark.parametrize("page_bytes", [16 << 10, 64 << 10])
def test_weights_kernels_and_guards_suit_larger_pages(page_bytes):
    command = emulated("aarch64 neoverse-n1", "-p", str(page_bytes))
    assert_runs(small_models.convolution, "cpu:aarch64", command)


@pytest.mark.parametrize(
    ("target", "processor", "words"),
    [
        ("cpu:x86-64-v4", "x86_64 Haswell", "lacks: avx512f, avx512vl, avx512bw, avx512dq$"),
        ("cpu:x86-64-v3", "x86_64 Nehalem", "lacks: avx, avx2, fma, f16c, bmi, bmi2$"),
        ("cpu:x86-64-v3", "x86_64 IvyBridge", "lacks: avx2, fma, bmi, bmi2$"),
        # The processor has them, but the system would not save their registers.
        ("cpu:x86-64-v3", "x86_64 Haswell,-xsave", "lacks: avx, avx2, fma"),
        ("cpu:x86-64-v2", "x86_64 Opteron_G1", "lacks: sse4.2, popcnt$"),
        ("cpu:x86-64-v3,avxvnni", "x86_64 Haswell", "lacks: avxvnni$"),
        ("cpu:x86-64-v4,avx512vnni", "x86_64 Haswell", "lacks: avx512f, .*, avx512vnni$"),
        ("cpu:aarch64,dotprod", "aarch64 cortex-a53", "lacks: dotprod$"),
        ("cpu:aarch64", "x86_64 Haswell", "is for aarch64, and this processor is x86-64"),
        ("cpu:x86-64", "aarch64 cortex-a53", "is for x86-64, and this processor is aarch64"),
    ],
)
def test_missing_features_are_refused_by_name(target, processor, words):
    # Only an executable with integer products needs the extensions for them.
    model, input_sets = quantized.qdq() if "," in target else small_models.loop()
    with pytest.raises(supple.Error, match=words):
        run_folders(emulated(processor), supple.compile(model, target=target), input_sets)


def test_a_failed_check_in_an_arm_kernel_is_reported_and_the_vm_goes_on():
    model, (good, *_) = small_models.ranker()
    bad = good | {"ids": np.int64([[3, 100]])}
    exe = supple.compile(model, target="cpu:aarch64")
    refusal, outputs = run_folders(emulated("aarch64 cortex-a53"), exe, [bad, good])
    assert "Gather" in refusal and "100" in refusal
    assert not difference(outputs["probability"], open_onnxruntime(model, 1)(good)["probability"])
