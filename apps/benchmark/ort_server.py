"""Supple's server with ONNX Runtime as its engine, for the benchmark `server`.

It joins the requests that Supple's would, unless the most in a batch is 1.
"""

import argparse
from pathlib import Path

import supple
from supple import _core
from supple._serving import process
from supple._serving.batching import Values
from supple._serving.limits import Limits
from supple._serving.model import Model

from .engines import open_onnxruntime


class PeerModel(Model):
    def __init__(self, name: str, path: Path, memory_limit: int) -> None:
        super().__init__(name, supple.compile(path), memory_limit)
        self._session = open_onnxruntime(path, 1)

    def _compute(self, inputs: Values, stop: _core.Flag) -> Values:
        return self._session(dict(inputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--max-batch", type=int, default=Limits.batch)
    args = parser.parse_args()
    settings = process.Settings(port=0, limits=Limits(batch=args.max_batch))
    process.serve({args.model.stem: args.model}, PeerModel, settings)


if __name__ == "__main__":
    main()
