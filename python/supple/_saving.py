"""Writing a file so that a failure or an interruption leaves the earlier one whole."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from supple._core import Error, replace_file


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A buffer, whose content replaces `path`, or what that links to, if the block ends well.

    A device or a pipe cannot be replaced, and is written as it is.
    """
    content = io.BytesIO()
    yield content
    with reporting_failure(path):
        target = Path(os.path.realpath(path))
        if path.exists() and not target.is_file():
            path.write_bytes(content.getvalue())
            return
    try:
        replace_file(target, content.getvalue())
    except Error as error:
        raise Error(f"cannot write '{path}': {error}") from None


@contextmanager
def reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror or error}") from error
