"""Changes to Python source at the places of its syntax tree, which keep the rest of its layout."""

import ast
import re
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes = b""


class Source:
    """Positions are in bytes, as those of `ast` are."""

    def __init__(self, text: bytes) -> None:
        self.text, self.tree, self.lines = text, ast.parse(text), text.splitlines(keepends=True)
        self.nodes = list(ast.walk(self.tree))
        self.starts = [0, *accumulate(map(len, self.lines))]

    def span(self, node: ast.expr | ast.arg | ast.keyword) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        start, end = self.starts[node.lineno - 1], self.starts[node.end_lineno - 1]
        return start + node.col_offset, end + node.end_col_offset

    def of(self, node: ast.expr) -> bytes:
        return self.text[slice(*self.span(node))]

    def rows(self, first: ast.stmt, last: ast.stmt | None = None) -> tuple[int, int]:
        return self.starts[first.lineno - 1], self.starts[(last or first).end_lineno or 0]

    def without(self, item: ast.Starred | ast.keyword) -> Edit:
        """Takes an item out of a list or a call, with its comma."""
        start, end = self.span(item)
        if following := re.compile(rb",\s*(?=[^\s)\]])").match(self.text, end):
            return Edit(start, following.end())
        before = self.text[:start].rstrip()
        if before.endswith(b","):
            return Edit(len(before) - 1, end)
        return Edit(start, end + self.text.startswith(b",", end))


def edited(source: str, find: Callable[[Source], Iterable[Edit]]) -> str:
    """Applies the edits that are found, outer ones first, until there are no more."""
    text = source.encode()
    while edits := sorted(find(Source(text)), key=lambda edit: (edit.start, -edit.end)):
        chosen = edits[:1]
        for edit in edits[1:]:
            if edit.start >= chosen[-1].end:
                chosen.append(edit)
        for start, end, new in reversed(chosen):
            text = text[:start] + new + text[end:]
    return text.decode()
