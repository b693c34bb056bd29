"""The command that serves models."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import supple
from supple._model_files import is_executable_file
from supple._serving.limits import MIB, Limits
from supple._serving.model import Model
from supple._text import printable
from supple.cli import compile_options


def serve(args: Namespace) -> None:
    try:
        from supple._serving import process
    except ImportError as error:
        raise supple.Error(f"serving needs the extra supple[serve]: {error}") from error
    paths = named_files(args.models)
    options = compile_options.read(args)
    operators = options.pop("custom_operators", ())
    # This also finds a missing file before any other is compiled.
    if all([*map(is_executable_file, paths.values())]) and options:
        raise supple.Error(f"the option {next(iter(options))} needs a model, not an executable")

    def open_model(name: str, path: Path, memory_limit: int) -> Model:
        if is_executable_file(path):
            exe = supple.load(path, custom_operators=operators)
        else:
            exe = supple.compile(path, custom_operators=operators, **options)
        return Model(name, exe, memory_limit)

    limits = Limits(
        request_bytes=int(args.max_request_mib * MIB),
        queue=args.max_queue,
        seconds=args.timeout,
        batch=args.max_batch,
        memory=args.max_memory_mib and int(args.max_memory_mib * MIB),
    )
    settings = process.Settings(
        args.host, args.port, args.grpc_port, args.workers, args.pin_workers, limits
    )
    _log_to_terminal()
    process.serve(paths, open_model, settings)


def named_files(arguments: Sequence[str]) -> dict[str, Path]:
    """Reads arguments of the forms FILE and NAME=FILE."""
    paths: dict[str, Path] = {}
    for argument in arguments:
        name, separator, file = argument.partition("=")
        if not separator or Path(argument).exists():
            name, file = Path(argument).stem, argument
        if name in paths:
            raise supple.Error(f"two models are named '{name}': give each a name, as NAME={file}")
        paths[name] = Path(file)
    return paths


def _log_to_terminal() -> None:
    class Formatter(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            return f"supple: {printable(record.message)}"

    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("supple.serve").setLevel(logging.INFO)
