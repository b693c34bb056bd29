"""Times a Tree-LSTM, a recursive function over a tree type, beside eager PyTorch.

PyTorch runs in a process of its own and times itself, so it may be in another environment:
python -m apps.benchmark.tree_lstm --torch-python ENVIRONMENT/bin/python
"""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supple import Data

from .agreement import require_agreement
from .engines import SUPPLE, Arrays, open_supple
from .report import benchmark_parser, conditions, figure, positive, table
from .timing import REST_SECONDS, TURN_SECONDS, Turn, interleave, speedup, time_turn

MODEL = Path(__file__).with_suffix(".sir")
INPUT, HIDDEN = 300, 150


def random_weights(random: np.random.Generator) -> Arrays:
    shapes = {
        "leaf_weights": (INPUT, 3 * HIDDEN),
        "leaf_bias": (3 * HIDDEN,),
        "node_weights": (2 * HIDDEN, 5 * HIDDEN),
        "node_bias": (5 * HIDDEN,),
    }
    return {name: random.standard_normal(shape, np.float32) / 16 for name, shape in shapes.items()}


def random_tree(random: np.random.Generator, leaves: int) -> Data:
    if leaves == 1:
        return Data("Leaf", random.standard_normal((1, INPUT), np.float32))
    left = int(random.integers(1, leaves))
    return Data("Node", random_tree(random, left), random_tree(random, leaves - left))


def reference(inputs: dict[str, Any]) -> Arrays:
    """The model in NumPy. It keeps a stack of its own, since Python's is too short for a chain."""

    def gates(kind: str, x: NDArray[Any]) -> list[NDArray[Any]]:
        linear = (x @ inputs[f"{kind}_weights"] + inputs[f"{kind}_bias"]).reshape(-1, 1, HIDDEN)
        squashed = 1 / (1 + np.exp(-linear))
        squashed[2] = np.tanh(linear[2])
        return list(squashed)

    states: list[Arrays] = []
    pending: list[Data | None] = [inputs["tree"]]  # None joins the last two states.
    while pending:
        tree = pending.pop()
        if tree is None:
            right, left = states.pop(), states.pop()
            i, o, u, f, g = gates("node", np.hstack([left["hidden"], right["hidden"]]))
            cell = i * u + f * left["cell"] + g * right["cell"]
        elif tree.constructor == "Leaf":
            i, o, u = gates("leaf", tree.fields[0])
            cell = i * u
        else:
            pending += [None, *reversed(tree.fields)]
            continue
        states.append({"hidden": o * np.tanh(cell), "cell": cell})
    return states[0]


def as_tuples(tree: Data) -> Any:
    return tree.fields[0] if tree.constructor == "Leaf" else tuple(map(as_tuples, tree.fields))


@contextmanager
def pytorch_process(python: Path) -> Iterator[Callable[[Any], Any]]:
    """Gives a function that sends tree_lstm_torch.py a request and returns its answer."""
    command = [str(python), "-P", str(Path(__file__).with_name("tree_lstm_torch.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(request: Any) -> Any:
            assert process.stdin and process.stdout
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        yield ask


def compare(python: Path, leaves: Sequence[int], threads: int, rounds: int) -> None:
    random = np.random.default_rng(0)
    weights = random_weights(random)
    trees = [random_tree(random, count) for count in leaves]
    input_sets: list[dict[str, Any]] = [weights | {"tree": tree} for tree in trees]
    labelled = {f"{n} leaves": inputs for n, inputs in zip(leaves, input_sets, strict=True)}
    run = open_supple(MODEL, threads)
    require_agreement(run, reference, labelled)

    with pytorch_process(python) as ask:
        version, results = ask((threads, weights, list(map(as_tuples, trees))))
        answers = iter(results)
        require_agreement(lambda _: next(answers), reference, labelled)
        turns: dict[str, Turn] = {
            SUPPLE: partial(time_turn, run, input_sets),
            "PyTorch": partial(ask, (REST_SECONDS, TURN_SECONDS)),
        }
        times = interleave(turns, rounds)

    per_leaf = np.array([1e6 * np.median(each, axis=0) / leaves for each in times.values()]).T
    rows = [[str(n), *map(figure, line)] for n, line in zip(leaves, per_leaf, strict=True)]
    print(f"{conditions(['supple'], threads, rounds)}, torch {version}")
    print(f"Microseconds a leaf, for an input of {INPUT} and a state of {HIDDEN}.\n")
    print(table(["leaves", *times], rows))
    print(f"\nSpeed-up: {speedup(*times.values()):.2f}")


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument(
        "--leaves", type=positive, nargs="+", default=[5, 19, 50], help="of each random tree"
    )
    parser.add_argument(
        "--torch-python", type=Path, default=sys.executable, help="an interpreter that has torch"
    )
    args = parser.parse_args()
    try:
        compare(args.torch_python, sorted(set(args.leaves)), args.threads, args.rounds)
    except (EOFError, OSError) as error:
        parser.error(f"cannot run PyTorch with {args.torch_python} ({error}); see --torch-python")


if __name__ == "__main__":
    main()
