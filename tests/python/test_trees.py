"""Ensembles of decision trees: every way of finding a leaf, and what becomes of its weights."""

import itertools
import re

import numpy as np
import onnx
import pytest

import supple
from random_trees import MODES, ORDERINGS, Branch, by_id, by_position, grow, rows, walked
from single_node import assert_agrees, fixed, model_of, open_peer, open_supple

REGRESSOR, CLASSIFIER, ENSEMBLE = (
    f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("Regressor", "Classifier", "")
)
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]
# One by one, in each width of a sweep, and in several groups.
COUNTS = [1, 4, 5, 17, 33, 64, 65, 300]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def forest(random, count, depth, targets=lambda: [0], weights=(-1, 1), **options):
    def leaf():
        return [(target, random.uniform(*weights)) for target in targets()]

    return [grow(random, depth, leaf, **options) for _ in range(count)]


def compiled(trees, x, targets=1, **options):
    return supple.compile(model_of(REGRESSOR, [x], n_targets=targets, **by_id(trees)), **options)


def run(exe, x, threads=2):
    return supple.VM(exe, threads=threads, checked=True).run({"x0": x})["y0"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("modes", [[mode] for mode in MODES[:-1]] + [MODES[:-1]], ids="_".join)
def test_a_row_on_a_threshold_takes_onnx_runtime_s_branch(random, modes, dtype):
    trees = forest(random, 9, 4, modes=modes) + forest(random, 2, 11, modes=modes)
    options = {"n_targets": 1} | by_id(trees, dtype=dtype)
    sets = [[rows(random, count, dtype)] for count in COUNTS]
    own, peer = (start(REGRESSOR, sets[0], **options) for start in (open_supple, open_peer))
    for inputs in sets:
        np.testing.assert_array_equal(own(inputs)[0], peer(inputs)[0], strict=True)


def test_float64_thresholds_are_not_rounded_for_float32_rows(random):
    trees = forest(random, 20, 3, modes=MODES[:-1])
    x = rows(random, 200)
    got = open_supple(REGRESSOR, [x], n_targets=1, **by_id(trees, dtype=np.float64))([x])[0]
    np.testing.assert_array_equal(got, walked(trees, x, thresholds=np.float64))
    assert not np.array_equal(got, walked(trees, x))


@pytest.mark.parametrize("nan_is_true", [False, True])
def test_a_threshold_may_be_nan(random, nan_is_true):
    trees = [
        Branch(mode, 0, np.nan, nan_is_true, [(0, 2**i)], [(0, 0)])
        for i, mode in enumerate(MODES[:-1])
    ]
    assert_agrees(REGRESSOR, [[rows(random, 100)]], n_targets=1, **by_id(trees))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_are_compared_as_floats(random, dtype):
    trees = forest(random, 10, 4, targets=lambda: range(3), modes=MODES[:-1])
    x = random.integers(-3, 5, (70, 6)).astype(dtype)
    assert_agrees(
        CLASSIFIER, [[x]], outputs=2, classlabels_int64s=[4, 2, 9], **by_id(trees, "class")
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sets_of_categories(random, dtype):
    trees = forest(random, 12, 5, targets=lambda: [random.integers(3)], modes=MODES)
    sets = [[rows(random, count, dtype)] for count in (1, 150)]
    assert_agrees(
        ENSEMBLE,
        sets,
        lambda x: walked(trees, x, 3, dtype),
        0,
        n_targets=3,
        **by_position(trees, dtype),
    )


@pytest.mark.parametrize("shares", [False, True], ids=["copied", "shared"])
def test_a_chain_of_equalities_is_one_set(random, shares):
    def chain(members, depth):
        if depth == 0:
            return [(0, len(members))]
        node, inside = [(0, -depth)], chain(members[::3], depth - 1)
        for member in members:
            inside = inside if shares else chain(members[::3], depth - 1)
            node = Branch("EQ", depth, member, member == 6, inside, node)
        return node

    trees = [chain(range(0, 36, 2), 3), chain(range(300), 1)]
    x = random.choice(np.float32([*range(-1, 40), 0.5, 299, 300, np.nan]), (2000, 4))
    exe = compiled(trees, x)
    np.testing.assert_array_equal(run(exe, x), walked(trees, x))
    # Each member takes two splits, and the copies of a subtree take none.
    nodes = max(map(int, re.findall(r"uint16\[(\d+), 2\]", exe.disassemble())))
    assert nodes < 5 * (18 + 6 + 2 + 300)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    "layout", ["one", "one_listed_unevenly", "one_per_tree", "all", "some", "few_of_many"]
)
def test_aggregations_of_any_targets(random, aggregate, layout):
    count, targets = {
        "one": (1, lambda: [0]),
        "one_listed_unevenly": (1, lambda: [0] * random.integers(3)),
        "one_per_tree": (3, None),
        "all": (11, lambda: range(11)),
        "some": (4, lambda: [i for i in range(3) if random.random() < 0.3]),
        "few_of_many": (200, lambda: random.choice(200, 2, replace=False)),
    }[layout]
    trees = [forest(random, 1, 4, targets or (lambda i=i: [i % 3]))[0] for i in range(7)]
    sets = [[rows(random, n)] for n in (2, 90)]
    for base in ({}, {"base_values": random.random(count).tolist()}):
        assert_agrees(
            REGRESSOR,
            sets,
            atol=1e-6,
            n_targets=count,
            aggregate_function=aggregate,
            **base,
            **by_id(trees),
        )


@pytest.mark.parametrize("transform", range(5))
@pytest.mark.parametrize("targets", [1, 3])
def test_transforms(random, transform, targets):
    trees = forest(random, 4, 3, lambda: [random.integers(targets)], (0.01, 0.24))
    sets = [[rows(random, 50)]]
    options = {"n_targets": targets, "atol": 1e-3}
    assert_agrees(REGRESSOR, sets, post_transform=TRANSFORMS[transform], **options, **by_id(trees))
    assert_agrees(
        ENSEMBLE,
        sets,
        post_transform=transform,
        aggregate_function=transform % 4,
        **options,
        **by_position(trees),
    )


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("listed", [[0], [1], [0, 1]], ids=str)
def test_two_classes(random, transform, listed):
    for weights, bases in itertools.product([(0, 0.3), (-1, 1)], range(3)):
        trees = forest(random, 3, 2, lambda: listed, weights)
        base = {"base_values": [0.1, 0.05][:bases]} if bases else {}
        options = {"classlabels_strings": ["no", "yes"], "post_transform": transform}
        assert_agrees(
            CLASSIFIER, [[rows(random, 40)]], outputs=2, **options, **base, **by_id(trees, "class")
        )


def test_a_label_is_always_one_of_the_classes(random):
    """ONNX Runtime gives 0 and 1 here."""
    tree = Branch("LEQ", 0, 0, False, [(0, 1), (1, -1)], [(0, -1), (1, 1)])
    x = np.float32([[-1], [1]])
    labels, _ = open_supple(
        CLASSIFIER, [x], outputs=2, classlabels_int64s=[5, 7], **by_id([tree], "class")
    )([x])
    assert labels.tolist() == [5, 7]


@pytest.mark.parametrize("base", [{}, {"base_values": [0.1, 0.2, 0.0, -0.1]}], ids=["bare", "base"])
def test_a_class_without_a_weight_does_not_win(random, base):
    trees = forest(random, 2, 3, lambda: [random.integers(3)], (-1, 0))
    options = {"classlabels_strings": ["a", "b", "日本", ""], "post_transform": "SOFTMAX"}
    assert_agrees(
        CLASSIFIER, [[rows(random, 100)]], outputs=2, **options, **base, **by_id(trees, "class")
    )


def test_half_precision(random):
    trees = forest(random, 5, 3)
    with np.errstate(over="ignore"):
        x, lists = rows(random, 30).astype(np.float16), by_position(trees, np.float16)
        want = walked(trees, x.astype(np.float32), thresholds=np.float16).astype(np.float16)
    assert_agrees(ENSEMBLE, [[x]], lambda _: want, 3e-3, n_targets=1, **lists)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimize": False},
        {"target": "cpu:x86-64"},
        {"target": "cpu,lanes=16"},
        {"target": "cpu,lanes=2"},
    ],
    ids=str,
)
def test_the_bits_depend_on_neither_the_threads_nor_the_other_rows(random, options):
    trees = forest(random, 1500, 4) + forest(random, 3, 10) + [[(0, 0.25)]]
    x = rows(random, 700)
    exe = compiled(trees, x, **options)
    whole = run(exe, x, 1)
    np.testing.assert_array_equal(whole[:10], walked(trees, x[:10]))
    for count, threads in itertools.product([0, *COUNTS, 700], (1, 2, 5)):
        np.testing.assert_array_equal(run(exe, x[:count], threads), whole[:count], strict=True)


