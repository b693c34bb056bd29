"""The commands on models with strings, maps and the operators of ai.onnx.ml."""

import json
import sys

import numpy as np
import onnx
import pyarrow
import pytest
from onnx import helper

import supple
from onnx_text import parse
from supple import backend
from supple._made_up.uses import find_uses
from supple._made_up.values import candidates
from supple.cli import main
from supple.ray.data import Predictor

ML = "ai.onnx.ml"


def model(graph, version=3, **weights):
    return parse(graph.replace("ml.", f"{ML}."), {ML: version}, **weights)


def stump(x, feature, threshold, result="y", mode="LEQ"):
    return f"""{result} = ml.TreeEnsembleRegressor <n_targets = 1,
        nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [{feature}, 0, 0],
        nodes_modes = ["BRANCH_{mode}", "LEAF", "LEAF"], nodes_values = [{threshold}, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
        target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [1.0, 2.0]> ({x})"""


def pipeline(cities='"de", "<b>", "日本"', zeros=1):
    return model(
        f"""g (string[n, 1] city, float[n, 1] price)
            => (string[n] label, seq(map(string, float)) p) {{
        [encode] hot = ml.OneHotEncoder <cats_strings = [{cities}], zeros = {zeros}> (city)
        flat = Reshape(hot, shape)
        all = Concat <axis = 1> (flat, price)
        label, scores = ml.LinearClassifier <classlabels_strings = ["no", "yes"],
            coefficients = [1.0, 2.0, 3.0, 1.0, 3.0, 2.0, 1.0, -1.0], intercepts = [0.0, 0.1],
            post_transform = "SOFTMAX"> (all)
        p = ml.ZipMap <classlabels_strings = ["no", "yes"]> (scores) }}""",
        shape=np.int64([-1, 3]),
    )


def of_map(keys="int64", vocabulary="[7, 30, 500]"):
    return model(f"""g (map({keys}, float) x) => (float[1, 1] y) {{
        row = ml.DictVectorizer <{keys}_vocabulary = {vocabulary}> (x)
        {stump("row", 1, 1000.0)} }}""")


ECHO = model("g (string[n] x) => (string[n] y) { y = Identity(x) }")


