"""Runs small models on a GPU or its stand-in, which can tell what they launch."""

import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime

import stand_in
import supple
from onnx_text import parse

PRECISIONS = ["float32", "tf32", "float16"]
# It has so few multiprocessors that modest sizes reach the largest tiles. Any GPU runs its PTX.
SMALL_GPU = "cuda:sm_87"


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def whole(*shape):
    """Small integers, whose products are exact in every precision and in any order."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(np.float32)


def model(text, **weights):
    """`Bounded(x)` in the text is x, for `whole` or `normal` numbers, known to fit float16."""
    if "Bounded" in text:
        text = re.sub(r"Bounded\((\w+)\)", r"Clip(\1, low, high)", text)
        weights |= {"low": np.float32(-8), "high": np.float32(8)}
    return parse(text, **weights)


class Compiled:
    def __init__(self, made, target=SMALL_GPU, **options):
        with tempfile.TemporaryDirectory() as folder:
            exe = supple.compile(made, target=target, dump=folder, share_storage=False, **options)
            self.ptx = next(Path(folder).glob("*.ptx")).read_text()
        self.vm = supple.VM(exe, checked=True)
        self.made = made

    def entries(self, role):
        """The PTX of each entry whose role matches that pattern."""
        return [each for each in self.ptx.split(".entry ") if re.match(rf"\w+_{role}\d", each)]

    def by_role(self, event):
        counts = Counter()
        for name, role in re.findall(r"\.entry (\w*\d_([a-z_]+)\d+)\(", self.ptx):
            counts[role] += stand_in.ask("count", f"{event} {name}".encode())
        return counts

    def launches(self):
        """How often the stand-in has launched the entries of each role, such as "few_rows"."""
        return self.by_role("of")

    def blocks(self):
        return self.by_role("blocks of")

    def check(self, tolerance=0.0, runs="", **inputs):
        """Compares a run with ONNX Runtime's. It must launch the roles that `runs` lists."""
        before = None if stand_in.IS_REAL else self.launches()
        results = self.vm.run(inputs).values()
        if before is not None:
            assert set(runs.split()) <= set(self.launches() - before)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        peer = onnxruntime.InferenceSession(self.made.SerializeToString(), settings)
        for got, want in zip(results, peer.run(None, inputs), strict=True):
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, strict=True)

    @property
    def tensor_cores(self):
        """The types that they multiply."""
        return set(re.findall(r"mma\.sync\S*\.col\.f32\.(\w+)", self.ptx))
