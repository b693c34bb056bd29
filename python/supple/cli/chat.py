"""A conversation on the terminal."""

import sys
from argparse import Namespace
from collections.abc import Iterator

import supple
from supple._text import printable
from supple.cli import compile_options
from supple.cli.terminal import ExitCode, status

_OPTIONS = ("max_tokens", "temperature", "top_k", "top_p", "seed")


def chat(args: Namespace) -> ExitCode:
    with status.during(f"compiling {args.folder}"):
        model = supple.LanguageModel(
            args.folder, args.threads, file=args.file, **compile_options.read(args)
        )
    options = {name: getattr(args, name) for name in _OPTIONS}
    messages = [] if args.system is None else [{"role": "system", "content": args.system}]
    # What is wrong with the folder or the options shows before anything is typed.
    model.chat([*messages, {"role": "user", "content": "?"}], **options)
    code = ExitCode.SUCCESS
    for line in _lines():
        question = {"role": "user", "content": line}
        try:
            answer = "".join(map(_shown, model.chat([*messages, question], **options)))
        except supple.Error as error:
            status.log(f"supple: {error}")
            code = ExitCode.FAILURE
        else:
            print(flush=True)
            messages += [question, {"role": "assistant", "content": answer}]
    return code


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.buffer.readline()
        if not line:
            return
        if text := line.decode("utf-8-sig", "replace").strip():
            yield text


def _shown(piece: str) -> str:
    """A model's words must not reach a terminal as control characters."""
    print("".join(c if c in "\n\t" else printable(c) for c in piece), end="", flush=True)
    return piece
