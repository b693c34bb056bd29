"""The operator tests that the onnx package ships, and the table of operators in the manual.

Run this file as a script to bring that table up to date.
"""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_suite
import supple
from supple import _core

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs" / "operators.md"

# The expected half-precision values round after every step; float32 accumulation does not.
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}


def expected_failures():
    """The outcome of each listed test: "differs", or the words with which it is refused."""
    outcomes = {}
    for line in (ROOT / "tests" / "data" / "conformance_failures.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            name, outcome = line.split(maxsplit=1)
            outcomes[name] = outcome
    return outcomes


def make_symbolic(model):
    """Integer vectors keep their length, since they are often shapes, which decide a rank."""
    for info in model.graph.input:
        tensor = info.type.tensor_type
        is_index = tensor.elem_type in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
        if not (is_index and len(tensor.shape.dim) == 1):
            for dim in tensor.shape.dim:
                dim.Clear()


def spell_out_defaults(model):
    """An importer must accept an attribute also where it does not need its value."""
    opsets = {each.domain: each.version for each in model.opset_import}
    for node in model.graph.node:
        if onnx.defs.has(node.op_type, opsets[node.domain], node.domain):
            schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
            defaults = [each.default_value for each in schema.attributes.values()]
            onnx_suite.spell_out_defaults(node, defaults)


def agrees(name, got, want):
    if want is None or got is None:
        return got is want
    if isinstance(want, list):
        pairs = zip(got, want, strict=True)
        return len(got) == len(want) and all(agrees(name, *pair) for pair in pairs)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if "float" not in want.dtype.name:
        return np.array_equal(got, want)
    rtol = 1e-3 if "cast" in name else TOLERANCES.get(want.dtype.name, 1e-3)
    # A Fourier transform's rounding error scales with its largest term.
    atol = 1e-6 * (1 + abs(want).max() if re.search("dft|stft", name) else 1)
    return np.allclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=True)


def outcome_of(name, is_symbolic):
    model, inputs, want = onnx_suite.load(name)
    if is_symbolic:
        make_symbolic(model)
        spell_out_defaults(model)
    try:
        # Without a seed, ten random draws now and then equal the expected ones.
        vm = supple.VM(supple.compile(model), threads=1, checked=True, seed=0)
        got = vm.run(inputs)
    except supple.Error as error:
        return str(error)
    return "passes" if agrees(name, list(got.values()), want) else "differs"


def surprises_among(names, is_symbolic):
    """The outcomes that are not the expected ones."""
    expected = expected_failures()
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(outcome_of, names, [is_symbolic] * len(names))
        return {
            name: outcome
            for name, outcome in zip(names, outcomes, strict=True)
            if expected.get(name, "passes") not in outcome or "internal error" in outcome
        }


@pytest.mark.parametrize("is_symbolic", [False, True], ids=["as_written", "symbolic"])
def test_only_the_listed_cases_fail(is_symbolic):
    assert expected_failures().keys() < set(onnx_suite.names())
    assert not surprises_among(onnx_suite.names(), is_symbolic)


def current_manual():
    supported = set(_core.supported_operators())
    schemas = onnx.defs.get_all_schemas()
    known = {f"{schema.domain}.{schema.name}".lstrip(".") for schema in schemas}
    names = defaultdict(list)
    for operator in sorted(supported | known):
        domain, _, name = operator.rpartition(".")
        names[domain or "ai.onnx", operator not in supported].append(name)
    table = ["| domain | status | count | operators |", "| --- | --- | --- | --- |"]
    for (domain, is_refused), listed in sorted(names.items()):
        status = "refused" if is_refused else "supported"
        table.append(f"| `{domain}` | {status} | {len(listed)} | {', '.join(listed)} |")
    return re.sub(r"(?m)^\| domain .*\n(\|.*\n)*", "\n".join(table) + "\n", MANUAL.read_text())


def test_the_manual_lists_the_operators():
    assert MANUAL.read_text() == current_manual(), f"run `python {__file__}`"


if __name__ == "__main__":
    MANUAL.write_text(current_manual())
