"""The operator tests of the onnx package.

The package computes them anew in each process, which is slow, so they are kept in a file. Run this
as a script to write that file to another path.
"""

import os
import pickle
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

# The expected values depend on every package that computes them.
VERSIONS = "-".join(package.__version__ for package in (onnx, np, ml_dtypes))
KEPT = Path(__file__).parents[2] / "build" / f"onnx-suite-{VERSIONS}"
# The check for a GPU machine brings the file along, since that machine has versions of its own.
PATH = Path(os.environ.get("SUPPLE_TEST_ONNX_SUITE", KEPT))


class Case(NamedTuple):
    model: onnx.ModelProto
    inputs: dict
    outputs: list


def encoded(value):
    """A tensor, a sequence or an optional in a form that any version of NumPy can load."""
    if value is None or isinstance(value, list):
        return value and [encoded(each) for each in value]
    if not isinstance(value, onnx.TensorProto):
        value = numpy_helper.from_array(np.asarray(value))
    return value.SerializeToString()


def decoded(value):
    if value is None or isinstance(value, list):
        return value and [decoded(each) for each in value]
    return numpy_helper.to_array(onnx.TensorProto.FromString(value))


def write(path):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases()
    stored = {
        case.name.removeprefix("test_"): (
            case.model.SerializeToString(),
            *(encoded(list(values)) for values in case.data_sets[0]),
        )
        for case in collected
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.write_bytes(pickle.dumps(stored))
    draft.replace(path)


@cache
def stored_cases():
    if not PATH.exists():
        write(PATH)
    return pickle.loads(PATH.read_bytes())


def names():
    return sorted(stored_cases())


def load(name):
    serialized, inputs, outputs = stored_cases()[name]
    model = onnx.load_from_string(serialized)
    named = zip((info.name for info in model.graph.input), decoded(inputs), strict=True)
    return Case(model, dict(named), decoded(outputs))


def spell_out_defaults(node, defaults):
    """Gives `node` those of the attributes `defaults` that it lacks, as many exporters do."""
    given = {attribute.name for attribute in node.attribute}
    node.attribute.extend(each for each in defaults if each.type and each.name not in given)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
