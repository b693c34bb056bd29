"""The operators of ai.onnx.ml but for the trees, and maps as inputs and outputs."""

import numpy as np
import onnx
import onnxruntime
import pytest

import supple
from onnx_text import parse
from single_node import (
    RANDOM,
    assert_agrees,
    fixed,
    floats,
    model_of,
    open_peer,
    open_supple,
    texts,
)

NUMBERS = [np.float32, np.float64, np.int32, np.int64]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def agrees(name, sets, **options):
    assert_agrees(
        f"ai.onnx.ml.{name}",
        [each if isinstance(each, list) else [each] for each in sets],
        **options,
    )


def result(name, x, **options):
    return open_supple(f"ai.onnx.ml.{name}", [x], **options)([x])[0]


def some(count):
    return floats(count).tolist()


def table(dtype, *shape):
    return (3 * floats(*shape)).astype(dtype)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_features(dtype):
    sets = [table(dtype, rows, 5) for rows in (1, 40)]
    sets[1][3] = 0
    for count in (1, 5):
        agrees("Scaler", sets, offset=some(count), scale=some(count))
    for norm in ("MAX", "L1", "L2"):
        agrees("Normalizer", sets, norm=norm)
    agrees("Normalizer", [sets[0][0]])
    agrees("FeatureVectorizer", [[x, x[:, :2], x] for x in sets], inputdimensions=[3, 4, 5])
    agrees("ArrayFeatureExtractor", [[x, np.int64([[4, 0], [0, 2]])] for x in sets])
    agrees("ArrayFeatureExtractor", [[sets[0][0], np.int64([3, 3])]])
    agrees("Binarizer", sets, reference=lambda x: (x > 0.5).astype(dtype), threshold=0.5)


def test_the_largest_feature_is_found_beside_nan():
    agrees("Normalizer", [np.float32([[np.nan, 2, 1], [-1, -4, np.nan]])], norm="MAX")


def test_imputer():
    x = np.float32([[np.nan, 1, 2], [2, np.nan, -0.0]])
    for replaced in (np.nan, 2.0, 0.0):
        for count in (1, 3):
            agrees("Imputer", [x], replaced_value_float=replaced, imputed_value_floats=some(count))
    large = 2**60
    x = np.int64([[large, large + 1]])
    assert result(
        "Imputer", x, replaced_value_int64=large + 1, imputed_value_int64s=[5, 6]
    ).tolist() == [[large, 6]]


KEYS = {
    "strings": texts("a", "日本", "", "a b", "z\0z", "other", "A"),
    "int64s": np.int64([3, -1, 0, 2**62, -(2**63), 4, 2**63 - 1]),
    "floats": np.float32([1.5, 0, np.nan, np.inf, -3, -0.0, 7]),
}


@pytest.mark.parametrize("opset", [2, 4])
@pytest.mark.parametrize("values", KEYS)
@pytest.mark.parametrize("keys", KEYS)
def test_label_encoder(keys, values, opset):
    lists = {f"keys_{keys}": KEYS[keys][:5].tolist(), f"values_{values}": KEYS[values][2:].tolist()}
    sets = [RANDOM.choice(KEYS[keys], shape) for shape in [(30, 2), (0, 1)]]
    for default in ({}, {f"default_{values[:-1]}": KEYS[values][:1].tolist()[0]}):
        agrees("LabelEncoder", sets, ml_opset=opset, **lists, **default)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float64])
def test_label_encoder_of_tensors(dtype):
    lists = {"keys_tensor": [5, -2, 5], "values_tensor": [1, 2, 3], "default_tensor": [9]}
    got = result(
        "LabelEncoder",
        dtype([-2, 5, 0]),
        ml_opset=4,
        **{name: fixed(dtype(each)) for name, each in lists.items()},
    )
    np.testing.assert_array_equal(got, dtype([2, 3, 9]), strict=True)


