"""Random ONNX graphs with dynamic shapes, to find what the compiler gets wrong.

`generate` makes a case from a seed, `judge` runs it, and `shrink` reduces one that fails.
To cover another operator or fusion, add a function to a file in patterns/.
"""

import os

# These are read on import. ONNX Runtime would report its use over the network, and NumPy's idle
# threads would spin on the cores that other graphs need.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from .generate import generate
from .graph import Case
from .judge import Failure, Verdict, blame, judge
from .shrink import shrink

__all__ = ["Case", "Failure", "Verdict", "blame", "generate", "judge", "shrink"]
