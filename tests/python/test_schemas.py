"""Nothing in a node is ignored, in any version of any operator of ONNX or ONNX Runtime.

The importer refuses an attribute, an input or an output that it has not dealt with. So each of
them is put into a node that must compile. The nodes are ONNX's own tests, respelled for each
version, and the samples here. If a later onnx or ONNX Runtime adds one, this fails until it is
implemented or listed as refused.
"""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import onnx_suite
import supple
from onnx_text import parse
from schema_samples import SAMPLES
from single_node import fixed, floats, model_of
from supple import _core

OLDEST_OPSET = 7

# Inputs and outputs are named as in the schema.
REFUSED = {
    "com.microsoft.Attention": {"past_sequence_length"},
    "com.microsoft.CausalConvWithState": {"state_update"},
    "com.microsoft.GatedAdd": {"gate_weight"},
    "com.microsoft.GroupQueryAttention": {"output_qk"},
    "com.microsoft.MultiHeadAttention": {"past_sequence_length", "cache_indirection", "qk"},
    "com.microsoft.QMoE": {
        f"fc{number}_{part}"
        for number in (1, 2)
        for part in ("global_scale", "act_scale", "act_block_scale")
    },
}


class Schema(NamedTuple):
    """A version of an operator, from either source."""

    domain: str
    name: str
    version: int
    inputs: list
    outputs: list
    types: dict  # Of the attributes.
    defaults: list
    most_inputs: int
    is_onnx_s: bool

    @property
    def operator(self):
        return f"{self.domain}.{self.name}".lstrip(".")

    def parts(self):
        return {
            *(("input", i) for i in range(len(self.inputs))),
            *(("output", i) for i in range(len(self.outputs))),
            *(("attribute", name) for name in self.types),
        }

    def name_of(self, part):
        kind, key = part
        return key if kind == "attribute" else getattr(self, f"{kind}s")[key]


def described(schema, is_onnx_s):
    attributes = schema.attributes
    return Schema(
        schema.domain,
        schema.name,
        schema.since_version,
        [each.name for each in schema.inputs],
        [each.name for each in schema.outputs],
        {name: int(each.type) for name, each in attributes.items()},
        [AttributeProto.FromString(each._default_value) for each in attributes.values()],
        schema.max_input,
        is_onnx_s,
    )


def supported_schemas():
    """The versions of each operator that are in force in some opset that Supple reads."""
    every = {}
    for is_onnx_s, source in enumerate(
        [get_all_operator_schema(), onnx.defs.get_all_schemas_with_history()]
    ):
        for schema in source:
            every[schema.domain, schema.name, schema.since_version] = described(schema, is_onnx_s)
    supported = set(_core.supported_operators())
    versions = defaultdict(dict)
    for _, schema in sorted(every.items()):
        if schema.operator in supported:
            opset = schema.version if schema.domain else max(schema.version, OLDEST_OPSET)
            versions[schema.operator][opset] = schema._replace(version=opset)
    # These versions only say that the operator is gone.
    del versions["Upsample"][10]
    return {operator: list(each.values()) for operator, each in versions.items()}


SCHEMAS = supported_schemas()


@cache
def onnx_s_tests():
    """For each operator, the tests that are one node of it, the smallest first."""
    tests = defaultdict(list)
    for name in onnx_suite.names():
        if "expanded" not in name:
            model, inputs, _ = onnx_suite.load(name)
            if len(model.graph.node) == 1:
                node = model.graph.node[0]
                tests[f"{node.domain}.{node.op_type}".lstrip(".")].append((model, inputs))
    return tests


def examples(operator):
    """Models of one node. Their tensors are initializers, which leaves little to compile."""
    yield from map(onnx.load_from_string, SAMPLES.get(operator, []))
    for given, inputs in onnx_s_tests()[operator]:
        model = onnx.ModelProto()
        model.CopyFrom(given)
        for info in list(model.graph.input):
            if info.type.HasField("tensor_type"):
                model.graph.input.remove(info)
                model.graph.initializer.append(
                    numpy_helper.from_array(inputs[info.name], info.name)
                )
        yield model