@pytest.mark.parametrize("step", [1, 3, 1 << 20, 1 << 40, None])
def test_a_large_table_finds_every_key_and_no_other(step):
    count = 50_000
    every = (
        np.arange(-count, count) * step if step else RANDOM.integers(-(2**63), 2**63 - 1, 2 * count)
    )
    keys = RANDOM.permutation(every)
    got = result(
        "LabelEncoder", keys, keys_int64s=keys[:count].tolist(), values_int64s=range(count)
    )
    np.testing.assert_array_equal(
        got, np.where(np.arange(2 * count) < count, np.arange(2 * count), -1)
    )


def test_strings_to_integers_and_back():
    words, numbers = texts("b", "", "nothing", "a"), np.int64([1, 0, 7, -1, 2, 9])
    for x in (words, numbers):
        agrees(
            "CategoryMapper",
            [x],
            cats_strings=["a", "b", "", "a"],
            cats_int64s=[7, 1, 2, 9],
            default_string="?",
        )
        default = {"default_int64": -5} if x is words else {"default_string": "?"}
        agrees("LabelEncoder", [x], ml_opset=1, classes_strings=["a", "b", ""], **default)


def test_one_hot_encoder():
    agrees("OneHotEncoder", [texts(["b", ""], ["c", "a"])], cats_strings=["a", "b", "", "a"])
    for dtype in (np.int64, np.float32, np.float64):
        agrees("OneHotEncoder", [dtype([1.7, -0.5, 900000, 3])], cats_int64s=[900000, 0, 1])
    agrees("OneHotEncoder", [np.float32([np.nan, np.inf])], cats_int64s=[0, 1])
    strict = {"cats_strings": ["a", "b"], "zeros": 0}
    agrees("OneHotEncoder", [texts("b", "a"), texts()], **strict)
    with pytest.raises(
        supple.Error, match="OneHotEncoder.*element 1 of the input is none of its categories"
    ):
        result("OneHotEncoder", texts("a", "c", "d"), **strict)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("classes", "scores"), [(2, 1), (2, 2), (5, 5)])
def test_linear_models(classes, scores, transform):
    sets = [floats(1, 4), floats(33, 4)]
    model = {
        "coefficients": some(4 * scores),
        "intercepts": some(scores),
        "post_transform": transform,
    }
    agrees("LinearRegressor", sets, targets=scores, **model)
    agrees(
        "LinearClassifier", sets, outputs=2, classlabels_strings=list("vwxyz")[:classes], **model
    )
    agrees(
        "LinearClassifier",
        [table(np.int64, 4)],
        outputs=2,
        classlabels_ints=range(3, 3 + classes),
        **model,
    )


def test_probit_and_ties():
    x = np.float32([[0.001, 0.5], [0.3, 0.999], [0, 1], [1.5, 0.7], [0.4, 0.4], [np.nan, np.nan]])
    model = {
        "coefficients": [1.0, 0.0, 0.0, 1.0],
        "intercepts": [0.0, 0.0],
        "classlabels_ints": [8, 9],
    }
    agrees("LinearClassifier", [x], outputs=2, post_transform="PROBIT", **model)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[4, 3], [2, 1, 5, 3]], ids=str)
def test_support_vector_machines(kernel, counts):
    sets = [floats(1, 3), floats(50, 3)]
    sets[1][7, 1] = np.nan
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, classes / 2 + 2],
        "support_vectors": some(3 * vectors),
    }
    for one_class in (0, 1):
        agrees(
            "SVMRegressor",
            sets,
            n_supports=vectors,
            coefficients=some(vectors),
            rho=[0.2],
            one_class=one_class,
            **shared,
        )
    shared |= {
        "vectors_per_class": counts,
        "coefficients": some(vectors * (classes - 1)),
        "rho": some(pairs),
    }
    for options in (
        {},
        {"post_transform": "LOGISTIC"},
        {"prob_a": some(pairs), "prob_b": some(pairs)},
    ):
        agrees(
            "SVMClassifier",
            sets,
            outputs=2,
            classlabels_ints=range(5, 5 + classes),
            **shared,
            **options,
        )


