"""The `supple` command."""

import io
import os
import signal
import sys
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import supple
from supple._text import printable
from supple.cli.parser import parse
from supple.cli.terminal import ExitCode, status


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with `argv`, or with the process's arguments, and returns its exit code."""
    if argv is not None:
        return _execute(parse(argv))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = parse(None)
    return _execute(args) if "needs_main_thread" in args else _execute_in_background(args)


def _show_warning(message: Warning | str, *_place: object, **_more: object) -> None:
    status.clear()
    print("supple: warning:", printable(str(message)), file=sys.stderr)


def _execute_in_background(args: Namespace) -> int:
    """Python acts on Ctrl-C only in the main thread, and not while that is in native code."""
    try:
        with ExitStack() as cleanup:
            # Ctrl-C removes what the command has put there. Most commands need no such folder.
            with suppress(OSError):
                scratch = tempfile.TemporaryDirectory(prefix="supple-", ignore_cleanup_errors=True)
                tempfile.tempdir = cleanup.enter_context(scratch)
            work = ThreadPoolExecutor(1).submit(_execute, args)
            while not wait([work], timeout=0.1).done:
                status.draw()
            return work.result()
    except KeyboardInterrupt:
        status.clear()
        # Dying of the signal is what stops a shell loop around the command.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
        raise


def _execute(args: Namespace) -> int:
    try:
        code: ExitCode | None = args.action(args)
        sys.stdout.flush()
        return int(code or ExitCode.SUCCESS)
    except supple.Error as error:
        problem = str(error)
    except MemoryError:
        problem = "out of memory"
    except OSError as error:
        problem = error.strerror or str(error)
        problem += f": '{error.filename}'" if error.filename else ""
    except Exception as error:
        problem = f"internal error (a bug in Supple): {error!r}"
    print("supple:", "\n".join(map(printable, problem.split("\n"))), file=sys.stderr)
    return int(ExitCode.FAILURE)
