"""Turns a Python expression in the sizes of a model's inputs into ONNX nodes."""

import ast
from functools import reduce
from typing import Any

import onnx_ir as ir

from supple._core import Error

_INTEGER, _FLOAT, _BOOL = ir.DataType.INT64, ir.DataType.DOUBLE, ir.DataType.BOOL
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "Add",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.Pow: "Pow",
    ast.And: "And",
    ast.Or: "Or",
    ast.Not: "Not",
    ast.USub: "Neg",
}
_COMPARISONS: dict[type[ast.AST], str] = {
    ast.Eq: "Equal",
    ast.Lt: "Less",
    ast.LtE: "LessOrEqual",
    ast.Gt: "Greater",
    ast.GtE: "GreaterOrEqual",
}
_FUNCTIONS = {"min": "Min", "max": "Max", "abs": "Abs"}
_ROUNDINGS = {"floor": "Floor", "ceil": "Ceil", "round": "Round"}


class _Untranslatable(Exception):
    pass


class Builder:
    """As in Python, an integer beside a float becomes one, and floats have 64 bits."""

    def __init__(self, graph: ir.Graph) -> None:
        self._inputs = {value.name: value for value in graph.inputs}
        self._dtypes: dict[ir.Value, ir.DataType] = {}
        self.nodes: list[ir.Node] = []

    def node(self, operator: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        self.nodes.append(ir.node(operator, inputs, attributes))
        return self.nodes[-1].outputs[0]

    def translate(self, condition: str) -> ir.Value:
        try:
            return self._value(ast.parse(condition, mode="eval").body)
        except _Untranslatable:
            raise Error(
                f"the program holds only if {condition}, which Supple cannot check: export it "
                "with those dims static"
            ) from None

    def _value(self, tree: ast.expr) -> ir.Value:
        match tree:
            case ast.Constant(float(number)):
                return self._typed(_FLOAT, "Constant", value=ir.tensor(number, _FLOAT))
            case ast.Constant(bool(truth)):
                return self._typed(_BOOL, "Constant", value=ir.tensor(truth, _BOOL))
            case ast.Constant(int(number)) if number < 2**63:
                return self._typed(_INTEGER, "Constant", value_int=number)
            case ast.Name(name) if name in self._inputs and self._inputs[name].dtype == _INTEGER:
                return self._typed(_INTEGER, "Identity", self._inputs[name])
            case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), axis) if (
                name in self._inputs
            ):
                shape = self.node("Shape", self._inputs[name])
                return self._typed(_INTEGER, "Gather", shape, self._value(axis))
            case ast.UnaryOp(operator, operand):
                return self._apply(operator, self._value(operand))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self._apply(operator, self._value(left), self._value(right))
            case ast.BoolOp(operator, operands):
                return reduce(lambda a, b: self._apply(operator, a, b), map(self._value, operands))
            case ast.IfExp(test, yes, no):
                arms = self._alike(self._value(yes), self._value(no))
                holds = self._cast(self._value(test), _BOOL)
                return self._typed(self._dtypes[arms[0]], "Where", holds, *arms)
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
                return self._call(name, self._alike(*map(self._value, operands)))
        raise _Untranslatable

    def _apply(self, operator: ast.AST, *given: ir.Value) -> ir.Value:
        operands = self._alike(*given)
        dtype = self._dtypes[operands[0]]
        match operator:
            case ast.NotEq():
                return self._typed(_BOOL, "Not", self.node("Equal", *operands))
            case ast.Div():
                return self._typed(_FLOAT, "Div", *(self._cast(x, _FLOAT) for x in operands))
            case ast.Mod() if dtype == _INTEGER:
                return self._typed(dtype, "Mod", *operands)
            case ast.FloorDiv() if dtype == _INTEGER:  # ONNX's Div rounds towards zero.
                multiple = self.node("Sub", operands[0], self.node("Mod", *operands))
                return self._typed(dtype, "Div", multiple, operands[1])
        if type(operator) in _COMPARISONS:
            return self._typed(_BOOL, _COMPARISONS[type(operator)], *operands)
        if type(operator) in _OPERATORS:
            return self._typed(dtype, _OPERATORS[type(operator)], *operands)
        raise _Untranslatable

    def _call(self, name: str, operands: list[ir.Value]) -> ir.Value:
        if name in _FUNCTIONS:
            return self._typed(self._dtypes[operands[0]], _FUNCTIONS[name], *operands)
        if len(operands) != 1:
            raise _Untranslatable
        real = self._cast(operands[0], _FLOAT)
        if name in ("float", "sym_float"):
            return real
        if name in ("sqrt", "_sym_sqrt"):
            return self._typed(_FLOAT, "Sqrt", real)
        if name in ("int", "trunc"):
            return self._cast(real, _INTEGER)
        if name in _ROUNDINGS:
            return self._cast(self._typed(_FLOAT, _ROUNDINGS[name], real), _INTEGER)
        raise _Untranslatable

    def _alike(self, *values: ir.Value) -> list[ir.Value]:
        dtypes = {self._dtypes[value] for value in values}
        widest = next((each for each in (_FLOAT, _INTEGER) if each in dtypes), _BOOL)
        return [self._cast(value, widest) for value in values]

    def _cast(self, value: ir.Value, to: ir.DataType) -> ir.Value:
        return value if self._dtypes[value] == to else self._typed(to, "Cast", value, to=to)

    def _typed(
        self, dtype: ir.DataType, operator: str, *inputs: ir.Value, **attributes: Any
    ) -> ir.Value:
        made = self.node(operator, *inputs, **attributes)
        self._dtypes[made] = dtype
        return made