def test_distances_to_support_vectors_are_summed_as_they_are_made():
    model = {
        "kernel_type": "RBF",
        "kernel_params": [0.01, 0.0, 0.0],
        "rho": [0.0],
        "n_supports": 200,
    }
    x = floats(100, 300)
    exe = supple.compile(
        model_of(
            "ai.onnx.ml.SVMRegressor",
            [x],
            support_vectors=some(200 * 300),
            coefficients=some(200),
            **model,
        )
    )
    assert supple.VM(exe, memory_limit=2 << 20).run({"x0": x})["y0"].shape == (100, 1)


@pytest.mark.parametrize("classes", [2, 3])
def test_machines_without_support_vectors_are_linear(classes):
    sets, shared = [floats(40, 3)], {"rho": [0.2], "kernel_params": [0.0] * 3}
    agrees("SVMRegressor", sets, coefficients=some(3), **shared)
    for coefficients in (some(3 * classes), np.abs(some(3 * classes)).tolist()):
        agrees(
            "SVMClassifier",
            sets,
            outputs=2,
            coefficients=coefficients,
            classlabels_strings=list("abc")[:classes],
            **shared,
        )


@pytest.mark.parametrize(
    "labels",
    [{"classlabels_strings": ["b", "é", "", "b"]}, {"classlabels_int64s": [3, -1, 2, 7]}],
    ids=["strings", "integers"],
)
def test_zip_map(labels):
    for x in (floats(3, 4), floats(0, 4), floats(4)):
        [got], [want] = (
            start("ai.onnx.ml.ZipMap", [x], **labels)([x]) for start in (open_supple, open_peer)
        )
        assert repr(got) == repr(want)


def of_map(kinds, node):
    return parse(f"g (map({kinds}) x) => (y) {{ y = ai.onnx.ml.{node}(x) }}", {"ai.onnx.ml": 1})


WORDS = 'DictVectorizer<string_vocabulary = ["b", "日本", "", "b"]>'
CODES = "DictVectorizer<int64_vocabulary = [7, -1, 3000000000]>"
SPARSE = 'CastMap<cast_to = "TO_{}", map_form = "SPARSE", max_map = 4>'


@pytest.mark.parametrize(
    ("kinds", "node", "given", "want"),
    [
        ("string, float", WORDS, {"日本": 1.5, "new": 2.0, "b": -1.0, "other": 4.0}, None),
        ("int64, float", CODES, {3000000000: 1.5, 0: 2.0}, None),
        ("int64, float", "CastMap", {5: 1.5, -2: 2.5, 0: 3.0}, None),
        ("int64, float", SPARSE.format("INT64"), {2: 1.5, 0: -7.9, 9: 1.0}, None),
        ("int64, float", SPARSE.format("STRING"), {1: 0.25, 2: 1e10}, None),
        # From Python, ONNX Runtime takes only maps to float32.
        ("string, int64", WORDS, {"": 2**60 + 1}, np.int64([0, 0, 2**60 + 1, 0])),
        ("string, double", WORDS, {"b": 0.1}, np.float64([0.1, 0, 0, 0.1])),
        ("int64, string", CODES, {7: "é", 8: "x"}, texts("é", "", "")),
        ("int64, string", "CastMap", {1: "1.5", 0: "-3"}, np.float32([-3, 1.5])),
    ],
)
def test_a_dict_is_a_map(kinds, node, given, want):
    model = of_map(kinds, node)
    if want is None:
        [[want]] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": given})
    vm = supple.VM(supple.compile(model), checked=True)
    np.testing.assert_array_equal(vm.run({"x": given})["y"], want[None], strict=True)
    assert vm.run({"x": {}})["y"].shape == (1, 0 if node == "CastMap" else len(want))


def test_a_map_passes_through():
    exe = supple.compile(parse("g (map(int64, string) x) => (x) {}"))
    assert exe.inputs[0].type == exe.outputs[0].type == "map from int64 to string"
    assert supple.VM(exe).run({"x": {4: "a", -1: ""}}) == {"x": {4: "a", -1: ""}}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({1: 1.0}, "a dict that holds an object of type int"),
        ({"a": "1"}, "a dict that holds an object of type str"),
        ({"a": None}, "type NoneType"),
        ({"a": 1.0, b"a": 2.0}, "a key is repeated"),
        ([{"a": 1.0}], "a list: a run takes one dict"),
        (np.float32([1]), r"float32\[1\]"),
    ],
)
def test_what_is_no_such_map_is_refused(given, words):
    vm = supple.VM(supple.compile(of_map("string, float", WORDS)))
    with pytest.raises(
        supple.Error, match=f"input 'x': expected map from string to float32, got .*{words}"
    ):
        vm.run({"x": given})


