"""The flags of the commands that compile. Each `dest` is a keyword of `supple.compile`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from supple.cli import operator_files, shape_hints


def add_to(command: ArgumentParser, *, takes_record: bool = True) -> None:
    group = command.add_argument_group("compiling")
    flags = [
        group.add_argument(
            "--target",
            help="cpu (this processor, the default), a level such as cpu:x86-64-v3, "
            "cpu:x86-64-any for the best level on each processor, or cuda",
        ),
        group.add_argument(
            "--weights",
            choices=["float16", "int8", "int4"],
            help="round the weights of matrix products: less accurate, but faster decoding",
        ),
        group.add_argument(
            "--activations",
            choices=["int8", "float32"],
            help="whether 4-bit and 8-bit weights multiply rounded activations; "
            "by default as the file's accuracy_level says",
        ),
        group.add_argument(
            "--skip-padding",
            action="store_const",
            const=True,
            help="also skip padded tokens where an output has a row for each, which is then zeros",
        ),
        group.add_argument(
            "--last-position",
            action="append",
            metavar="OUTPUT",
            help="compute only the last position of this output, such as logits",
        ),
        group.add_argument(
            "--precision",
            choices=["float32", "bfloat16", "tf32", "float16"],
            help="what the operands of products may be rounded to; by default float32",
        ),
        group.add_argument(
            "--no-winograd",
            dest="winograd",
            action="store_const",
            const=False,
            help="slower convolutions, in less memory",
        ),
        group.add_argument(
            "--custom-operators",
            type=Path,
            action="append",
            metavar="FILE.py",
            help="run this file, and use each supple.CustomOperator among its variables",
        ),
        group.add_argument(
            "--dump", type=Path, metavar="DIR", help="write the IR, assembly and bytecode here"
        ),
    ]
    if takes_record:
        flags.append(
            group.add_argument("--tuning", type=Path, metavar="RECORD", help="from supple tune")
        )
    command.set_defaults(compile_keywords=[flag.dest for flag in flags])
    shape_hints.add_to(command)


def read(args: Namespace) -> dict[str, Any]:
    """The keywords for the flags that were given."""
    given = {name: getattr(args, name) for name in args.compile_keywords}
    options = {name: value for name, value in given.items() if value is not None}
    if args.custom_operators:
        options["custom_operators"] = operator_files.read(args.custom_operators)
    return options | shape_hints.read(args)
