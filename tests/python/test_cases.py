"""Small models for faults that users hit in other compilers, each run from one executable.

A case is a folder with model.onnxtxt and runs.json. A run has inputs, and either the outputs or
the words that the refusal must contain.
"""

import copy
import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import supple

CASES = sorted((Path(__file__).parents[1] / "data" / "cases").iterdir())


def tensors(specs):
    # JSON has no NaN or infinity, so those are strings.
    return {
        name: np.array(
            [float(v) if isinstance(v, str) else v for v in spec["data"]], spec["dtype"]
        ).reshape(spec["shape"])
        for name, spec in specs.items()
    }


def strided(array):
    """The same values as a read-only view with gaps between its elements."""
    view = np.stack([array, np.zeros_like(array)], axis=-1)[..., 0]
    view.flags.writeable = False
    return view


def assert_same(got, want, label, tolerance=0.0):
    assert list(got) == list(want), label
    for name, value in want.items():
        where = f"{label}: {name}"
        if value.dtype.kind == "f":
            np.testing.assert_allclose(
                got[name], value, rtol=tolerance, atol=tolerance / 10, err_msg=where, strict=True
            )
        else:
            np.testing.assert_array_equal(got[name], value, err_msg=where, strict=True)


def assert_refused(vm, inputs, words):
    with pytest.raises(supple.Error) as refusal:
        vm.run(inputs)
    assert "internal error" not in str(refusal.value)
    for word in words:
        assert word in str(refusal.value)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(folder, tmp_path):
    model = onnx.parser.parse_model((folder / "model.onnxtxt").read_text(encoding="utf-8"))
    runs = json.loads((folder / "runs.json").read_text(encoding="utf-8"))
    supple.compile(model.SerializeToString()).save(tmp_path / "model.supple")
    vm = supple.VM(supple.load(tmp_path / "model.supple"), threads=2)

    earlier = []
    # The second pass also shows that no earlier shape or refusal leaves anything behind.
    for form in (np.asarray, strided):
        for index, run in enumerate(runs):
            label = f"run {index} ({form.__name__})"
            inputs = {name: form(value) for name, value in tensors(run["inputs"]).items()}
            if "error" in run:
                assert_refused(vm, inputs, run["error"])
                continue
            got, want = vm.run(inputs), tensors(run["outputs"])
            has_half = any(value.dtype == np.float16 for value in want.values())
            assert_same(got, want, label, 4e-3 if has_half else 1e-4)
            assert_same(inputs, tensors(run["inputs"]), f"{label} changed its inputs")
            earlier.append((got, copy.deepcopy(got), f"a later run changed the outputs of {label}"))

    for outputs, snapshot, label in earlier:
        assert_same(outputs, snapshot, label)
