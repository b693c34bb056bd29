"""Tensors of strings: at the boundary, and in the operators that move them or read them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import supple
from onnx_text import parse
from single_node import RANDOM, assert_agrees, fixed, model_of, open_supple, texts

ODD = [
    "",
    "a",
    "日本語",
    "a\0b",
    "\0",
    " ",
    "é",
    "e\u0301",
    "🙂",
    "\ufeffx",
    "<b>'\"\\\n",
    "x" * 70_000,
]


def words(*shape):
    return RANDOM.choice(texts(*ODD[:-1]), shape)


def vm_of(graph, **weights):
    return supple.VM(supple.compile(parse(graph, {"ai.onnx.ml": 3}, **weights)), checked=True)


def result(operator, *inputs, **options):
    return [each.tolist() for each in open_supple(operator, inputs, **options)(inputs)]


@pytest.fixture(scope="module")
def echo():
    vm = vm_of("g (string[] x) => (y) { y = Identity(x) }")
    return lambda given: vm.run({"x": given})["y"]


@pytest.mark.parametrize("dtype", [object, np.dtypes.StringDType(), "U", ">U70000"], ids=str)
def test_any_text_passes_through(echo, dtype):
    given = np.array(ODD, dtype).reshape(3, 4)
    for view in (given, given.T, given[::-1, 1], given[:0], given[0, 2, ...]):
        got = echo(view)
        assert (got.dtype, got.shape, got.tolist()) == (object, view.shape, view.tolist())


def test_other_forms_of_text(echo):
    assert echo("é").tolist() == echo(np.str_("é")).tolist() == "é"
    assert echo([["a"], ["b\0"]]).tolist() == [["a"], ["b\0"]]
    assert echo(np.array(["é".encode()])).tolist() == echo(texts("é".encode())).tolist() == ["é"]
    assert echo(texts(None, np.nan, 12)).tolist() == ["None", "nan", "12"]
    [broken] = echo(texts(b"\xff\xc3"))
    assert broken.encode(errors="surrogateescape") == b"\xff\xc3" and echo(broken) == broken


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (np.int64([1]), r"int64\[1\]"),
        (texts("\ud800"), "surrogates not allowed"),
        ([["a"], []], "a list that is uneven"),
        (["a", 1.5], "has more than strings"),
        (1, "type int"),
    ],
)
def test_what_is_no_text_is_refused(echo, given, words):
    with pytest.raises(supple.Error, match=rf"input 'x': expected string\[...\], got .*{words}"):
        echo(given)


def test_text_is_no_number():
    vm = vm_of("g (float[n] x) => (y) { y = Relu(x) }")
    with pytest.raises(supple.Error, match=r"expected float32\[n\], got string\[1\]"):
        vm.run({"x": np.array(["1"])})


INDEX = np.int64
MOVES = {
    "Concat": ([words(2, 3), words(2, 0), fixed(words(2, 2))], {"axis": 1}),
    "Compress": ([words(3, 2), np.array([True, False, True])], {"axis": 0}),
    "DepthToSpace": ([words(1, 4, 2, 3)], {"blocksize": 2}),
    "Equal": ([words(40, 1), words(9)], {}),
    "Expand": ([words(3, 1), fixed(INDEX([2, 1, 20]))], {}),
    "Flatten": ([words(2, 3, 4)], {}),
    "Gather": ([fixed(words(300)), INDEX([[299, -1], [0, 7]])], {}),
    "GatherElements": ([words(2, 3), INDEX([[2], [0]])], {"axis": 1}),
    "GatherND": ([words(2, 3), INDEX([[1, 2], [0, 0]])], {}),
    "Pad": ([words(2, 3), fixed(INDEX([1, 0, 0, 2])), np.array("·", object)], {}),
    "Reshape": ([words(2, 3), fixed(INDEX([-1]))], {}),
    "ScatterElements": ([words(2, 3), INDEX([[2], [0]]), words(2, 1)], {"axis": 1}),
    "ScatterND": ([words(4, 3), INDEX([[2], [0]]), words(2, 3)], {}),
    "Shape": ([words(2, 3)], {}),
    "Slice": ([words(40), *(fixed(INDEX([each])) for each in (35, 1, 0, -2))], {}),
    "SpaceToDepth": ([words(1, 1, 2, 4)], {"blocksize": 2}),
    "Split": ([words(5, 2)], {"outputs": 2, "num_outputs": 2}),
    "Tile": ([words(2, 3), fixed(INDEX([2, 5]))], {}),
    "Transpose": ([words(33, 18)], {}),
    "Trilu": ([words(3, 3)], {}),
    "Unsqueeze": ([words(3), fixed(INDEX([0]))], {}),
    "Where": ([np.array([[True], [False]]), words(19), fixed(words(1))], {}),
    "CenterCropPad": ([words(4, 2), fixed(INDEX([2, 4]))], {}),
    "ReverseSequence": ([words(3, 2), INDEX([2, 3])], {}),
    "TensorScatter": ([words(1, 4, 2), words(1, 1, 2), INDEX([2])], {"opset": 24}),
    "Unique": ([words(50)], {"outputs": 4}),
    "NonZero": ([words(5, 5)], {}),
}


@pytest.mark.parametrize("operator", MOVES)
def test_strings_move_as_their_ranks_would(operator):
    inputs, options = MOVES[operator]
    order = sorted({*ODD, "·"}, key=str.encode)

    def ranked(x):
        if isinstance(x, onnx.TensorProto):
            array = onnx.numpy_helper.to_array(x)
            if x.string_data:  # to_array drops a NUL at the end of a string.
                array = texts(*map(bytes.decode, x.string_data)).reshape(array.shape)
            return fixed(ranked(array))
        return np.vectorize(order.index, [INDEX])(x) if x.dtype == object else x

    got = open_supple(operator, inputs, **options)(inputs)
    numbers = list(map(ranked, inputs))
    for own, want in zip(got, open_supple(operator, numbers, **options)(numbers), strict=True):
        np.testing.assert_array_equal(ranked(own), want, strict=True)


def test_strings_in_the_remaining_operators():
    assert result("Pad", texts("a"), fixed(INDEX([1, 0]))) == [["", "a"]]
    assert result("Pad", texts("a", "b"), fixed(INDEX([0, 3])), mode="wrap") == [list("ababa")]
    assert result("OneHot", INDEX([1]), fixed(INDEX(3)), texts("off", "on")) == [
        [["off", "on", "off"]]
    ]
    assert result("CastLike", INDEX([1]), texts("")) == [["1"]]
    assert result("ai.onnx.ml.ArrayFeatureExtractor", texts(["a", "b"]), INDEX([1])) == [[["b"]]]


def test_strings_in_loops_branches_and_sequences():
    vm = vm_of(
        """g (string[n] x, int64 trips, bool flag) => (last, every, parts, chosen) {
          last, every = Loop(trips, , x) <
            body = b (int64 i, bool c, string[n] before) => (c, after, after) {
            number = Cast<to = 8>(i)  after = StringConcat(before, number) }>
          parts = SplitToSequence(last)
          chosen = If(flag) <then_branch = t () => (u) { u = Constant<value_strings = ["yes"]>() },
                             else_branch = e () => (v) {
                               v = ConcatFromSequence<axis = 0>(parts) }> }"""
    )
    got = vm.run({"x": ["é", ""], "trips": INDEX(2), "flag": np.False_})
    assert got["every"].tolist() == [["é0", "0"], ["é01", "01"]]
    assert [each.tolist() for each in got["parts"]] == [["é01"], ["01"]]
    assert got["chosen"].tolist() == got["last"].tolist() == ["é01", "01"]
    assert vm.run({"x": ["a"], "trips": INDEX(0), "flag": np.True_})["chosen"].tolist() == ["yes"]


@pytest.mark.parametrize(
    "operator", ["Add", "Max", "Less", "Abs", "ReduceMax", "ArgMax", "MatMul", "com.microsoft.Gelu"]
)
def test_no_arithmetic_takes_strings(operator):
    inputs = [words(2, 2)] * (2 if operator in ("Add", "Less", "MatMul") else 1)
    with pytest.raises(supple.Error, match=r"input 0 \('x0'\) must not hold strings"):
        result(operator, *inputs)


@pytest.mark.parametrize(
    ("operator", "inputs", "options"),
    [
        ("BitCast", [INDEX([1])], {"to": 8, "opset": 26}),
        ("EyeLike", [np.ones((2, 2))], {"dtype": 8}),
        ("RandomUniformLike", [np.ones(2)], {"dtype": 8}),
        ("ScatterElements", [words(2), INDEX([0]), words(1)], {"reduction": "add"}),
        ("Resize", [words(2), None, fixed(np.float32([2]))], {"mode": "linear"}),
    ],
)
def test_no_number_is_taken_for_a_string(operator, inputs, options):
    with pytest.raises(supple.Error, match=f"{operator}.*string") as refusal:
        result(operator, *inputs, **options)
    assert "internal" not in str(refusal.value)


@pytest.mark.parametrize(
    "x",
    [
        np.float32([1, 0.1, 1e10, 123456789, 1e-5, np.nan, np.inf, -np.inf, -0.0]),
        np.float64([1 / 3, 1e100, 5e-324]),
        np.float16([0.1]),
        np.array([True, False]),
        np.int8([-128]),
        np.int64([-(2**63), 0]),
        np.uint64([2**64 - 1]),
    ],
    ids=lambda x: str(x.dtype),
)
def test_numbers_to_strings(x):
    assert_agrees("Cast", [[x]], to=8)


@pytest.mark.parametrize("to", [1, 2, 6, 7, 9, 10, 11, 13])
def test_strings_to_numbers(to):
    x = texts("1.5", " 12", "12ab", "-3", "1e3", "+4", "300", "0.5", "0x10")
    assert_agrees(
        "Cast",
        [[x], *([[texts("INF", "-inf", "NaN")]] if to in (1, 10, 11) else [])],
        to=to,
        atol=0,
    )
    for text in ("", "abc"):
        with pytest.raises(supple.Error, match=rf"\(Cast\): the string '{text}' is not a number"):
            result("Cast", texts("1", text), to=to)


def test_an_integer_that_is_too_large_is_refused():
    assert result("Cast", texts(str(2**63 - 1)), to=7) == [[2**63 - 1]]
    with pytest.raises(supple.Error, match="is a number of more than 64 bits"):
        result("Cast", texts(str(2**63)), to=7)


def test_concatenated_strings_equal_given_ones():
    assert_agrees("StringConcat", [[words(30, 1), words(7)], [words(0, 1), words(1)]])
    vm = vm_of(
        """g (string[n] a, string[n] b, string[n] c) => (same, code) {
           both = StringConcat(a, b)  same = Equal(both, c)
           code = ai.onnx.ml.LabelEncoder<keys_strings = ["ab", "x"],
                                          values_int64s = [5, 6]>(both) }"""
    )
    got = vm.run(
        {"a": ["a", "n", "", "a"], "b": ["b", "ew", "x", "c"], "c": ["ab", "new", "x", "ab"]}
    )
    assert got["same"].tolist() == [True, True, True, False]
    assert got["code"].tolist() == [5, -1, 6, -1]


@pytest.mark.parametrize("delimiter", [None, "", ",", "日", "ab"])
@pytest.mark.parametrize("most", [None, 0, 1, -1])
def test_split(delimiter, most):
    x = texts(["", "  ", " a  b c ", "a,,b,"], ["日本日", "abab", ",", "aab a,b"])
    options = {
        key: value
        for key, value in {"delimiter": delimiter, "maxsplit": most}.items()
        if value is not None
    }
    assert_agrees("StringSplit", [[x], [x[:, :1]], [x[:0]]], outputs=2, **options)


def test_any_white_space_splits():
    assert result("StringSplit", texts("a\tb\r\n c\n"), outputs=2) == [[["a", "b", "c"]], [3]]


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("is_sensitive", [0, 1])
def test_normalizer(action, is_sensitive):
    options = {
        "case_change_action": action,
        "is_case_sensitive": is_sensitive,
        "stopwords": ["Äb", "the", "Ⱥ𐐨", "日"],
    }
    sets = [[texts("äB", "Äb", "THE", "the", "Straße", "ΣΑΣ я", "ⱥ𐐀", "日本")], [texts("the")]]
    assert_agrees("StringNormalizer", sets, locale="C.UTF-8", **options)


def test_normalizer_leaves_other_bytes_and_names_a_missing_locale():
    assert result("StringNormalizer", texts("A\0É\udcff"), case_change_action="LOWER") == [
        ["a\0é\udcff"]
    ]
    with pytest.raises(supple.Error, match="the locale 'xx_XX', which is not installed"):
        result("StringNormalizer", texts("a"), case_change_action="LOWER", locale="xx_XX")


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("least", "most", "skips"), [(1, 1, 0), (1, 3, 0), (2, 3, 2), (3, 3, 100)])
@pytest.mark.parametrize("kind", ["strings", "int64s"])
def test_ngrams(kind, least, most, skips, mode):
    tokens = texts("a", "é", "", "d") if kind == "strings" else INDEX([5, 2**40, -1, 0])
    pool = tokens[[0, 1, 0, 1, 2, 2, 1, 0, 0, 1, 2, 2, 1, 1, 0, 0, 0]].tolist()
    options = {
        f"pool_{kind}": pool,
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": [3, 0, 7, 1, 2, 6, 4, 5],
        "mode": mode,
        "weights": np.arange(1.0, 9).tolist(),
        "min_gram_length": least,
        "max_gram_length": most,
        "max_skip_count": skips,
    }
    sets = [[RANDOM.choice(tokens, shape)] for shape in [(5, 30), (2, 2), (1, 1), (2, 0)]]
    assert_agrees("TfIdfVectorizer", sets, **options)


def test_constants_defaults_and_state_keep_their_text(tmp_path):
    model = parse(
        """g (string[n] past, string[m] new) => (present, fixed) {
          present = Concat<axis = 0>(past, new)  fixed = Identity(all) }""",
        past=texts("start"),
        all=texts(*ODD),
    )
    supple.compile(model).save(tmp_path / "model.supple")
    vm = supple.VM(
        pickle.loads(pickle.dumps(supple.load(tmp_path / "model.supple"))),
        state={"past": "present"},
    )
    for new in (["b"], ["日本", "a"], ["b"]):
        assert vm.run({"new": new})["fixed"].tolist() == ODD
    assert vm.state("past").tolist() == ["start", "b", "日本", "a", "b"]
    vm.truncate_state(2, 0)
    vm.run({"new": ["c"]})
    assert vm.state("past").tolist() == ["start", "b", "c"]


def test_a_replaced_initializer_has_its_own_text():
    model = parse("g () => (y) { y = Identity(w) }", w=texts("a", "b"))
    exe = supple.compile(model, initializers={"w": texts("c", "é")})
    assert supple.VM(exe).run({})["y"].tolist() == ["c", "é"]


def test_a_run_s_strings_count_as_its_memory_and_do_not_stay():
    exe = supple.compile(model_of("StringConcat", [words(1), words(1)]))
    vm = supple.VM(exe, memory_limit=1 << 20)

    def held_after(runs):
        for run in runs:
            vm.run({"x0": [f"{run:05} {i}" for i in range(1000)], "x1": ["x"]})
        return vm.held_bytes()

    assert held_after(range(5)) == held_after(range(5, 300))
    with pytest.raises(supple.OutOfMemory, match="StringConcat"):
        vm.run({"x0": list(map(str, range(100))), "x1": ["x" * 100_000]})
    assert vm.run({"x0": ["a"], "x1": ["b"]})["y0"].tolist() == ["ab"]


def test_requests_side_by_side_keep_their_own_strings():
    vm = supple.VM(
        supple.compile(model_of("StringConcat", [words(1), words(1)])), mode="throughput"
    )

    def is_right(request):
        given = [f"{request}-{i}" for i in range(300)]
        return vm.run({"x0": given, "x1": ["!"]})["y0"].tolist() == [f"{each}!" for each in given]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


def test_the_text_form_has_strings(tmp_path):
    source = r"""def @main(%x: str[n]) -> (y: str[?]) {
      (where(equal(%x, str[] {"a\"b"}), str[] {"日本\n"}, join_strings(%x, %x)),) }"""
    vm = supple.VM(supple.compile(source, dump=tmp_path))
    assert vm.run({"x": ['a"b', "c"]})["y"].tolist() == ["日本\n", "cc"]
    assert r'str[] {"日本\n"}' in next(tmp_path.glob("*input.sir")).read_text()


def test_regular_expressions_are_refused_by_name():
    with pytest.raises(supple.Error, match="the operator RegexFullMatch"):
        result("RegexFullMatch", texts("a"), pattern="a")
