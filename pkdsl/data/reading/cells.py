"""Single cells, and columns of them: what is missing, what is a number, what must stay text.

A column is an array of floats with NaN for a missing cell, or of `str` objects with None.
"""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from pkdsl.model.text.precedence import number_text

MISSING = frozenset({"", ".", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"})
NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eEdD][-+]?\d+)?")
COMMENT = r"#(?!N/A)|//|;|TABLE NO\."
"""How a row that is a comment begins."""

_AS_NAN = dict.fromkeys(MISSING, "nan")
_FORMULA_OR_COMMENT = re.compile(rf"'*([-+=@\t\r]|{COMMENT})")
_SPELLINGS = str.maketrans({"\N{MINUS SIGN}": "-", "d": "e", "D": "e"})
_TRUTHS = {"TRUE": 1.0, "FALSE": 0.0}


def protect(text: str) -> str:
    """Put an apostrophe before text that would be read as a formula or a comment."""
    return f"'{text}" if _FORMULA_OR_COMMENT.match(text) and not NUMBER.fullmatch(text) else text


def clean(cell: str) -> str | None:
    """The text that a cell stands for, or None. It undoes `protect`."""
    text = cell.strip()
    if text.startswith("'") and protect(text[1:]) == text:
        return text[1:]
    return None if text in MISSING else text


def number_cell(value: float) -> str:
    """A number as a data file holds it; empty for NaN."""
    return number_text(value).lower() if value == value else ""


def read_number(text: str | None) -> float | None:
    """NaN for a missing cell, and None for one that is not a number."""
    if text is None:
        return np.nan
    spelled = text.translate(_SPELLINGS)
    if NUMBER.fullmatch(spelled) or text.lower() in ("inf", "-inf", "+inf"):
        return float(spelled)
    return _TRUTHS.get(text.upper())


def text_column(cells: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(cache(clean), cells), object, len(cells))


def number_column(cells: Sequence[str]) -> np.ndarray | None:
    """The cells as floats, if each is a plain number or missing."""
    if "_" in "".join(cells):  # float() would read 1_2 as twelve
        return None
    try:
        return np.fromiter(map(float, map(_AS_NAN.get, cells, cells)), float, len(cells))
    except ValueError:
        stripped = list(map(str.strip, cells))
        return number_column(stripped) if stripped != list(cells) else None


def as_numbers_if_plain(column: np.ndarray) -> np.ndarray:
    """A text column as floats if it holds nothing but plain numbers; any other as it is."""
    if column.dtype != object:
        return column
    numbers = number_column(np.where(np.equal(column, np.array(None)), "", column).tolist())
    return column if numbers is None else numbers
