"""Random ensembles of decision trees, in both of ONNX's spellings, and rows that test their edges.

A tree is a `Branch` or a leaf, which is a list of (target, weight).
"""

from typing import NamedTuple

import numpy as np

from single_node import fixed

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]
ORDERINGS = MODES[:4]
EDGES = [0.0, -0.0, np.inf, -np.inf, 1e-45, -1e-45, 3.4028234e38, 0.1, -2.5, 1, 2, 3, 40, 1e10]


class Branch(NamedTuple):
    mode: str
    feature: int
    value: object  # A threshold, or a list of members.
    nan_is_true: bool
    yes: object
    no: object


def grow(random, depth, leaf, modes=ORDERINGS, features=6, fullness=0.8):
    if depth == 0:
        return leaf()
    children = [
        grow(
            random, depth - 1 if random.random() < fullness else 0, leaf, modes, features, fullness
        )
        for _ in range(2)
    ]
    mode = random.choice(modes)
    value = random.choice(EDGES, random.integers(1, 6) if mode == "MEMBER" else None)
    return Branch(mode, random.integers(features), value, random.random() < 0.5, *children)


def rows(random, count, dtype=np.float32, features=6):
    """Values on the thresholds, next to them, and NaN."""
    edges = np.array(EDGES).astype(dtype)
    with np.errstate(over="ignore"):
        near = [np.nextafter(edges, dtype(side)) for side in (-np.inf, np.inf)]
    pool = [edges, edges, *near, np.float32(EDGES).astype(dtype), np.full(6, np.nan, dtype)]
    return random.choice(np.concatenate(pool), (count, features))


def listed(tree):
    """The distinct nodes of a tree of any depth, the root first, and their positions by `id`."""
    nodes, positions = [tree], {id(tree): 0}
    for node in nodes:
        for child in (node.yes, node.no) if isinstance(node, Branch) else ():
            if positions.setdefault(id(child), len(nodes)) == len(nodes):
                nodes.append(child)
    return nodes, positions


def columns(prefix, names, records):
    return {
        f"{prefix}_{name}": [record[i] for record in records]
        for i, name in enumerate(names.split())
    }


def by_id(trees, prefix="target", dtype=np.float32):
    """The attributes of TreeEnsembleRegressor, or with the prefix "class" of the classifier."""
    nodes, weights = [], []
    for number, tree in enumerate(trees):
        own, positions = listed(tree)
        for i, node in enumerate(own):
            if isinstance(node, Branch):
                test = (
                    f"BRANCH_{node.mode}",
                    node.feature,
                    float(node.value),
                    int(node.nan_is_true),
                )
                nodes.append((number, i, *test, positions[id(node.yes)], positions[id(node.no)]))
            else:
                nodes.append((number, i, "LEAF", 0, 0.0, 0, 0, 0))
                weights += [(number, i, target, float(weight)) for target, weight in node]
    names = (
        "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    )
    lists = columns("nodes", names, nodes) | columns(prefix, "treeids nodeids ids weights", weights)
    for name in ("nodes_values", f"{prefix}_weights") if dtype == np.float64 else ():
        lists[f"{name}_as_tensor"] = fixed(np.float64(lists.pop(name)))
    return lists


def by_position(trees, dtype=np.float32):
    """The attributes of TreeEnsemble. Each leaf has one weight, and no root is a leaf."""
    every = [node for tree in trees for node in listed(tree)[0]]
    branches = [node for node in every if isinstance(node, Branch)]
    leaves = [node for node in every if not isinstance(node, Branch)]
    places = {id(node): i for kind in (branches, leaves) for i, node in enumerate(kind)}

    def link(node):
        return places[id(node)], int(not isinstance(node, Branch))

    records = [(n.feature, int(n.nan_is_true), *link(n.yes), *link(n.no)) for n in branches]
    names = "featureids missing_value_tracks_true truenodeids trueleafs falsenodeids falseleafs"
    members = [value for n in branches if n.mode == "MEMBER" for value in (*n.value, np.nan)]
    return (
        columns("nodes", names, records)
        | ({"membership_values": fixed(dtype(members))} if members else {})
        | {
            "nodes_modes": fixed(np.uint8([MODES.index(n.mode) for n in branches])),
            "nodes_splits": fixed(dtype([0 if n.mode == "MEMBER" else n.value for n in branches])),
            "leaf_targetids": [leaf[0][0] for leaf in leaves],
            "leaf_weights": fixed(dtype([leaf[0][1] for leaf in leaves])),
            "tree_roots": [places[id(tree)] for tree in trees],
            "ml_opset": 5,
        }
    )


def walked(trees, x, targets=1, thresholds=np.float32):
    """The sums of the leaves, by the definition."""
    tests = dict(
        zip(
            MODES,
            [np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal, np.isin],
            strict=True,
        )
    )
    sums = np.zeros((len(x), targets), x.dtype)
    for row, totals in zip(x, sums, strict=True):
        for node in trees:
            while isinstance(node, Branch):
                value = np.float64(row[node.feature])
                holds = tests[node.mode](value, np.float64(thresholds(node.value)))
                node = node.yes if holds or (node.nan_is_true and np.isnan(value)) else node.no
            for target, weight in node:
                totals[target] += x.dtype.type(weight)
    return sums
