"""NONMEM control streams to `.pkm` text and data that give NONMEM's numbers."""

import re
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from pkdsl.nonmem.stream.records import LARGEST_STREAM, read_stream

if TYPE_CHECKING:
    import pandas as pd

    from pkdsl.nonmem.importer import Translation

_RECORD = re.compile(rb"^[ \t]*\$([A-Z]{3})", re.IGNORECASE | re.MULTILINE)
_ONLY_NONMEM = {b"DAT", b"INF", b"SUB", b"PRE", b"MOD"}
_ONLY_PKM = {b"COM", b"DOS", b"IGN", b"WEI"}


def is_control_stream(path: str | PathLike[str]) -> bool:
    """Whether a file has records that only NONMEM has, and none that only a `.pkm` file has."""
    try:
        with Path(path).open("rb") as file:
            records = {name.upper() for name in _RECORD.findall(file.read(LARGEST_STREAM))}
    except (OSError, ValueError):
        return False
    return bool(records & _ONLY_NONMEM) and not records & _ONLY_PKM


def named_data(path: str | PathLike[str]) -> Path | None:
    """The file that a control stream's `$DATA` names."""
    from pkdsl.nonmem.stream.datafile import data_path

    return data_path(read_stream(Path(path)))


def translate(
    path: str | PathLike[str],
    data: "str | PathLike[str] | pd.DataFrame | None" = None,
    method: str | None = None,
    estimates: str | PathLike[str] | None = None,
) -> "Translation":
    """Translate the first problem of a control stream, with its data.

    `data` stands in for the file of `$DATA`, and is read by the same `$INPUT` and filters.
    `method` stands in for that of `$ESTIMATION`, and is needed where pkdsl lacks the stream's.
    `estimates` is the run's `.ext` file, whose final estimates become the initial values.
    """
    from pkdsl.nonmem.importer import translate_stream

    return translate_stream(Path(path), data, method, Path(estimates) if estimates else None)