@pytest.mark.parametrize("count", [1, 3, 9])
def test_few_trees_over_many_features(random, count):
    trees = forest(random, count, 9, features=3000)
    x = rows(random, 300, features=3000)
    exe, expected = compiled(trees, x), walked(trees, x)
    for some in COUNTS:
        np.testing.assert_array_equal(run(exe, x[:some].copy()), expected[:some])


def test_a_lopsided_tree_takes_linear_room(tmp_path):
    depth = 100_000
    tree = [(0, depth)]
    for level in reversed(range(depth)):
        tree = Branch("LEQ", 0, level, False, [(0, level)], tree)
    x = np.float32([0, 1, 16, 17, 18, 19, 20, 51, 52, 53, 4000, depth - 1, depth, np.nan])[:, None]
    exe = compiled([tree], x)
    for some in (x, x[:3], x[-2:]):
        np.testing.assert_array_equal(run(exe, some), np.nan_to_num(some, nan=depth))
    exe.save(tmp_path / "model.supple")
    assert (tmp_path / "model.supple").stat().st_size < 30 * depth


def test_a_fixed_batch_is_proved_to_be_one(random):
    trees, x = forest(random, 5, 3), rows(random, 9)
    model = onnx.load_from_string(model_of(REGRESSOR, [x], n_targets=1, **by_id(trees)))
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 6), strict=True):
        dim.dim_value = size
    exe = supple.compile(model, dynamic={"x0:0": "rows"})
    assert not supple.inspect(exe).to_dict()["unproved"]
    np.testing.assert_array_equal(run(exe, x), walked(trees, x))


