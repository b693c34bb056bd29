"""The model that a command is given."""

from argparse import Namespace
from pathlib import Path

import supple
from supple._model_files import is_executable_file, is_onnx_file
from supple.cli import compile_options
from supple.cli.terminal import status


def require_source(args: Namespace, purpose: str) -> None:
    if is_executable_file(args.model):
        raise supple.Error(f"'{args.model}' is an executable; {purpose} needs the model")


def spare_the_model(args: Namespace, output: Path) -> None:
    if output.exists() and args.model.exists() and output.samefile(args.model):
        raise supple.Error(f"'{output}' is the model itself: write to another file")


def onnx_file(args: Namespace) -> Path | None:
    """None for an executable or a module of the IR."""
    path: Path = args.model
    return path if is_onnx_file(path) else None


def open_model(args: Namespace) -> supple.Executable:
    options = compile_options.read(args)
    operators = options.pop("custom_operators", ())
    if options:
        require_source(args, f"the option {next(iter(options))}")
    if is_executable_file(args.model):
        return supple.load(args.model, custom_operators=operators)
    with status.during(f"compiling {args.model}"):
        return supple.compile(args.model, custom_operators=operators, **options)
