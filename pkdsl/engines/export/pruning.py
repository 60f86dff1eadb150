"""A file of the runtime, less the branches that one model cannot reach, and set closely."""

import ast
import io
import tokenize
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

from pkdsl.engines.export.printer import WIDTH

Facts = Mapping[str, bool]
"""The truth of some expressions, as `ast.unparse` writes them. A false collection is empty."""


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes = b""


def pruned(source: str, facts: Facts) -> str:
    """The same program wherever the facts hold, without its notes and its functions' types."""
    text = _without_comments(source).encode()
    while edits := list(_Pruner(text, facts).edits()):
        for start, end, new in reversed(_outermost(edits)):
            text = text[:start] + new + text[end:]
    return _filled(text.decode())


def _outermost(edits: list[Edit]) -> list[Edit]:
    chosen: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not chosen or edit.start >= chosen[-1].end:
            chosen.append(edit)
    return chosen


class _Pruner:
    """Positions are in bytes, as those of `ast` are."""

    def __init__(self, text: bytes, facts: Facts) -> None:
        self.text, self.facts, self.lines = text, facts, text.splitlines(keepends=True)
        self.starts = [0, *accumulate(map(len, self.lines))]

    def edits(self) -> Iterator[Edit]:
        tree = ast.parse(self.text)
        for node in ast.walk(tree):
            if isinstance(node, ast.IfExp) and (truth := self.truth(node.test)) is not None:
                chosen = self.span(node.body if truth else node.orelse)
                yield Edit(*self.span(node), self.text[slice(*chosen)])
            elif isinstance(node, ast.ListComp | ast.SetComp):
                if self.truth(node.generators[0].iter) is False:
                    yield Edit(*self.span(node), b"[]" if type(node) is ast.ListComp else b"set()")
            elif isinstance(node, ast.FunctionDef):
                yield from self._types(node)
                yield from self._unread(node)
            for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
                if isinstance(block, list) and block:
                    # A file's first statement is its docstring, which becomes its heading.
                    yield from self._block(block[1:] if node is tree else block)

    def truth(self, node: ast.expr) -> bool | None:
        """None where the facts do not decide it."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return None if (truth := self.truth(node.operand)) is None else not truth
        if isinstance(node, ast.BoolOp):
            decisive, truths = isinstance(node.op, ast.Or), set(map(self.truth, node.values))
            return decisive if decisive in truths else None if None in truths else not decisive
        return fact_of(node, self.facts)

    def span(self, node: ast.expr | ast.arg) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        start, end = self.starts[node.lineno - 1], self.starts[node.end_lineno - 1]
        return start + node.col_offset, end + node.end_col_offset

    def _rows(self, first: ast.stmt, last: ast.stmt) -> tuple[int, int]:
        return self.starts[first.lineno - 1], self.starts[last.end_lineno or 0]

    def _types(self, function: ast.FunctionDef) -> Iterator[Edit]:
        for node in ast.walk(function.args):
            if isinstance(node, ast.arg) and node.annotation:
                start, end = self.span(node)
                has_default = self.text.startswith(b" = ", end)
                yield Edit(start, end + 3 * has_default, node.arg.encode() + b"=" * has_default)
        if function.returns:
            start, end = self.span(function.returns)
            yield Edit(self.text.rindex(b" ->", 0, start), end)

    def _unread(self, function: ast.FunctionDef) -> Iterator[Edit]:
        """The names that only the branches which are gone had read."""
        nodes = list(ast.walk(function))
        read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) if name not in read and _is_lookup(value):
                    yield Edit(*self._rows(node, node))
                case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
                    pairs = zip(map(ast.unparse, names), values, strict=True)
                    kept = [
                        (n, v)
                        for n, v in pairs
                        if n in read or not (n.isidentifier() and _is_lookup(v))
                    ]
                    if len(kept) < len(names):
                        right = b", ".join(self.text[slice(*self.span(v))] for _, v in kept)
                        left = " " * node.col_offset + ", ".join(n for n, _ in kept)
                        line = left.encode() + b" = " + right + b"\n"
                        yield Edit(*self._rows(node, node), line if kept else b"")

    def _block(self, block: list[ast.stmt]) -> Iterator[Edit]:
        for statement, following in pairwise(block):
            if isinstance(statement, ast.Return | ast.Raise):
                yield Edit(*self._rows(following, block[-1]))
                break
        kept = len(block)
        for node in block:
            if (new := self._statement(node)) is not None:
                kept -= not new
                is_clause = self.lines[node.lineno - 1].lstrip().startswith(b"elif")
                filler = b"" if kept or is_clause else b" " * node.col_offset + b"pass\n"
                yield Edit(*self._rows(node, node), new or filler)

    def _statement(self, node: ast.stmt) -> bytes | None:
        """What takes its place, or None if it stays."""
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return b"" if isinstance(node.value.value, str) else None
        if isinstance(node, ast.For) and not node.orelse:
            return b"" if self.truth(node.iter) is False else None
        if not isinstance(node, ast.If) or (truth := self.truth(node.test)) is None:
            return None
        if not (chosen := node.body if truth else node.orelse):
            return b""
        text, margin = self.text[slice(*self._rows(chosen[0], chosen[-1]))], b" " * node.col_offset
        is_clause = self.lines[node.lineno - 1].lstrip().startswith(b"elif")
        if text.startswith(margin + b"elif"):
            return text if is_clause else text.replace(b"elif", b"if", 1)
        if is_clause:
            return margin + b"else:\n" + text
        return b"".join(line.removeprefix(b"    ") for line in text.splitlines(keepends=True))


def _is_lookup(value: ast.expr) -> bool:
    """Whether computing it has no effect."""
    return not any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(value))


def fact_of(node: ast.expr, facts: Facts) -> bool | None:
    """A fact about `system.tests` is also one about `self.equations.system.tests`."""
    text = ast.unparse(node)
    while text not in facts:
        owner, dot, text = text.partition(".")
        if not (dot and owner.isidentifier()):
            return None
    return facts[text]


def _tokens(source: str) -> Iterator[tokenize.TokenInfo]:
    return tokenize.generate_tokens(io.StringIO(source).readline)


def _without_comments(source: str) -> str:
    lines = source.split("\n")
    for row, column in (t.start for t in _tokens(source) if t.type == tokenize.COMMENT):
        lines[row - 1] = lines[row - 1][:column].rstrip()
    return "\n".join(lines)


def _filled(source: str) -> str:
    """Without blank lines, and with the lines of a statement joined as far as they fit."""
    lines, done, first = source.split("\n"), [], 0
    for end in (t.start[0] for t in _tokens(source) if t.type == tokenize.NEWLINE):
        done += _joined([line for line in lines[first:end] if line.strip()])
        first = end
    return "".join(f"{line}\n" for line in done)


def _joined(lines: list[str]) -> list[str]:
    done = lines[:1]
    indent = " " * (len(lines[0]) - len(lines[0].lstrip()) + 8 - 4 * (lines[-1][-1] != ":"))
    for line in lines[1:]:
        last, text = done[-1], line.lstrip()
        if text[0] in ")]}":
            joined = last.removesuffix(",") + text
        else:
            joined = last + " " * (last[-1] not in "([{") + text
        continues_text = last[-1] in "\"'" and text.lstrip("f")[0] in "\"'"
        if len(joined) <= WIDTH and not continues_text:
            done[-1] = joined
        else:
            done.append(indent + text if len(indent + text) <= WIDTH else line)
    return done
