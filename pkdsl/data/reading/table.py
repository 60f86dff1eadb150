"""A user's table as plain columns, before any model interprets them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pkdsl.errors import DataError

Problem = tuple[np.ndarray, str]
"""The rows that are at fault, and the cause as it stands in the first of them."""

MOST_PROBLEMS = 10
_UNIT = re.compile(r"\s?(\([^()]*\)|\[[^\[\]]*\])$")


@lru_cache(maxsize=1024)
def header_key(header: str) -> str:
    """The header without regard to letter case or spacing."""
    return " ".join(header.upper().split())


@lru_cache(maxsize=1024)
def bare_key(header: str) -> str:
    """The key without a unit in brackets, so that `Time (h)` is `TIME`."""
    return _UNIT.sub("", header_key(header))


@dataclass(frozen=True, slots=True)
class Wanted:
    """The keys of the headers to look for, and of those whose cells stay text."""

    names: frozenset[str]
    texts: frozenset[str]

    def knows(self, header: str) -> bool:
        return header_key(header) in self.names or bare_key(header) in self.names

    def is_text(self, header: str) -> bool:
        return header_key(header) in self.texts or bare_key(header) in self.texts


@dataclass(frozen=True, slots=True)
class Table:
    source: str
    columns: dict[str, np.ndarray]
    """By header. Floats with NaN for a missing cell, or `str` objects with None."""
    lines: np.ndarray
    notes: tuple[str, ...] = ()

    def take(self, rows: np.ndarray) -> "Table":
        columns = {header: column[rows] for header, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def find(self, name: str) -> str | None:
        return find_column(name, self.columns, self.source)

    def describe(self, problem: Problem, ids: np.ndarray | None, label: str = "") -> str:
        rows, cause = problem
        subject = f"ID {ids[rows[0]]}: " if ids is not None and ids[rows[0]] else ""
        text = f"{self.source}:{self.lines[rows[0]]}: {label}{subject}{cause}"
        if len(rows) == 1:
            return text
        others = ", ".join(map(str, self.lines[rows[1:4]])) + ", ..." * (len(rows) > 4)
        return f"{text} ({len(rows)} rows; also at {others})"

    def error(self, problems: Iterable[Problem], ids: np.ndarray | None) -> DataError:
        first = sorted(problems, key=lambda problem: problem[0][0])[:MOST_PROBLEMS]
        return DataError("\n".join(self.describe(problem, ids, "error: ") for problem in first))


def find_column(name: str, headers: Collection[str], source: str) -> str | None:
    """The header that a name stands for. Its exact spelling comes first, and units last."""
    if name in headers:
        return name
    key = header_key(name)
    for key_of in header_key, bare_key:
        found = [header for header in headers if key_of(header) == key]
        if len(found) > 1:
            cause = f"the columns {found[0]!r} and {found[1]!r} could both be {name}"
            raise DataError(f"{source}: error: {cause}; rename one")
        if found:
            return found[0]
    return None


def check_distinct(headers: list[str], place: str) -> None:
    seen = set()
    for header in headers:
        if header in seen:
            raise DataError(f"{place}: error: two columns are called {header!r}; rename one")
        seen.add(header)