def as_attribute(name, kind, tensor):
    values = numpy_helper.to_array(tensor).ravel().tolist()
    is_list = kind in (AttributeProto.INTS, AttributeProto.FLOATS)
    return helper.make_attribute(name, values if is_list else values[0], attr_type=kind)


def respelled(model, schema):
    """`model` in the version of `schema`, with its defaults; or None if that version cannot say it.
    An input becomes an attribute of its name, where there is one."""
    node = model.graph.node[0]
    [opset] = (each for each in model.opset_import if each.domain == schema.domain)
    own = [each for each in SCHEMAS[schema.operator] if each.version <= opset.version]
    formal = own[-1].inputs if own else schema.inputs
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    inputs = {}
    for position, value in enumerate(node.input):
        name = formal[position] if position < len(formal) else None
        if value in constants and name in schema.types:
            node.attribute.append(as_attribute(name, schema.types[name], constants[value]))
        elif value:
            inputs[schema.inputs.index(name) if name in schema.inputs else position] = value
    node.input[:] = [inputs.get(i, "") for i in range(max(inputs, default=-1) + 1)]
    if len(node.input) > schema.most_inputs or {a.name for a in node.attribute} - {*schema.types}:
        return None
    opset.version = schema.version
    onnx_suite.spell_out_defaults(node, schema.defaults)
    return model


def parts_of(node):
    return {
        *(("input", i) for i, name in enumerate(node.input) if name),
        *(("output", i) for i, name in enumerate(node.output) if name),
        *(("attribute", each.name) for each in node.attribute),
    }


def refusal_of(model):
    try:
        supple.compile(model)
    except supple.Error as error:
        return str(error)
    return ""


