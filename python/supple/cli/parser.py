"""The commands, their arguments and their help."""

from argparse import (
    ArgumentParser,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

import supple
from supple._serving.limits import MIB, Limits
from supple._text import printable
from supple.cli import bench, chat, commands, compile_options, numbers, serve, shape_hints
from supple.cli.terminal import ExitCode

_SOURCE = "an ONNX file, IR text in a .sir file, or a saved module in a .sirb file"
_ANY_MODEL = "an executable, or a model to compile first"
_INPUT_SETS = "an .npz or .json file for each size; NAME=FILE.npy adds an input to all of them"
_INPUT_SETS_OR_NONE = f"{_INPUT_SETS}; by default they are made up"
_THREADS = "by default, one for each processor"
_EPILOG = """examples:
  supple bench model.onnx --compare
  supple inspect model.onnx
  supple verify model.onnx
  supple compile model.onnx -o model.supple
  supple run model.supple inputs.npz -o outputs.npz
  supple serve model.supple --port 8000
  supple compile --help

exit codes:
  0  success
  1  a model, an input or a file is at fault, as the message says
  2  the command line is wrong
  3  verify or bench --compare found a difference that nothing explains
  4  inspect found parts that are not supported
  5  verify or bench --compare could not check the results
  6  verify found only differences of rounding, ties or random numbers"""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The usage of a command with many flags would bury the message."""
        self.exit(ExitCode.USAGE, f"{self.prog}: {printable(message)}\nTry '{self.prog} --help'.\n")


def parse(argv: Sequence[str] | None) -> Namespace:
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    # Before Python 3.12, argparse leaves over the inputs that follow an option.
    if "inputs" in args and not any(word.startswith("-") for word in rest):
        args.inputs += rest
    elif "models" in args and not any(word.startswith("-") for word in rest):
        args.models += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "action" not in args:
        parser.exit(ExitCode.USAGE, parser.format_help())
    if "compare" in args and not args.compare:
        for flag in ("time_limit", "reference", "tolerance"):
            if getattr(args, flag) is not None:
                parser.error(f"--{flag.replace('_', '-')} needs --compare")
    return args


def _parser() -> ArgumentParser:
    parser = _Parser(
        prog="supple",
        description=supple.__doc__,
        epilog=_EPILOG,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"supple {version('supple')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", prog="supple")

    def add(action: Callable[[Namespace], object], text: str, *examples: str) -> ArgumentParser:
        name = action.__name__
        command = subparsers.add_parser(
            name,
            help=text,
            usage=f"supple {name} {examples[0]} [options]",
            description=f"{text[0].upper()}{text[1:]}.",
            epilog="examples:\n" + "\n".join(f"  supple {name} {line}" for line in examples[1:]),
            formatter_class=RawDescriptionHelpFormatter,
        )
        command.set_defaults(action=action)
        return command

    for define in (_inspect, _verify, _compile, _run, _bench, _tune, _serve, _chat):
        define(add)
    text = "print the folder of the VM's C and C++ headers, libraries and CMake package"
    add(commands.prefix, text, "", "").usage = "supple prefix"
    return parser


def _inspect(add: Callable[..., ArgumentParser]) -> None:
    command = add(
        commands.inspect,
        "show what is dynamic in a model and why",
        "MODEL",
        "model.onnx",
        "model.supple --json",
        "model.onnx --html report.html",
        "model.onnx --bound batch=1..8 --bound length=..512",
    )
    command.add_argument("model", type=Path, help="an ONNX file, IR text, or an executable")
    form = command.add_mutually_exclusive_group()
    form.add_argument("--full", action="store_true", help="print all sizes, checks and kernels")
    form.add_argument("--json", action="store_true", help="print all of the report as JSON")
    form.add_argument(
        "--html",
        type=Path,
        nargs="?",
        const=True,
        metavar="FILE",
        help="write one self-contained page, with the graph",
    )
    compile_options.add_to(command)


def _chat(add: Callable[..., ArgumentParser]) -> None:
    command = add(
        chat.chat,
        "talk to a language model, a line for each message",
        "FOLDER",
        "smollm2",
        "smollm2 --temperature 0.7 --system 'Answer in one sentence.'",
    )
    command.add_argument("folder", type=Path, help="from onnxruntime-genai's builder, or optimum")
    command.add_argument("--file", type=Path, help="its ONNX file, if not the usual one")
    command.add_argument("--system", metavar="TEXT", help="the system's message")
    command.add_argument("--max-tokens", type=int, metavar="N", help="the most in an answer")
    command.add_argument("--temperature", type=float, help="0 takes the likeliest token")
    command.add_argument("--top-k", type=int, metavar="K", help="draw from so many tokens")
    command.add_argument("--top-p", type=float, metavar="P", help="or from so much probability")
    command.add_argument("--seed", type=int, help="makes the draws repeat")
    command.add_argument("--threads", type=int, help=_THREADS)
    compile_options.add_to(command)


def _verify(add: Callable[..., ArgumentParser]) -> None:
    command = add(
        commands.verify,
        "compare with ONNX Runtime, and find the first node that differs",
        "MODEL [INPUTS ...]",
        "model.onnx",
        "model.onnx short.npz long.npz",
        "model.onnx --weights int8 --tolerance 0.05",
        "quantized.onnx --allow-rounding",
    )
    command.add_argument("model", type=Path, help="an ONNX file")
    command.add_argument("inputs", nargs="*", help=_INPUT_SETS_OR_NONE)
    _add_checking(command.add_argument)
    command.add_argument(
        "--allow-rounding",
        action="store_true",
        help="exit with 0, and not 6, if only rounding, ties or random numbers differ",
    )
    command.add_argument("--seed", type=int, default=0, help="for the inputs that are made up")
    compile_options.add_to(command)


def _compile(add: Callable[..., ArgumentParser]) -> None:
    command = add(
        commands.compile,
        "compile a model to an executable file",
        "MODEL -o FILE",
        "model.onnx -o model.supple",
        "model.onnx -o model.supple --dim batch=1 --bound length=1..512",
        "yolo.onnx -o yolo.supple --prefer height=640,width=640 --prefer height=1280,width=1280",
        "fixed.onnx -o any_batch.supple --dynamic images:0=batch",
    )
    command.add_argument("model", type=Path, help=_SOURCE)
    command.add_argument("-o", "--output", type=Path, required=True, help="the file to write")
    compile_options.add_to(command)


def _run(add: Callable[..., ArgumentParser]) -> None:
    command = add(
        commands.run,
        "run a model or an executable",
        "MODEL [INPUTS ...]",
        "model.supple inputs.npz -o outputs.npz",
        "model.onnx images=photo.npy",
        "model.onnx request.json -o response.json",
        "model.onnx --make-up",
        "model.onnx --shapes images:1x3x480x640",
    )
    command.add_argument("model", type=Path, help=_ANY_MODEL)
    command.add_argument(
        "inputs", nargs="*", help="INPUTS.npz or .json, or NAME=FILE.npy or .json for each input"
    )
    command.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUT.npz",
        help="save the outputs, and not print them; as JSON if it ends in .json",
    )
    command.add_argument("--threads", type=int, help=_THREADS)
    _add_making_up(command, "store")
    compile_options.add_to(command)


def _bench(add: Callable[..., ArgumentParser]) -> None:
    command = add(
        bench.bench,
        "time a model, beside ONNX Runtime if you like, and profile it",
        "MODEL [INPUTS ...]",
        "model.onnx --compare",
        "model.onnx --compare --shapes input_ids:1x32 --shapes batch=8,length=256",
        "model.supple small.npz large.npz",
        "model.onnx inputs.npz --threads 1 --profile --trace trace.json",
    )
    command.add_argument("model", type=Path, help=_ANY_MODEL)
    command.add_argument("inputs", nargs="*", help=_INPUT_SETS_OR_NONE)
    command.add_argument("--threads", type=int, help=_THREADS)
    command.add_argument(
        "--seconds",
        type=numbers.positive,
        default=2,
        help="how long an engine is timed (default 2)",
    )
    command.add_argument("--profile", action="store_true", help="show where the time goes")
    command.add_argument("--trace", type=Path, metavar="OUT.json", help="write a Chrome trace")
    _add_making_up(command, "append")
    group = command.add_argument_group("comparing")
    group.add_argument(
        "--compare", action="store_true", help="time ONNX Runtime too, and check the results"
    )
    group.add_argument(
        "--time-limit",
        type=numbers.positive,
        metavar="SECONDS",
        help="by when to answer (default 60, and what --seconds adds)",
    )
    _add_checking(group.add_argument)
    compile_options.add_to(command)


def _tune(add: Callable[..., ArgumentParser]) -> None:
    command = add(
        commands.tune,
        "search for faster schedules on this machine",
        "MODEL [INPUTS ...] -o RECORD",
        "model.onnx small.npz large.npz -o record.json --budget 60",
    )
    command.add_argument("model", type=Path, help=_SOURCE)
    command.add_argument("inputs", nargs="*", help=_INPUT_SETS)
    command.add_argument(
        "-o", "--output", type=Path, required=True, help="the record to write, or to add to"
    )
    command.add_argument(
        "--budget", type=numbers.positive, default=120, help="in seconds (default 120)"
    )
    command.add_argument("--threads", type=int, help=_THREADS)
    compile_options.add_to(command, takes_record=False)


def _serve(add: Callable[..., ArgumentParser]) -> None:
    command = add(
        serve.serve,
        "serve models over HTTP and gRPC, in the Open Inference Protocol",
        "[NAME=]MODEL ...",
        "ranker.onnx --port 8000",
        "ranker=v2/model.supple embedder=minilm.onnx --host 0.0.0.0",
        "ranker.supple --pin-workers 1-7 --timeout 0.5",
    )
    command.set_defaults(needs_main_thread=True)
    command.add_argument(
        "models", nargs="+", metavar="MODEL", help=f"{_ANY_MODEL}; its file names it by default"
    )
    command.add_argument(
        "--host", default="127.0.0.1", help="default 127.0.0.1; 0.0.0.0 lets other machines in"
    )
    command.add_argument(
        "--port",
        type=numbers.port,
        default=8000,
        help="for HTTP (default 8000); 0 takes a free one",
    )
    command.add_argument(
        "--grpc-port", type=numbers.port, metavar="PORT", help="by default the next"
    )
    command.add_argument(
        "--workers",
        type=numbers.count,
        metavar="N",
        help=f"threads that each run a request; {_THREADS}",
    )
    command.add_argument(
        "--pin-workers",
        type=numbers.processors,
        default=(),
        metavar="LIST",
        help="keep the workers on these processors, such as 1-7, and the network on the others",
    )
    group, usual = command.add_argument_group("limits"), Limits()
    for flag, kind, default, unit, meaning in (
        (
            "--max-request-mib",
            numbers.positive,
            usual.request_bytes // MIB,
            "MIB",
            "a request's size",
        ),
        ("--max-queue", numbers.count, usual.queue, "N", "requests that wait for a worker"),
        (
            "--timeout",
            numbers.positive,
            usual.seconds,
            "SECONDS",
            "from a request's arrival to its answer",
        ),
        ("--max-batch", numbers.count, usual.batch, "N", "requests that run as one"),
    ):
        text = f"{meaning} (default {default})"
        group.add_argument(flag, type=kind, default=default, metavar=unit, help=text)
    group.add_argument(
        "--max-memory-mib",
        type=numbers.positive,
        metavar="MIB",
        help="for the tensors of one run; by default the workers share half of the memory",
    )
    compile_options.add_to(command)


def _add_checking(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--reference", type=Path, metavar="MODEL", help="what ONNX Runtime runs, if not the same"
    )
    add_argument(
        "--tolerance",
        type=float,
        help="as a share of an output's largest magnitude (default 1e-3; for float16 1e-2)",
    )


def _add_making_up(command: ArgumentParser, action: str) -> None:
    group = command.add_argument_group("making up inputs")
    group.add_argument(
        "--make-up", action="store_true", help="make up those that are not given, at usual sizes"
    )
    group.add_argument(
        "--shapes",
        type=shape_hints.request,
        action=action,
        metavar="INPUT:1x3x224x224[,...]",
        help="or at these, as in trtexec; DIM=SIZE[,...] does too"
        + ("; repeat it for more sizes" if action == "append" else ""),
    )
    group.add_argument("--seed", type=numbers.whole, default=0, help="for their values")
