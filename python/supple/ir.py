"""The compiler's IR: load or build a module, look at it, transform it, and take its shape function.

`supple.compile` takes the result. docs/python-ir.md is the guide.
"""

from supple._ir.control import if_else, knows, match_shape, match_values, require
from supple._ir.data import DataType, match
from supple._ir.dims import Dim
from supple._ir.functions import build, function
from supple._ir.loading import load
from supple._ir.module import Function, Module
from supple._ir.operators import op
from supple._ir.passes import Pass, rewrite
from supple._ir.pipeline import pipeline
from supple._ir.shape_functions import ShapeFunction
from supple._ir.types import Type, sequence, tensor
from supple._ir.values import Block, Value, constant

__all__ = [
    "Block",
    "DataType",
    "Dim",
    "Function",
    "Module",
    "Pass",
    "ShapeFunction",
    "Type",
    "Value",
    "build",
    "constant",
    "function",
    "if_else",
    "knows",
    "load",
    "match",
    "match_shape",
    "match_values",
    "op",
    "pipeline",
    "require",
    "rewrite",
    "sequence",
    "tensor",
]
