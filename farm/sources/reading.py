"""A user's file as text, within the limit on its size."""

import re
import stat
from pathlib import Path

MAX_BYTES = 2**20


class Unreadable(Exception):
    """The message names the file and the cause."""


def read_text(path: Path, *, may_be_empty: bool = False) -> str:
    return decode(read_bytes(path, MAX_BYTES + 1), str(path), may_be_empty=may_be_empty)


def read_bytes(path: Path, most: int) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Unreadable(f"{path} is not a regular file")
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise Unreadable(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise Unreadable(f"cannot read {str(path)!r}: {error}") from None


def decode(data: bytes, name: str, *, may_be_empty: bool = False) -> str:
    if len(data) > MAX_BYTES:
        raise Unreadable(f"{name} is over the limit of 1 MiB")
    text = as_text(data, name)
    if not (text.strip() or may_be_empty):
        raise Unreadable(f"{name} is empty")
    return text


def as_text(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Unreadable(f"{name} is binary, or not UTF-8 text (byte {error.start})") from None
    if "\0" in text:
        raise Unreadable(f"{name} is binary, or not UTF-8 text (it holds a NUL byte)")
    return re.sub(r"\r\n?", "\n", text)
