"""Damages ONNX files and executables, and reports each that crashes, hangs or trips Supple up.

Each is compiled or loaded, and then run, in a process with limited memory and time. The outcome
must be a supple.Error that is no internal error, or a result. A damaged executable may give only
its original's result. To repeat one, pass its seed and --count 1.
"""

import argparse
import functools
import json
import multiprocessing
import os
import random
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import supple
from random_graphs import engines, generate
from random_graphs.export import export_case
from random_graphs.isolate import Death, isolated

CASES = sorted((Path(__file__).parents[1] / "data" / "cases").iterdir())
MEMORY, SECONDS = 4 << 30, 60
# A damaged loop may rightly never end.
DEADLINE = 2
EXTREMES = (0, 1, -1, 2, -2, 3, 7, 65, 2**31 - 1, 2**31, -(2**31), 2**45, 2**63 - 1, -(2**63))


@functools.cache
def original(number):
    """A model and its inputs: one of the cases, or beyond those a random graph."""
    if number >= len(CASES):
        exported = export_case(generate(number))
        return exported.model, exported.feed(0)
    model = onnx.parser.parse_model((CASES[number] / "model.onnxtxt").read_text(encoding="utf-8"))
    runs = json.loads((CASES[number] / "runs.json").read_text(encoding="utf-8"))
    specs = next(run for run in runs if "outputs" in run)["inputs"]
    return model, {
        name: np.array(spec["data"], object).astype(spec["dtype"]).reshape(spec["shape"])
        for name, spec in specs.items()
    }


def damage_bytes(rng, data):
    data, at = bytearray(data), rng.randrange(len(data))
    length = rng.choice([1, 2, 8, 64, 4096])
    match rng.randrange(6):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + length]
        case 2:
            data[at:at] = rng.randbytes(length)
        case 3:
            data[at : at + length] = bytes(len(data[at : at + length]))
        case _:
            data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def fields(message):
    """Each field that is set in `message` or below it, with the message that has it."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from fields(inner)


def damage_field(rng, model):
    """The file stays a protobuf message, so the damage reaches the importer."""
    every = list(fields(model))
    numbers = [entry for entry in every if entry[1].type == entry[1].TYPE_INT64]
    message, field = rng.choice(rng.choice([every, numbers]))
    value = getattr(message, field.name)
    if field.name == "raw_data" and len(value) >= 8:
        at = rng.randrange(len(value) // 8) * 8
        message.raw_data = value[:at] + np.int64(rng.choice(EXTREMES)).tobytes() + value[at + 8 :]
        return
    if field.is_repeated and (field.message_type or rng.random() < 0.3):
        at = rng.randrange(len(value))
        return value.append(value[at]) if rng.random() < 0.5 else value.__delitem__(at)
    if field.type == field.TYPE_STRING:
        found = [getattr(m, f.name) for m, f in every if f == field]
        other = rng.choice(
            [text for each in found for text in each] if field.is_repeated else found
        )
    elif field.type == field.TYPE_INT64:
        other = rng.choice(EXTREMES)
    elif field.type == field.TYPE_INT32:
        other = rng.randrange(-1, 28)
    elif field.type == field.TYPE_FLOAT:
        other = rng.choice([0, -1, 1e-40, 3e38, np.inf, np.nan])
    else:
        return message.ClearField(field.name)
    if field.is_repeated:
        value[rng.randrange(len(value))] = other
    else:
        setattr(message, field.name, other)


def damaged_model(rng, model):
    if rng.random() < 0.25:
        return damage_bytes(rng, model.SerializeToString())
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for _ in range(rng.choice([1, 1, 2, 3])):
        damage_field(rng, copy)
    return copy.SerializeToString()


def run(exe, inputs):
    return supple.VM(exe, threads=1, checked=True).run(inputs, timeout=DEADLINE)


def outcome(kind, rng, model, inputs, folder):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    try:
        if kind == "onnx":
            (folder / "damaged.onnx").write_bytes(damaged_model(rng, model))
            run(supple.compile(folder / "damaged.onnx"), inputs)
        else:
            exe, path = supple.compile(model), folder / "damaged.supple"
            exe.save(path)
            path.write_bytes(damage_bytes(rng, path.read_bytes()))
            np.testing.assert_equal(run(supple.load(path), inputs), run(exe, inputs))
    except supple.Error as error:
        if "internal error" in str(error):
            raise
        return "refused"
    return "ran"


def try_seed(args, seed):
    rng = random.Random(seed)
    model, inputs = original(rng.randrange(args.originals))
    with tempfile.TemporaryDirectory() as folder:
        [found] = isolated(lambda: [outcome(args.kind, rng, model, inputs, Path(folder))], SECONDS)
        if isinstance(found, Death) and args.save:
            args.save.mkdir(parents=True, exist_ok=True)
            for path in Path(folder).iterdir():
                (args.save / f"{seed}{path.suffix}").write_bytes(path.read_bytes())
    return seed, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["onnx", "executable"])
    parser.add_argument("--count", type=int, default=1000, help="how many files")
    parser.add_argument("--seed", type=int, default=0, help="of the first file; the rest count up")
    parser.add_argument("--originals", type=int, default=130, help="how many models to start from")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--save", type=Path, metavar="DIR", help="where to keep those that fail")
    args = parser.parse_args()
    engines.warm_up()
    counts = Counter()
    seeds = range(args.seed, args.seed + args.count)
    with multiprocessing.get_context("fork").Pool(args.jobs) as pool:
        for seed, found in pool.imap(functools.partial(try_seed, args), seeds):
            counts["failed" if isinstance(found, Death) else found] += 1
            if isinstance(found, Death):
                print(f"seed {seed}: {found.cause}\n{found.log[-600:]}\n", flush=True)
    print(", ".join(f"{count} {what}" for what, count in counts.most_common()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
