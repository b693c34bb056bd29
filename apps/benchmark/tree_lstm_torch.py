"""The PyTorch side of tree_lstm.py, which runs it and exchanges pickles with it through pipes.

The first request holds the model and the trees, and is answered with their results. Each later one
asks for a turn, as in timing.py, which needs Supple and so cannot be imported here.
"""

import pickle
import sys
import time
from statistics import median
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

HIDDEN = 150


def encode(tree: Any, weights: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    if isinstance(tree, tuple):
        left, left_cell = encode(tree[0], weights)
        right, right_cell = encode(tree[1], weights)
        both = torch.cat((left, right), dim=1)
        gates = torch.addmm(weights["node_bias"], both, weights["node_weights"])
        i, o, u, f, g = gates.split(HIDDEN, dim=1)
        cell = i.sigmoid() * u.tanh() + f.sigmoid() * left_cell + g.sigmoid() * right_cell
    else:
        gates = torch.addmm(weights["leaf_bias"], tree, weights["leaf_weights"])
        i, o, u = gates.split(HIDDEN, dim=1)
        cell = i.sigmoid() * u.tanh()
    return o.sigmoid() * cell.tanh(), cell


def as_tensors(tree: Any) -> Any:
    return tuple(map(as_tensors, tree)) if isinstance(tree, tuple) else torch.tensor(tree)


def answer(value: Any) -> None:
    pickle.dump(value, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def main() -> None:
    threads, arrays, forest = pickle.load(sys.stdin.buffer)
    torch.set_num_threads(threads)
    weights = {name: torch.tensor(array) for name, array in arrays.items()}
    trees = list(map(as_tensors, forest))
    states = [encode(tree, weights) for tree in trees]
    answer((str(torch.__version__), [{"hidden": h.numpy(), "cell": c.numpy()} for h, c in states]))

    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        rest, duration = pickle.load(sys.stdin.buffer)
        time.sleep(rest)
        encode(trees[-1], weights)
        samples: list[list[float]] = [[] for _ in trees]
        deadline = time.perf_counter() + duration
        while time.perf_counter() < deadline:
            for times, tree in zip(samples, trees, strict=True):
                start = time.perf_counter()
                encode(tree, weights)
                times.append(time.perf_counter() - start)
        answer([median(times) for times in samples])


if __name__ == "__main__":
    with torch.inference_mode():
        main()
