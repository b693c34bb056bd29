"""Runs a saved executable over Parquet files with Ray Data, on this machine.

Each input is the column of its name, and each row is one row of its first axis. The result has the
same columns, and one for each output.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow
import ray.data
from ray.exceptions import RayError

import supple
from supple._serving.batching import Batcher, Request, Values
from supple.cli.numbers import count
from supple.ray._columns import to_array, to_column, to_input


class Predictor:
    """One worker. Each row gets the results that it would get alone.

    Rows run together where the compiler has proved that this changes nothing.
    """

    def __init__(self, exe: supple.Executable, threads: int) -> None:
        self._exe = exe
        self._vm = supple.VM(exe, threads)
        self._batcher = Batcher(exe)

    def __call__(self, table: pyarrow.Table) -> pyarrow.Table:
        ports = [port for port in self._exe.inputs if port.name in table.column_names]
        arrays = {port: to_array(table[port.name].combine_chunks()) for port in ports}
        whole = {port.name: to_input(port, x) for port, x in arrays.items() if x is not None}
        if len(whole) == len(ports) and (not table or self._batcher.joins_first_axes(whole)):
            results: Sequence[Values] = [self._vm.run(whole)]
        else:
            ragged = [port for port in ports if port.name not in whole]
            rows = [
                {name: x[row : row + 1] for name, x in whole.items()}
                | {port.name: _cell(port, table, row) for port in ragged}
                for row in range(len(table))
            ]
            results = self._run(rows)
        for port in self._exe.outputs:
            table = table.append_column(port.name, to_column([each[port.name] for each in results]))
        return table

    def _run(self, rows: Sequence[Values]) -> list[Values]:
        groups: dict[Hashable, dict[int, Request]] = defaultdict(dict)
        for position, request in enumerate(map(self._batcher.examine, rows)):
            groups[request.key or position][position] = request
        results: dict[int, Values] = {}
        for group in groups.values():
            answers = self._batcher.run(self._vm.run, [*group.values()])
            for position, result in zip(group, answers, strict=True):
                if isinstance(result, Exception):
                    raise result
                if not all(map(_is_one_row, result.values())):
                    raise supple.Error(
                        "the model's outputs do not have one row for each row of its inputs"
                    )
                results[position] = result
        return [results[position] for position in range(len(rows))]


def _cell(port: supple.Port, table: pyarrow.Table, row: int) -> Any:
    cell = table[port.name].slice(row, 1).combine_chunks()
    array = to_array(cell)
    return to_input(port, cell.to_pylist() if array is None else array)


def _is_one_row(output: object) -> bool:
    """A classifier's ZipMap gives a dict for each row."""
    if isinstance(output, list):
        return len(output) == 1 and isinstance(output[0], dict)
    return getattr(output, "shape", ())[:1] == (1,)


def predict(
    rows: ray.data.Dataset,
    exe: supple.Executable,
    workers: int = 2,
    threads: int = 1,
    batch_size: int = 256,
) -> ray.data.Dataset:
    """Adds the model's outputs to `rows`, on any cluster."""
    columns = rows.columns() or []
    for port in exe.inputs:
        if port.required and port.name not in columns:
            raise supple.Error(f"no column holds the input '{port.name}': there are {columns}")
    for port in exe.outputs:
        if port.name in columns:
            raise supple.Error(f"the output '{port.name}' has the name of a column")
    return rows.map_batches(
        Predictor,
        fn_constructor_args=(exe, threads),
        batch_format="pyarrow",
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
    )


def main() -> int:
    from supple.ray._local import local_ray

    parser = argparse.ArgumentParser("python -m supple.ray.data", description=__doc__)
    parser.add_argument("model", type=Path, help="a saved executable")
    parser.add_argument("source", type=Path, help="a Parquet file, or a folder of them")
    parser.add_argument("destination", type=Path, help="a new folder for the result")
    parser.add_argument("--workers", type=count, default=2, help="default 2")
    parser.add_argument("--threads", type=count, default=1, help="of each worker (default 1)")
    parser.add_argument("--batch-size", type=count, default=256, help="in rows (default 256)")
    args = parser.parse_args()
    if not args.source.exists():
        parser.error(f"{args.source} does not exist")
    if args.destination.exists():
        parser.error(f"{args.destination} exists already")

    try:
        exe = supple.load(args.model)
        supple.VM(exe)  # Ray would try a worker again and again before it gave the cause.
        args.destination.parent.mkdir(parents=True, exist_ok=True)
        with (
            # The destination appears only once it is whole.
            TemporaryDirectory(dir=args.destination.resolve().parent) as scratch,
            # Reading and writing need a processor that no worker holds.
            local_ray(args.workers * args.threads + 1),
        ):
            endings = ["parquet"] if args.source.is_dir() else None
            rows = ray.data.read_parquet(str(args.source.resolve()), file_extensions=endings)
            results = predict(rows, exe, args.workers, args.threads, args.batch_size)
            (written := Path(scratch, "result")).mkdir()
            results.write_parquet(str(written))
            written.rename(args.destination)
    except (supple.Error, OSError, ValueError, pyarrow.ArrowException, RayError) as error:
        # Of a worker's error, Ray passes on only the text of its traceback.
        cause = re.search(r"^supple\.Error: (.*)", str(error), re.MULTILINE)
        parser.exit(1, f"{cause[1] if cause else error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
