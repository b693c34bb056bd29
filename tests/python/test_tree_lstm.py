"""A Tree-LSTM, as a recursive function over a tree type, agrees with NumPy."""

import numpy as np
import pytest

import supple
from apps.benchmark.tree_lstm import MODEL, random_tree, random_weights, reference


@pytest.fixture(scope="module")
def exe():
    return supple.compile(MODEL)


def assert_agrees(vm, inputs):
    got = vm.run(inputs)
    for name, want in reference(inputs).items():
        np.testing.assert_allclose(got[name], want, rtol=1e-4, atol=1e-5, strict=True)


def test_random_trees(exe):
    random = np.random.default_rng(0)
    weights = random_weights(random)
    vm = supple.VM(exe, threads=2, checked=True)
    for leaves in (1, 2, 3, 19, 50, 200):
        assert_agrees(vm, weights | {"tree": random_tree(random, leaves)})


def test_chain_100_000_deep(exe):
    random = np.random.default_rng(1)
    leaves = [random_tree(random, 1) for _ in range(7)]
    chain = leaves[0]
    for depth in range(100_000):
        leaf = leaves[depth % len(leaves)]
        chain = supple.Data("Node", *((chain, leaf) if depth % 3 else (leaf, chain)))
    assert_agrees(supple.VM(exe, threads=1), random_weights(random) | {"tree": chain})
