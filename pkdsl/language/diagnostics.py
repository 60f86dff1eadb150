"""Mistakes in a model's text: collected as they are found, and shown together."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Protocol

from pkdsl.errors import PlacedError

MOST_FAULTS = 50
SHOWN_WIDTH = 120
"""Longer lines are cut in messages."""


class Place(Protocol):
    """Anything that knows its slice of the model's text."""

    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Span:
    """A slice of the model's text."""

    start: int
    end: int


class Fault(Exception):
    """One mistake. After a `final` one, nothing more is read."""

    def __init__(
        self, place: Place, message: str, remedy: str = "", *, final: bool = False
    ) -> None:
        super().__init__(message)
        self.place = place
        self.message = message
        self.remedy = remedy
        self.final = final


class Report:
    def __init__(self, text: str, source: str) -> None:
        self.text = text
        self.source = source
        self.faults: list[Fault] = []
        self.excused: set[str] = set()
        """Upper-case words of lines that were not understood: their absence is no new mistake."""
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def line(self, place: Place) -> int:
        return bisect_right(self._line_starts, place.start)

    def add(self, place: Place, message: str, remedy: str = "") -> None:
        self._record(Fault(place, message, remedy))

    def excuse(self, text: str) -> None:
        self.excused.update(re.findall(r"\w+", text.upper()))

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Records a `Fault` of the enclosed code, and goes on after it."""
        try:
            yield
        except Fault as fault:
            self._record(fault)

    def raise_if_any(self, ending: str = "") -> None:
        if self.faults:
            ordered = sorted(self.faults, key=lambda fault: fault.place.start)
            parts = [*map(self._render, ordered), ending]
            message, first = "\n\n".join(filter(None, parts)), ordered[0]
            raise PlacedError(message, self.line(first.place), _plain(first.message)) from None

    def _record(self, fault: Fault) -> None:
        # A network's call is read once for each of its outputs.
        if not any(f.place is fault.place and f.message == fault.message for f in self.faults):
            self.faults.append(fault)
        if fault.final:
            self.raise_if_any()
        if len(self.faults) == MOST_FAULTS:
            self.raise_if_any(f"{self.source}: stopped after {MOST_FAULTS} errors")

    def _render(self, fault: Fault) -> str:
        number = self.line(fault.place)
        start = self._line_starts[number - 1]
        column = fault.place.start - start
        skipped = column - SHOWN_WIDTH // 2 if column > SHOWN_WIDTH - 20 else 0
        shown = self.text[start + skipped : start + skipped + SHOWN_WIDTH].partition("\n")[0]
        shown, indent = _plain(shown).rstrip(), column - skipped
        width = max(1, min(fault.place.end - fault.place.start, len(shown) - indent))
        lines = [
            f"{self.source}:{number}:{column + 1}: error: {_plain(fault.message)}",
            f"{number:>5} | {shown}",
            f"{'':>{max(5, len(str(number)))}} | {' ' * indent}{'^' * width}",
        ]
        return "\n".join([*lines, f"help: {_plain(fault.remedy)}"] if fault.remedy else lines)


def _plain(text: str) -> str:
    """Text that is short, and safe on a terminal."""
    if len(text) > 3 * SHOWN_WIDTH:
        text = f"{text[:SHOWN_WIDTH]} ... {text[-SHOWN_WIDTH:]}"
    return "".join(character if character.isprintable() else " " for character in text)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` may be a slip for, whatever the case."""
    word = word.upper()[:SHOWN_WIDTH]
    spellings = {choice.upper(): choice for choice in choices if len(choice) <= SHOWN_WIDTH}
    swapped = [key for key in spellings if len(key) == len(word) and sorted(key) == sorted(word)]
    matches = swapped or get_close_matches(word, spellings, n=1, cutoff=0.65)
    return spellings[matches[0]] if matches else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Names the nearest choice, or else all of them."""
    listed = list(choices)
    match = nearest(word, listed)
    return f"did you mean {match}?" if match else f"the choices are {', '.join(listed)}"