def with_part(model, part, kind=AttributeProto.INT):
    """A copy of `model` whose node also has `part`. An attribute gets some value of `kind`."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    node = changed.graph.node[0]
    side, key = part
    if side == "attribute":
        values = {AttributeProto.STRING: "a", AttributeProto.STRINGS: ["a"]}
        kept = [each for each in node.attribute if each.name != key]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute(key, values.get(kind, 1))])
        return changed
    names = getattr(node, side)
    names.extend([""] * (key + 1 - len(names)))
    names[key] = "novelty"
    if side == "input":
        changed.graph.initializer.append(numpy_helper.from_array(np.int32([1]), "novelty"))
    else:
        changed.graph.output.append(helper.make_empty_tensor_value_info("novelty"))
    return changed


def accepted_example(schema):
    """Checks that each part that is not listed as refused is in some node that compiles. Gives one
    of those nodes."""
    refused = REFUSED.get(schema.operator, ())
    missing = {part for part in schema.parts() if schema.name_of(part) not in refused}
    accepted, refusals = None, set()
    for example in examples(schema.operator):
        model = respelled(example, schema)
        if model is None or not missing & parts_of(model.graph.node[0]):
            continue
        if refusal := refusal_of(model):
            refusals.add(refusal)
            continue
        accepted = model
        missing -= parts_of(model.graph.node[0])
        if not missing:
            return accepted
    names = sorted(map(schema.name_of, missing))
    pytest.fail(f"version {schema.version}: no node with {names} compiles: {refusals}")


@pytest.mark.parametrize("operator", SCHEMAS)
def test_every_part_of_every_version_is_read_or_refused(operator):
    for schema in SCHEMAS[operator]:
        model = accepted_example(schema)

        for part in schema.parts():
            if schema.name_of(part) in REFUSED.get(operator, ()):
                refusal = refusal_of(with_part(model, part, schema.types.get(part[1])))
                assert re.search("'novelty'|'qk'", refusal), part

        assert "'novelty'" in refusal_of(with_part(model, ("attribute", "novelty")))
        if schema.most_inputs == len(schema.inputs):
            assert "'novelty'" in refusal_of(with_part(model, ("input", schema.most_inputs)))

        for name, kind in schema.types.items() if schema.is_onnx_s else ():
            wrong = AttributeProto.INT if kind == AttributeProto.STRING else AttributeProto.STRING
            refusal = refusal_of(with_part(model, ("attribute", name), wrong))
            assert f"'{name}' has the wrong type" in refusal

        # What only other versions have.
        others = {name for each in SCHEMAS[operator] for name in each.types} - {*schema.types}
        for name in others if schema.is_onnx_s else ():
            assert f"has no attribute '{name}'" in refusal_of(with_part(model, ("attribute", name)))


@pytest.mark.parametrize(
    ("node", "opset", "words"),
    [
        ("ReduceMean<axes = [1]>(x)", 18, "opset 18, ReduceMean has no attribute 'axes': it is an"),
        ("Reshape<allowzero = 1>(x, k)", 13, "opset 13, Reshape has no attribute 'allowzero'"),
        ("Squeeze(x, k)", 11, "opset 11, Squeeze has no input 1 ('k')"),
        ("LeakyRelu<alpha = 1>(x)", 21, "'alpha' has the wrong type: it must be FLOAT"),
        ("com.microsoft.QuickGelu<alpha = 1>(x)", 21, "'alpha' has the wrong type"),
        ("Constant<value_int = 1, value_float = 2.0>()", 21, "'value_float' is not supported"),
        ("Split<num_outputs = 1>(x, k)", 21, "'num_outputs' is not supported"),
        ("Cast<to = 27>(x)", 28, "the element type float6_e2m3 is not supported"),
        ("Relu(x)", 30, "opset 30, but the newest that Supple reads is 29"),
    ],
)
@pytest.mark.parametrize("place", ["graph", "branch", "function"])
def test_a_refusal_does_not_wait_for_the_run(node, opset, words, place):
    bodies = {
        "graph": f"y = {node}",
        "branch": f"""y = If(c) <then_branch = a () => (float u) {{ u = {node} }},
                                 else_branch = b () => (float v) {{ v = Identity(x) }}>""",
        "function": "y = local.F(x, k)",
    }
    text = f"g (float[n, 4] x, bool c) => (float y) {{ {bodies[place]} }}"
    if place == "function":
        text += f'<domain: "local"> F (x, k) => (y) {{ y = {node} }}'
    opsets = {"": opset, "com.microsoft": 1, "local": 1}
    assert words in refusal_of(parse(text, opsets, k=np.int64([1])))


@pytest.mark.parametrize("operator", ["Relu", "SwiGLU", "com.microsoft.Gelu"])
def test_a_name_with_two_underscores_is_only_a_note(operator):
    inputs = [floats(2)] * (2 if operator == "SwiGLU" else 1)
    assert not refusal_of(model_of(operator, inputs, opset=28, __note=1))
    assert "'_note'" in refusal_of(model_of(operator, inputs, opset=28, _note=1))


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "words"),
    [
        ("Conv", [(1, 1, 3), (1, 1, 2)], {"auto_pad": "VALID", "pads": [1, 1]}, "'pads'"),
        ("ConvTranspose", [(1, 1, 3), (1, 1, 2)], {"auto_pad": "VALID", "pads": [1, 0]}, "'pads'"),
        ("QuantizeLinear", [(2,), (), np.int8(0)], {"output_dtype": 2}, "dtype is uint8"),
        ("Resize", [(2,), None, fixed(np.float32([2])), fixed([3])], {}, "both scales and sizes"),
    ],
)
def test_two_parts_that_contradict_each_other_are_refused(operator, inputs, attributes, words):
    values = [floats(*each) if isinstance(each, tuple) else each for each in inputs]
    assert words in refusal_of(model_of(operator, values, **attributes))
