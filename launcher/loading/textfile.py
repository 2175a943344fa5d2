"""A user's file as text, whichever editor wrote it."""

from __future__ import annotations

import codecs
import os
import re
import sys

from launcher.errors import InvalidInput
from launcher.text import printable_line

MAX_FILE_BYTES = 4 * 1024 * 1024
STDIN = "-"

FilePath = str | os.PathLike[str]

# UTF-32's marks start with UTF-16's, so they come first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def source_name(path: FilePath) -> str:
    return "stdin" if os.fspath(path) == STDIN else printable_line(os.fspath(path))


def read_bytes(path: FilePath) -> bytes:
    """The content of a file, or of standard input for `-`."""
    source = source_name(path)
    try:
        if os.fspath(path) == STDIN:
            content = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with open(os.path.expanduser(path), "rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise InvalidInput(f"{source}: there is no such file.") from None
    except IsADirectoryError:
        raise InvalidInput(f"{source}: this is a folder; name a file in it.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidInput(f"{source}: cannot read it: {reason}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInput(f"{source}: the file is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return content


def decode(content: bytes, source: str) -> str:
    """Text with plain newlines and no byte order marks."""
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InvalidInput(
            f"{source}:{line}: this is not {encoding.upper()} text; save the file as UTF-8."
        ) from None
    # Files joined with `cat` have a mark at the start of each part.
    return re.sub("(?m)^\ufeff+", "", re.sub(r"\r\r?\n|\r", "\n", text))


def _encoding(content: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if content.startswith(mark):
            return encoding
    if re.match(rb"(?:[^\0]\0){2}", content):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(?:\0[^\0]){2}", content) else "utf-8"
