"""Lists that are typed with commas, which may also group digits or stand for a decimal point."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from pkdsl.data.reading.cells import read_number
from pkdsl.errors import UsageError

log = logging.getLogger("pkdsl")

FAR_APART = 20
"""Two arms that differ by more than this factor, as 12 and 500, are likelier to be one number."""


def listed(given: Any, option: str) -> list[Any]:
    """The items of a text, a sequence or a lone value. Only commas outside brackets part a text."""
    if isinstance(given, str):
        parts = [part.strip() for part in _parts(given)]
        _check_commas(given, parts, option)
        return parts
    return [] if given is None else list(given) if isinstance(given, Iterable) else [given]


def listed_arms(given: Any, option: str) -> list[Any]:
    """As `listed`, for values that each make an arm, and so are of a like size."""
    parts = listed(given, option)
    if isinstance(given, str) and not _is_series(parts):
        for found in re.finditer(r"(?<![\w.])(?=(([1-9]\d),(\d{3}))(?![\d]))", given):
            ratio = int(found[3]) / int(found[2])
            if ratio > FAR_APART:
                raise _ambiguous(option, given, found[1])
            if ratio > FAR_APART / 2:
                log.warning(f"{option} {given}: {found[2]} and {found[3]} are read as two arms")
    return parts


def refuse_decimal_comma(given: Any, option: str) -> None:
    """`70,5` is likelier to be 70.5 than two values."""
    if isinstance(given, str) and re.fullmatch(r"\d\d+,[1-9]", given.strip()):
        raise _ambiguous(option, given, given)


def _parts(text: str) -> Iterator[str]:
    depth = start = 0
    for sign in re.finditer(r""""[^"]*"|'[^']*'|[(),]""", text):
        depth += (sign[0] == "(") - (sign[0] == ")")
        if sign[0] == "," and depth <= 0:
            yield text[start : sign.start()]
            start = sign.end()
    yield text[start:]


def _is_series(parts: list[str]) -> bool:
    numbers = [read_number(part.partition(":")[0]) or 0.0 for part in parts]
    return len(parts) > 2 and all(a < b for a, b in pairwise(numbers))


def _check_commas(text: str, parts: list[str], option: str) -> None:
    """`1,000` is no list, and `2,500` may not be one. `100,200` and `0,4,8,168` are."""
    found = re.search(r"\d+,0\d+", text)
    if not found and not _is_series(parts):
        found = re.search(r"(?<![\w.:*/])[1-9],\d{3}(?![\d:])", text)
    if found:
        raise _ambiguous(option, text, found[0])


def _ambiguous(option: str, text: str, part: str) -> UsageError:
    return UsageError(
        f"{option} {text}: {part} could be one number or two; write a number with a"
        " decimal point and no thousands separator, or put a space after a list's comma"
    )
