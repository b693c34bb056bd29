"""Holds the formulas of a report against the tensors that ONNX Runtime computes."""

import copy
from contextlib import suppress

import onnx

from dynamic_models import reference
from supple._report.formulas import Formulas


def all_values(model, inputs):
    """Every value of the outermost graph, by its name."""
    model = copy.deepcopy(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return inputs | dict(zip(names, reference(model, inputs), strict=True))


def real_sizes(data, values):
    """Each dim that the report calls an axis of one of `values`."""
    sizes = {}
    for dim in data["dims"]:
        place = dim["axes"][0] if "axes" in dim else dim.get("place", {})
        if (name := place.get("input", place.get("value"))) in values:
            sizes[dim["name"]] = values[name].shape[place["axis"]]
    return sizes


def check_formulas(report, model, inputs, **given):
    """Returns the names of the values whose whole shapes the report gives, and gives right."""
    data = report.to_dict()
    formulas = Formulas(data)
    values = all_values(model, inputs)
    sizes = real_sizes(data, values) | given

    for dim in data["dims"]:
        with suppress(KeyError):
            size = sizes[dim["name"]]
            assert dim["allowed"]["min"] <= size <= dim["allowed"]["max"] or (
                size in dim["allowed"]["also"]
            ), dim
            assert size <= formulas.value(dim.get("bound", size), sizes), dim
            assert size in (formulas.value(each, sizes) for each in dim.get("choices", [size])), dim
    for each in data["constraints"]:
        with suppress(KeyError):
            assert each["within"] or formulas.value(each["condition"], sizes), each

    checked = set()
    for result in [*data["outputs"], *(each for step in data["graph"] for each in step["results"])]:
        shape = formulas.shape_in(result["type"])
        if shape and result["name"] in values:
            with suppress(KeyError):
                stated = tuple(formulas.value(size, sizes) for size in shape)
                assert stated == values[result["name"]].shape, result
                checked.add(result["name"])
    return checked
