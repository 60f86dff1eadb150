"""A file of the runtime, less the branches that one model cannot reach."""

import ast
import re
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise

from pkdsl.engines.export.editing import Edit, Source, edited
from pkdsl.engines.export.filling import filled
from pkdsl.engines.export.unread import Unread, is_pure, unread_edits

Facts = Mapping[str, bool]
"""The truth of some expressions, as `ast.unparse` writes them. A false collection is empty, a
false call that stands as a statement does nothing, and a false key is never looked up."""


def pruned(source: str, facts: Facts, unread: Unread = frozenset()) -> str:
    """From a source without notes, the same program wherever the facts hold."""

    def edits(text: Source) -> Iterator[Edit]:
        return chain(_Pruner(text, facts).edits(), unread_edits(text, unread))

    return filled(edited(source, edits) if facts or unread else source)


class _Pruner:
    def __init__(self, source: Source, facts: Facts) -> None:
        self.source, self.facts = source, facts

    def edits(self) -> Iterator[Edit]:
        source = self.source
        for node in source.nodes:
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "bool":
                if (truth := self.truth(node.args[0])) is not None:
                    yield Edit(*source.span(node), str(truth).encode())
            elif isinstance(node, ast.IfExp) and (truth := self.truth(node.test)) is not None:
                yield Edit(*source.span(node), source.of(node.body if truth else node.orelse))
            elif isinstance(node, ast.If | ast.IfExp):
                yield from self._undecided(node.test)
            elif isinstance(node, ast.ListComp | ast.SetComp):
                if self.truth(node.generators[0].iter) is False:
                    empty = b"[]" if type(node) is ast.ListComp else b"set()"
                    yield Edit(*source.span(node), empty)
            elif isinstance(node, ast.List):
                starred = (item for item in node.elts if isinstance(item, ast.Starred))
                yield from (source.without(x) for x in starred if self.truth(x.value) is False)
            elif isinstance(node, ast.FunctionDef):
                nodes = list(ast.walk(node))
                yield from self._unread(nodes)
                yield from self._aliases(nodes)
            elif isinstance(node, ast.Dict):
                yield from self._entries(node)
            for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
                if isinstance(block, list) and block:
                    yield from self._block(block)

    def truth(self, node: ast.expr) -> bool | None:
        """None where the facts do not decide it."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return None if (truth := self.truth(operand)) is None else not truth
            case ast.BoolOp(operator, operands):
                decisive, truths = isinstance(operator, ast.Or), set(map(self.truth, operands))
                return decisive if decisive in truths else None if None in truths else not decisive
            case ast.Call(ast.Name("any"), [ast.GeneratorExp(_, [loop])]):
                if self.truth(loop.iter) is False:
                    return False
        return fact_of(node, self.facts)

    def _undecided(self, test: ast.expr) -> Iterator[Edit]:
        """Of a condition with `and` or `or`, the one operand that the facts leave open."""
        if isinstance(test, ast.BoolOp) and self.truth(test) is None:
            first, *others = (node for node in test.values if self.truth(node) is None)
            if not others and isinstance(first, ast.Compare | ast.Call | ast.Attribute):
                yield Edit(*self.source.span(test), self.source.of(first))

    def _unread(self, nodes: list[ast.AST]) -> Iterator[Edit]:
        """Among a function's nodes, the names that only the branches which are gone had read."""
        read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) if name not in read and is_pure(value):
                    yield Edit(*self.source.rows(node))
                case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
                    pairs = zip(map(ast.unparse, names), values, strict=True)
                    kept = [
                        (n, v)
                        for n, v in pairs
                        if n in read or not (n.isidentifier() and is_pure(v))
                    ]
                    if len(kept) < len(names):
                        right = b", ".join(self.source.of(v) for _, v in kept)
                        left = " " * node.col_offset + ", ".join(n for n, _ in kept)
                        line = left.encode() + b" = " + right + b"\n"
                        yield Edit(*self.source.rows(node), line if kept else b"")
                case ast.Assign([ast.Tuple() as names]) | ast.For(ast.Tuple() as names):
                    for target in (n for n in ast.walk(names) if isinstance(n, ast.Name)):
                        if target.id not in read and not target.id.startswith("_"):
                            yield Edit(*self.source.span(target), b"_")

    def _aliases(self, nodes: list[ast.AST]) -> Iterator[Edit]:
        """A name that is now only another for a constant or a lookup, in the next statement."""
        names = [node for node in nodes if isinstance(node, ast.Name)]
        blocks = (body for node in nodes if isinstance(body := getattr(node, "body", 0), list))
        for node, following in chain.from_iterable(map(pairwise, blocks)):
            match node, following:
                case ast.Assign([ast.Name() as name], value), ast.Assign() | ast.Return():
                    if not re.fullmatch(rb"[\w.]+|-1|1e-\d+|\[]", self.source.of(value)):
                        continue
                    uses = [other for other in names if other.id == name.id and other is not name]
                    if len(uses) == 1 and uses[0] in ast.walk(following):
                        (start, end), text = self.source.span(uses[0]), self.source.text
                        first, rest = self.source.rows(node)
                        yield Edit(first, end, text[rest:start] + self.source.of(value))

    def _entries(self, table: ast.Dict) -> Iterator[Edit]:
        """Those under a key that is false. The last entry stays."""
        for key, following in pairwise(table.keys):
            if key and following and self.truth(key) is False:
                yield Edit(self.source.span(key)[0], self.source.span(following)[0])

    def _block(self, block: list[ast.stmt]) -> Iterator[Edit]:
        for statement, following in pairwise(block):
            if isinstance(statement, ast.Return | ast.Raise):
                yield Edit(*self.source.rows(following, block[-1]))
                break
        kept = len(block)
        for node in block:
            if (new := self._statement(node)) is not None:
                kept -= not new
                is_clause = self.source.lines[node.lineno - 1].lstrip().startswith(b"elif")
                filler = b"" if kept or is_clause else b" " * node.col_offset + b"pass\n"
                yield Edit(*self.source.rows(node), new or filler)

    def _statement(self, node: ast.stmt) -> bytes | None:
        """What takes its place, or None if it stays."""
        if isinstance(node, ast.Expr):
            return b"" if self.truth(node.value) is False else None
        if isinstance(node, ast.For | ast.While) and not node.orelse:
            entry = node.iter if isinstance(node, ast.For) else node.test
            return b"" if self.truth(entry) is False else None
        if not isinstance(node, ast.If) or (truth := self.truth(node.test)) is None:
            return None
        if not (chosen := node.body if truth else node.orelse):
            return b""
        text, margin = (
            self.source.text[slice(*self.source.rows(chosen[0], chosen[-1]))],
            b" " * node.col_offset,
        )
        is_clause = self.source.lines[node.lineno - 1].lstrip().startswith(b"elif")
        if text.startswith(margin + b"elif"):
            return text if is_clause else text.replace(b"elif", b"if", 1)
        if is_clause:
            return margin + b"else:\n" + text
        return b"".join(line.removeprefix(b"    ") for line in text.splitlines(keepends=True))


def fact_of(node: ast.expr, facts: Facts) -> bool | None:
    """A fact about `system.tests` is also one about `self.equations.system.tests`."""
    text = ast.unparse(node)
    while text not in facts:
        owner, dot, text = text.partition(".")
        if not (dot and owner.isidentifier()):
            return None
    return facts[text]