@pytest.mark.parametrize(
    ("name", "x", "attributes", "words"),
    [
        (
            "Scaler",
            floats(2, 3),
            {"offset": [1.0, 2.0]},
            r"it has 2 offsets, but the input has shape \[2, 3\]",
        ),
        ("Scaler", texts("a"), {"scale": [1.0]}, "must not hold strings"),
        (
            "LabelEncoder",
            floats(1),
            {"keys_strings": ["a"], "values_int64s": [1]},
            "it looks up string, but the input is float32",
        ),
        (
            "LabelEncoder",
            texts("a"),
            {"keys_strings": ["a"], "values_int64s": [1, 2]},
            "1 keys, but 2 values",
        ),
        (
            "LabelEncoder",
            texts("a"),
            {"keys_strings": ["a"]},
            "one of the attributes 'values_strings'",
        ),
        (
            "LinearRegressor",
            floats(2, 3),
            {"coefficients": [1.0, 2.0]},
            r"must have shape \[2, 2\]",
        ),
        (
            "LinearRegressor",
            floats(2, 1),
            {"coefficients": [1.0], "targets": 2},
            "do not make 2 rows",
        ),
        ("ZipMap", floats(1, 3), {"classlabels_int64s": [1]}, r"must have shape \[1, 1\]"),
        ("DictVectorizer", floats(1), {"int64_vocabulary": [1]}, "must be a map"),
    ],
)
def test_a_node_that_does_not_fit_its_input_is_refused(name, x, attributes, words):
    with pytest.raises(supple.Error, match=f"{name}.*{words}"):
        result(name, x, **attributes)


def test_a_lookup_is_no_constraint_on_its_input():
    model = model_of(
        "ai.onnx.ml.LabelEncoder", [np.int64([1])], keys_int64s=[3, 9], values_floats=[1.0, 2.0]
    )
    assert supple.inspect(model).to_dict()["inputs"][0]["indexes"] == []


def test_a_long_list_may_be_written_in_pieces():
    """Protobuf lets a field come again after others, and lets a writer pack it."""
    keys = np.arange(40_000) * 3
    model = onnx.load_from_string(
        model_of("ai.onnx.ml.LabelEncoder", [keys], values_int64s=(-keys).tolist())
    )

    def field(number, content):
        return (
            bytes([number * 8 + 2])
            + onnx.TensorProto(dims=[len(content)]).SerializeToString()[1:]
            + content
        )

    def listed(some):
        return onnx.AttributeProto(ints=some).SerializeToString()

    node = model.graph.node.pop().SerializeToString()
    header = onnx.AttributeProto(
        name="keys_int64s", type=onnx.AttributeProto.INTS
    ).SerializeToString()
    for attribute in (
        listed(keys) + header,
        listed(keys[:-9]) + header + listed(keys[-9:]),
        header + listed(keys[:-1]) + field(8, listed(keys[-1:])[1:]),
    ):
        whole = model.SerializeToString() + field(7, field(1, node + field(5, attribute)))
        np.testing.assert_array_equal(
            supple.VM(supple.compile(whole)).run({"x0": keys})["y0"], -keys
        )


def test_a_negative_feature_is_refused():
    inputs = [np.float32([[1, 2]]), np.int64([-1])]
    with pytest.raises(supple.Error, match="-1"):
        open_supple("ai.onnx.ml.ArrayFeatureExtractor", inputs)(inputs)


def test_missing_indices_are_named():
    with pytest.raises(supple.Error, match="input 1 is missing"):
        result("ArrayFeatureExtractor", np.float32([[1, 2]]))
