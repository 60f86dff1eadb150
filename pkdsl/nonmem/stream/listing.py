"""The values and options of one `$THETA`, `$OMEGA` or `$SIGMA` record."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pkdsl.nonmem.stream.options import Item, read_items, whole_number
from pkdsl.nonmem.stream.records import Record, Stream

MOST_PARAMETERS = 1000
"""Of each kind: thetas, etas, residual errors."""
LARGEST_BLOCK = 100

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[ED][+-]?\d{1,3})?|INF(?:INITY)?\b)"
_PIECE = re.compile(rf"{_NUMBER}(?![\d.])|\S+", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Entry:
    """A number or a bracket of numbers (None where one is left out), with what qualifies it."""

    numbers: tuple[float | None, ...]
    line: int
    words: set[str] = field(default_factory=set)
    label: str = ""


_QUALIFIERS = {
    "FIXED": "FIX",
    "UNINT": "UNINT",
    "SD": "SD",
    "STANDARD": "SD",
    "VARIANCE": "VARIANCE",
    "COVARIANCE": "COVARIANCE",
    "CORRELATION": "CORRELATION",
    "CORRELATON": "CORRELATION",
    "CHOLESKY": "CHOLESKY",
    "SAME": "SAME",
    "BLOCK": "BLOCK",
    "DIAGONAL": "DIAGONAL",
    "VALUES": "VALUES",
    "NAMES": "NAMES",
    **dict.fromkeys(["ABORT", "NOABORT", "NOABORTFIRST"], "ABORT"),
}
_TAKE_BRACKETS = {"SAME", "BLOCK", "DIAGONAL", "VALUES", "NAMES"}


class Listing:
    """One parameter record as entries, and the words that qualify the record or an entry."""

    def __init__(self, stream: Stream, record: Record) -> None:
        self.stream, self.record = stream, record
        self.entries: list[Entry] = []
        self.words: dict[str, Item | None] = {}
        self.waiting = list(_pieces(read_items(stream, record)))[::-1]
        self.leading: Item | None = None
        label = ""
        while self.waiting:
            item = self.waiting.pop()
            if item.is_word and self.waiting and self.waiting[-1].text == "=":
                label = item.text
                self.waiting.pop()
                if re.fullmatch(r"NUM(BER)?(POINTS|PTS)", item.upper) and self.waiting:
                    stream.note(item.line, f"{label} is skipped: it tunes NONMEM's own search")
                    label = ""
                    self.waiting.pop()
            elif item.inside is not None or number_of(item) is not None:
                self.entries.append(replace(self._entry(item), label=label))
                label = ""
            elif item.is_word:
                self._qualify(item)
            if len(self.entries) > LARGEST_BLOCK**2:
                raise stream.error(item.line, f"${record.name} has too many values")
        if self.leading and not self.words.keys() & {"BLOCK", "SAME"}:
            cause = f"outside a BLOCK, {self.leading.upper} must follow the value that it is for"
            raise stream.error(self.leading.line, cause)

    def _entry(self, item: Item) -> Entry:
        numbers: list[float | None] = []
        words, previous = set(), ""
        for piece in _pieces(item.inside or (item,)):
            if piece.text == "," and previous == ",":
                numbers.append(None)
            elif (number := number_of(piece)) is not None:
                numbers.append(number)
            elif piece.text != ",":
                words.add(self._word(piece))
            previous = piece.text
        self.words.update(dict.fromkeys(words - _TAKE_BRACKETS))
        return Entry(tuple(numbers), item.line, words)

    def _qualify(self, item: Item) -> None:
        if self.entries and re.fullmatch(r"X\d*", item.upper):
            count = self.waiting.pop() if item.upper == "X" and self.waiting else item
            count = replace(count, text=count.upper.removeprefix("X"))
            self.entries += self.entries[-1:] * (
                whole_number(self.stream, count, MOST_PARAMETERS) - 1
            )
            return
        word = self._word(item)
        bracketed = word in _TAKE_BRACKETS and self.waiting and self.waiting[-1].inside is not None
        self.words[word] = self.waiting.pop() if bracketed else None
        if self.entries:  # the repeats of an entry are one object
            self.entries[-1].words.add(word)
        elif word in ("FIX", "SD", "CHOLESKY"):
            self.leading = item

    def _word(self, item: Item) -> str:
        for name, word in _QUALIFIERS.items():
            if item.spells(name):
                return word
        raise self.stream.error(
            item.line, f"{item.text[:40]!r} is not a number or an option of ${self.record.name}"
        )

    def count(self, word: str, largest: int) -> int | None:
        bracket = self.words.get(word)
        return whole_number(self.stream, bracket, largest) if bracket else None

    def names(self, size: int) -> list[str]:
        bracket = self.words.get("NAMES")
        return ([word.text for word in bracket.words] if bracket else []) + [""] * size

    def singles(self) -> list[Entry]:
        """An entry for each number."""
        if any(n is None or math.isinf(n) for entry in self.entries for n in entry.numbers):
            raise self.stream.error(self.record.line, f"${self.record.name} needs finite values")
        return [
            replace(entry, numbers=(number,), label="" if k else entry.label)
            for entry in self.entries
            for k, number in enumerate(entry.numbers)
        ]

    def comments(self, lines: list[int]) -> list[str]:
        """A comment for the parameter on each line. One that several share labels none of them."""
        found = {line.number: (line.comment or "").strip("; ") for line in self.record.lines}
        return [found[line] if lines.count(line) == 1 else "" for line in lines]


def _pieces(items: tuple[Item, ...]) -> Iterator[Item]:
    """Split words that run together, such as `1FIX`."""
    for item in items:
        if item.is_word:
            yield from (replace(item, text=piece) for piece in _PIECE.findall(item.text))
        else:
            yield item


def number_of(item: Item) -> float | None:
    if item.is_word and re.fullmatch(_NUMBER, item.upper, re.ASCII):
        return float(item.upper.replace("D", "E"))
    return None
