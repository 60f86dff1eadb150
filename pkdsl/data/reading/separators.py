"""Decimal commas and thousands separators, rewritten so that `float` reads the numbers."""

import re
from collections.abc import Sequence

import numpy as np

from pkdsl.data.reading.cells import NUMBER

_SPACED = re.compile(r"[-+]?[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d+)?")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}
_MARKED = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


def has_separators(column: np.ndarray) -> bool:
    """Whether a text column has numbers such as `1,5` or `1 000`."""
    texts = filter(None, set(column.tolist()))
    return any(_SPACED.fullmatch(t) or ("," in t and _MARKED.fullmatch(t)) for t in texts)


def with_decimal_points(columns: Sequence[np.ndarray], delimiter: str) -> list[np.ndarray]:
    """A file's text columns, with decimal commas and thousands separators written plainly.

    `1,234` and `1.234` have two readings. The column's other numbers decide, or else the file's.
    Where they do not, the cell becomes both readings joined by "or", which is not a number.
    """
    readings = [{text: _readings(text) for text in set(c.tolist()) if text} for c in columns]
    marks = [{min(r) for r in found.values() if len(r) == 1} for found in readings]
    of_file = set().union(*marks) or {"," if delimiter == ";" else ""}
    rewritten = []
    for column, found, own in zip(columns, readings, marks, strict=True):
        plain = {text: _chosen(text, r, own or of_file, delimiter) for text, r in found.items()}
        rewritten.append(np.fromiter(map(plain.get, column), object, len(column)))
    return rewritten


def _chosen(text: str, readings: dict[str, str], marks: set[str], delimiter: str) -> str:
    """The reading that the decimal `marks` in use allow. `1.234` is never read as 1234."""
    if len(readings) == 2 and "," in text:
        if marks == {","} or (marks == {"."} and delimiter != ";"):
            return readings[min(marks)]
    elif len(readings) == 2 and "," not in marks:
        return readings["."]
    return " or ".join(dict.fromkeys(readings.values())) or text


def _readings(text: str) -> dict[str, str]:
    """For each decimal mark under which the text is a number, that number written plainly."""
    if _SPACED.fullmatch(text):
        text = re.sub(r"[\s'’]", "", text)
    found = {}
    for decimal, thousands in ".,", ",.":
        whole, mark, rest = text.partition(decimal)
        if _GROUPED[thousands].fullmatch(whole):
            whole = whole.replace(thousands, "")
        number = whole + "." * len(mark) + rest
        if thousands not in whole + rest and NUMBER.fullmatch(number):
            found[decimal] = number
    return found