def drawn(proto, rows=400):
    exe = supple.compile(proto)
    report = supple.inspect(exe).to_dict()
    uses = find_uses(report, proto.SerializeToString())
    sizes = {dim["name"]: rows for dim in report["dims"]}
    inputs = next(candidates(report, exe.inputs, uses, sizes, np.random.default_rng(0)))
    supple.VM(exe, 1).run(inputs)
    return inputs


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a line on the model "m.onnx", and gives all that it prints."""
    monkeypatch.chdir(tmp_path)

    def run(proto, line, code=0):
        onnx.save(proto, "m.onnx")
        ended = main(line.split())
        printed = "".join(capsys.readouterr())
        assert ended == code, printed
        return printed

    return run


def test_strings_are_mostly_the_models_own():
    cities = drawn(pipeline())["city"].ravel().tolist()
    assert 0.7 < np.isin(cities, ["de", "<b>", "日本"]).mean() < 0.95
    assert {"de", "<b>", "日本", ""} < {*cities}
    assert {*drawn(pipeline(zeros=0))["city"].flat} == {"de", "<b>", "日本"}


def test_each_column_gets_what_is_done_with_it():
    graph = f"""g (string[n, 3] x) => (int64[n, 1] a, int64[n] b, float[n, 1] y) {{
        first, second, third = Split <axis = 1, num_outputs = 3> (x)
        a = ml.LabelEncoder <keys_strings = ["red"], values_int64s = [1]> (first)
        whole = Gather <axis = 1> (x, one)
        b = Cast <to = 7> (whole)
        number = Cast <to = 1> (third)
        {stump("number", 0, 250.0)} }}"""
    words, integers, floats = drawn(model(graph, one=np.int64(1)))["x"].T
    assert (words == "red").mean() > 0.7 and len({*map(int, integers)}) > 10
    assert {-1, 0, 1} < {*np.sign(floats.astype(float) - 250)}


def test_texts_are_made_of_the_words_that_are_looked_up():
    graph = """g (string[n] x) => (int64[n, ?] y) {
        words, counts = StringSplit <delimiter = ";"> (x)
        y = ml.CategoryMapper <cats_strings = ["cat", "dog"], cats_int64s = [1, 2]> (words) }"""
    assert any("cat;dog" in text for text in drawn(model(graph))["x"])


@pytest.mark.parametrize("dtype", ["float", "double", "int64"])
def test_values_fall_on_both_sides_of_a_threshold_and_on_it(dtype):
    graph = f"g ({dtype}[n, 3] x) => (float[n, 1] y) {{ {stump('x', 2, 5000.0)} }}"
    column = drawn(model(graph))["x"][:, 2]
    assert all(side.mean() > 0.05 for side in (column < 5000, column == 5000, column > 5000))
    assert np.isnan(column).any() == (dtype != "int64")


def test_a_threshold_is_traced_through_selecting_and_scaling():
    graph = f"""g (float[n, 2] other, float[n, 4] x) => (float[n, 1] y, float[n, 4] z) {{
        some = ml.ArrayFeatureExtractor(x, columns)
        scaled = ml.Scaler <offset = [900.0, 0.0], scale = [0.5, 1.0]> (some)
        all = Concat <axis = 1> (other, scaled)
        {stump("all", 2, 50.0)}
        z = Tanh(x) }}"""
    x = drawn(model(graph, columns=np.int64([3, 0])))["x"]
    assert 0.3 < (x[:, 3] > 1000).mean() < 0.7 and abs(x[:, :3]).max() < 10
    assert not np.isnan(x).any()  # Tanh would pass it on.


def test_members_of_a_set_come_up():
    graph = """g (float[n, 1] x) => (float[n, 1] y) { y = ml.TreeEnsemble <n_targets = 1,
        tree_roots = [0], nodes_featureids = [0], nodes_modes = uint8[1] {6},
        nodes_splits = float[1] {0}, membership_values = float[3] {17, 40, nan},
        nodes_truenodeids = [0], nodes_trueleafs = [1], nodes_falsenodeids = [1],
        nodes_falseleafs = [1], leaf_targetids = [0, 0], leaf_weights = float[2] {1, 2}> (x) }"""
    assert {17, 40} < {*drawn(model(graph, 5))["x"].flat}


def test_integer_categories_stay_exact():
    graph = f"""g (int64[n] x) => (string[n] y) {{
        y = ml.LabelEncoder <keys_int64s = [-5, {2**62 + 1}], values_strings = ["a", "b"]> (x) }}"""
    assert {-5, 2**62 + 1} < {*drawn(model(graph))["x"].tolist()}


def test_a_map_has_most_of_the_vocabulary_and_a_key_beyond_it():
    keys = drawn(of_map())["x"].keys()
    assert len(keys & {7, 30, 500}) == 2 and len(keys) == 3


def test_only_these_models_need_the_package_onnx(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "supple._made_up.tracing", None)
    assert "pip install onnx" in command(pipeline(), "run m.onnx --make-up", 1)
    command(model("g (float[n] x) => (float[n] y) { y = Neg(x) }"), "run m.onnx --make-up")


def test_an_executable_gets_strings_without_its_vocabulary(command):
    parsing = model("g (string[n] x) => (float[n] y) { y = Cast <to = 1> (x) }")
    for proto, code in ((pipeline(), 0), (parsing, 0), (of_map(), 0), (pipeline(zeros=0), 1)):
        supple.compile(proto).save("m.supple")
        assert "Only the ONNX file" in command(proto, "run m.supple --make-up", code)


CAST_MAP = model("g (map(int64, float) x) => (float[1, 5] y) { y = ml.CastMap(x) }")


@pytest.mark.parametrize(
    "proto", [pipeline(), of_map(), of_map("string", '["a", "b"]'), CAST_MAP, ECHO]
)
def test_verify_and_bench_need_no_inputs(command, proto):
    assert "Supple agrees" in command(proto, "verify m.onnx")
    assert "The results agree" in command(proto, "bench m.onnx --compare --seconds 0.01")


def test_verify_takes_strings_as_a_vm_does():
    forms = [["é", "b"], np.array(["é", "b"], "T"), np.array([b"ab", b"c"]), np.array(["a\0b"])]
    assert supple.verify(ECHO, [{"x": each} for each in forms])


def test_verify_finds_the_encoder_that_differs():
    result = supple.verify(pipeline(), reference=pipeline('"<b>", "de", "日本"'))
    assert result.faults and (result.culprit.node, result.culprit.cause) == ("encode", "node")


def zipped(labels, body="Identity(x)"):
    return model(f"""g (float[n, 2] x) => (seq(map(string, float)) y) {{
        scores = {body} y = ml.ZipMap <classlabels_strings = [{labels}]> (scores) }}""")


def test_verify_compares_keys_and_values_and_shows_text_as_text():
    inputs = [{"x": np.float32([[1, 2]])}]
    result = supple.verify(zipped('"<i>", "b"'), inputs, reference=zipped('"<u>", "b"'))
    assert "'y.keys' differs in 1 of 2 values: at [0] it is '<i>', not '<u>'" in str(result)
    assert result.culprit.op_type == "ZipMap" and "<i>" not in result._repr_html_()
    result = supple.verify(zipped('"a", "b"'), inputs, reference=zipped('"a", "b"', "Neg(x)"))
    assert "'y.values' differs in 2 of 2" in str(result) and result.culprit.node == "scores"


CLASSIFIERS = {
    "linear": """LinearClassifier <classlabels_strings = ["a", "b", "c"],
        post_transform = "LOGISTIC", coefficients = [0.0, 0.0, 1.0],
        intercepts = [20.0, {20}, 0.0]>""",
    "one margin": """LinearClassifier <classlabels_strings = ["a", "b"],
        coefficients = [0.0], intercepts = [{0}]>""",
    "votes": """SVMClassifier <classlabels_strings = ["a", "b", "c"], kernel_type = "LINEAR",
        kernel_params = [1.0, 0.0, 1.0], vectors_per_class = [1, 1, 1],
        support_vectors = [0.0, 0.0, 0.0], coefficients = [1.0, 1.0, 1.0, 1.0, 1.0, 1.0],
        rho = [{0}, 5.0, 5.0]>""",
    "trees": """TreeEnsembleClassifier <classlabels_strings = ["a", "b", "c"], nodes_treeids = [0],
        nodes_nodeids = [0], nodes_featureids = [0], nodes_modes = ["LEAF"], nodes_values = [0.0],
        nodes_truenodeids = [0], nodes_falsenodeids = [0], class_treeids = [0, 0],
        class_nodeids = [0, 0], class_ids = [0, 1], class_weights = [20.0, {20}]>""",
}


def classifier(kind, shift):
    node = CLASSIFIERS[kind].replace("{20}", f"{20 + shift:f}").replace("{0}", f"{shift:f}")
    return model(f"g (float[n, 1] x) => (string[n] label) {{ label, scores = ml.{node} (x) }}")


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_label_may_differ_only_where_scores_tie(kind):
    inputs = [{"x": np.float32([[1], [2]])}]
    near = supple.verify(classifier(kind, 1e-5), inputs, reference=classifier(kind, -1e-5))
    assert near.cases[0].explanation == "near ties" and not near.faults, near
    far = supple.verify(classifier(kind, 1), inputs, reference=classifier(kind, -1))
    assert far.faults and far.culprit.op_type.endswith("Classifier"), far


def test_bench_excuses_a_tie_too(command):
    onnx.save(classifier("linear", -1e-5), "other.onnx")
    line = "bench m.onnx --compare --reference other.onnx --seconds 0.01"
    assert "differ only by near ties" in command(classifier("linear", 1e-5), line)


def test_rounding_may_carry_a_value_over_a_threshold():
    def scaled(factor):
        graph = f"g (float[n, 1] x) => (float[n, 1] y) {{ s = Mul(x, f) {stump('s', 0, 1.0)} }}"
        return model(graph, f=np.float32(factor))

    inputs = [{"x": np.float32([[1], [3]])}]
    near = supple.verify(scaled(1 + 1e-6), inputs, reference=scaled(1))
    assert near.cases[0].explanation == "near ties"
    assert supple.verify(scaled(1.1), inputs, reference=scaled(1)).culprit.node == "s"


def test_files_keep_all_text(command):
    texts = ["", " a ", "日本", "a\0b", "\x1b[2J", "\udcff"]
    np.save("x.npy", texts)
    assert "y: string[6]" in command(ECHO, "run m.onnx x=x.npy -o y.npz")
    assert np.load("y.npz")["y"].tolist() == texts
    assert "\x1b" not in command(ECHO, "run m.onnx x=x.npy")
    with open("x.json", "w") as file:
        json.dump([*texts, "end\0"], file)
    assert "write to a .json file" in command(ECHO, "run m.onnx x=x.json -o y.npz", 1)
    command(ECHO, "run m.onnx x=x.json -o y.json")
    with open("y.json") as file:
        assert json.load(file) == {"y": [*texts, "end\0"]}
    np.save("pickled.npy", np.array(texts, object))
    assert "astype(str)" in command(ECHO, "run m.onnx x=pickled.npy", 1)


def test_maps_in_files(command, tmp_path):
    (tmp_path / "x.json").write_text('{"30": 2000}')
    (tmp_path / "all.json").write_text('{"x": {"30": 2000}}')
    np.savez("all.npz", **{"x.keys": [30], "x.values": [2000.0]})
    for inputs in ("x=x.json", "all.json", "all.npz"):
        assert "[[2.]]" in command(of_map(), f"run m.onnx {inputs}")
    assert "in 2 cases" in command(of_map(), "verify m.onnx all.json all.npz")
    command(of_map(), "bench m.onnx all.json --make-up --seconds 0.01")

    (tmp_path / "rows.json").write_text('{"x": [[1, 2], [3, 4]]}')
    command(zipped('"b", "a"'), "run m.onnx rows.json -o y.npz")
    saved = {name: array.tolist() for name, array in np.load("y.npz").items()}
    assert saved == {"y.keys": ["a", "b"], "y.values": [[2, 1], [4, 3]]}
    command(zipped('"b", "a"'), "run m.onnx rows.json -o y.json")
    rows = json.loads((tmp_path / "y.json").read_text())["y"]
    assert rows == [{"a": 2, "b": 1}, {"a": 4, "b": 3}]


COUNTS = model("g (int8[n, m] x) => (int8[n, m] y) { y = Identity(x) }")


@pytest.mark.parametrize(
    ("proto", "text", "words"),
    [
        (of_map(), '{"x": {"a": 1}}', 'the key "a" is no integer'),
        (of_map(), '{"x": {"7": "b"}}', '"b" is no float32'),
        (of_map(), '{"x": [1]}', "a map is an object"),
        (of_map(), '{"7": 1}', "as NAME=in.json"),
        (of_map(), "{", "it is not JSON"),
        (ECHO, '{"x": [null]}', "null is no string"),
        (COUNTS, '{"x": [[1.5]]}', "1.5 is no int8"),
        (COUNTS, '{"x": [[300]]}', "300"),
        (COUNTS, '{"x": [[1], [1, 2]]}', "differ in length"),
    ],
)
def test_json_that_does_not_fit(command, tmp_path, proto, text, words):
    (tmp_path / "in.json").write_text(text)
    assert words in command(proto, "run m.onnx in.json", 1)


def test_inspect_names_maps_and_keeps_text_out_of_the_page():
    assert "map from int64 to float32" in str(supple.inspect(of_map()))
    report = supple.inspect(pipeline())
    assert "sequence of map from string to float32" in str(report) and "string[n, 1]" in str(report)
    assert "<b>" not in report.to_html()


def test_backend():
    assert backend.run_model(of_map(), [{30: 2000}]).y.tolist() == [[2]]
    keys = helper.make_tensor("keys", onnx.TensorProto.STRING, [1], [b"a"])
    node = helper.make_node(
        "LabelEncoder", ["x"], ["y"], domain=ML, keys_tensor=keys, values_int64s=[4]
    )
    for dtype in (object, str, "T"):
        assert backend.run_node(node, [np.array(["a", "b"], dtype)]).y.tolist() == [4, -1]


def test_ray_data_takes_strings_and_gives_maps():
    exe = supple.compile(pipeline())
    with pytest.raises(supple.Error, match="null is no string"):
        Predictor(exe, 1)(pyarrow.table({"city": [["de"], [None]], "price": [[1], [1]]}))
    cities = [["de"], ["日本"], [""]]
    result = Predictor(exe, 1)(pyarrow.table({"city": cities, "price": [[1]] * 3}))
    assert result["label"].to_pylist() == ["yes", "no", "no"]
    want = supple.VM(exe).run({"city": cities, "price": np.float32([[1]] * 3)})["p"]
    assert [*map(dict, result["p"].to_pylist())] == want