def test_nodes_may_have_any_ids_and_order(random):
    trees = forest(random, 4, 4)
    lists = by_id(trees)
    for name in lists:
        if name.endswith(("nodeids", "treeids")):
            lists[name] = [1000 - 7 * value for value in lists[name]]
    roots = [i for i, node in enumerate(lists["nodes_nodeids"]) if node == 1000]
    order = roots + [i for i in random.permutation(len(lists["nodes_modes"])) if i not in roots]
    lists |= {name: [lists[name][i] for i in order] for name in lists if name.startswith("nodes")}
    assert_agrees(
        REGRESSOR, [[rows(random, 50)]], lambda x: walked(trees, x), 0, n_targets=1, **lists
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "a tree has a cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node with the id 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 0 has two nodes with the id 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "'nodes_featureids' has -1"),
        ({"nodes_values": [0.0]}, "'nodes_values' has 1 values, but needs 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "'BRANCH', which is no mode"),
        ({"target_ids": [0, 1]}, "'target_ids' has 1, but its values must be from 0 to 0"),
        ({"target_treeids": [0, 3]}, "tree 3 has no node"),
        ({"n_targets": 0}, "it has 0 targets"),
        ({"base_values": [1.0, 2.0]}, "'base_values' has 2 values, but needs 1"),
        ({"nodes_values_as_tensor": fixed(np.zeros(3))}, "only one of the attributes"),
        (
            {"nodes_featureids": [6, 0, 0]},
            r"the trees read 7 features, but the input has shape \[2, 6\]",
        ),
    ],
)
def test_a_faulty_ensemble_is_refused(random, change, words):
    x = rows(random, 2)
    lists = by_id(forest(random, 1, 1, modes=ORDERINGS)) | {"n_targets": 1} | change
    with pytest.raises(supple.Error, match=f"TreeEnsembleRegressor.*{words}"):
        open_supple(REGRESSOR, [x], **lists)([x])


@pytest.mark.parametrize("bases", [1, 2])
def test_two_classes_have_no_base_value_where_no_leaf_has_a_weight(random, bases):
    trees = [Branch("LEQ", 0, 0.0, False, [(0, -0.25)], [])]
    options = {"classlabels_int64s": [0, 1], "base_values": [0.1, 0.2][:bases]}
    assert_agrees(
        CLASSIFIER,
        [[rows(random, 40)]],
        outputs=2,
        post_transform="LOGISTIC",
        **options,
        **by_id(trees, "class"),
    )
