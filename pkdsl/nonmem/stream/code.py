"""Lines of abbreviated code to statements."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from lark import Tree, UnexpectedInput

from pkdsl.language.diagnostics import Fault
from pkdsl.language.limits import Limit
from pkdsl.language.syntax.expressions import ExpressionBuilder, Parsed, rule_of
from pkdsl.language.syntax.lines import Line as SourceLine
from pkdsl.language.syntax.printer import one_line, show
from pkdsl.language.syntax.tree import (
    Assign,
    Body,
    Branch,
    Call,
    Chain,
    Comment,
    Entry,
    Expression,
    Foreign,
    If,
    Name,
    Number,
    Statement,
    assign,
    transform,
)
from pkdsl.nonmem.stream.options import DEEPEST, parser
from pkdsl.nonmem.stream.records import Line, Stream

LONGEST_STATEMENT = 20_000
"""Characters, continuation lines included."""

_NESTING = Limit(DEEPEST + 1, "levels of nesting")
_ARRAYS = {"THETA", "ETA", "EPS", "ERR", "OMEGA", "SIGMA", "A", "DADT", "A_0", "A_INITIAL"}
_ARRAYS |= {"COM", "MTIME", "MPAST", "MNEXT", "P", "MIXP"}
_CALLING = {
    "EVERY": -1,
    "NEW": 0,
    "ONCE": 1,
    "IND": 1,
    "IR": 1,
    "OBS": 0,
    "NON-EVENT": -2,
    "ADDITIONAL": -2,
    "LAGGED": -2,
}
_FOREIGN = re.compile(
    r"\s*(?:IF\s*\(.*\)\s*)?"
    r"(DO\s*WHILE|DO|END\s*DO|CALL|RETURN|EXIT|WRITE|PRINT|OPEN|CLOSE|REWIND|INCLUDE)\b(?!\s*=)(.*)",
    re.IGNORECASE,
)
EXITED = "EXIT_REACHED"
"""A variable that is set to 1 in place of an EXIT statement."""
_HARMLESS = {"WRITE", "PRINT", "OPEN", "CLOSE", "REWIND"}
_WRITES = re.compile(r'"((WRITE|OPEN|CLOSE)\(.*|PRINT[*\d\'].*|!.*)')
_STEP_LIMIT = re.compile(
    r'"(FIRST|MAIN|COMMON/PRCOMG/[\w,]+|INTEGER(IDUM\d|IMAX|,)+|USEPRDATA,ONLY:MXSTP\d*'
    r"|USEPRCOM_INT,ONLY:IMAX|(?P<sets>IMAX|MXSTP\d*)=\d+)?"
)


@dataclass
class CodeReader:
    stream: Stream
    replace: Callable[[str, int], str]
    """Applies `$ABBR REPLACE` to a line."""
    spellings: dict[str, str] = field(default_factory=dict)
    """How each key was first written."""

    def read(self, record: str) -> Body:
        lines = list(self.stream.lines_of(record))
        verbatim = [line for line in lines if line.text.lstrip().startswith('"')]
        texts = {line: line.text.replace(" ", "").upper() for line in verbatim}
        acting = [line for line in verbatim if not _WRITES.fullmatch(texts[line])]
        matches = [_STEP_LIMIT.fullmatch(texts[line]) for line in acting]
        if acting and not (all(matches) and any(match and match["sets"] for match in matches)):
            self.stream.refuse(acting[0].number, "verbatim code")
        elif verbatim:
            self.stream.skip(f"${record}", "verbatim code")
        lines = [line for line in lines if line not in texts]
        nest = _Nest(self.stream)
        for line in self._joined(lines):
            self._add(nest, line)
        return nest.finish()

    def _joined(self, lines: list[Line]) -> Iterator[Line]:
        held: Line | None = None
        for line in lines:
            if held:
                comment = ";".join(filter(None, [held.comment, line.comment])) or None
                line = Line(held.number, held.text + line.text.lstrip().lstrip("&"), comment)
            if len(line.text) > LONGEST_STATEMENT:
                cause = f"a statement may have at most {LONGEST_STATEMENT:,} characters"
                raise self.stream.error(line.number, cause)
            text = line.text.rstrip()
            held = line._replace(text=text[:-1]) if text.endswith("&") else None
            if not held:
                yield line
        if held:
            raise self.stream.error(held.number, "the line ends in & but nothing follows")

    def _add(self, nest: "_Nest", line: Line) -> None:
        text = self.replace(line.text, line.number).strip()
        if not text:
            nest.add(Comment(line.comment))
        elif text.startswith("("):
            nest.add(self._calling_protocol(text, line))
        elif foreign := _FOREIGN.fullmatch(text):
            word = " ".join(foreign[1].upper().split())
            if word == "EXIT" and foreign[2].split()[:1] != ["0"]:
                marking = f"{text[: foreign.start(1)]}{EXITED} = 1"
                self._add_statement(nest, line._replace(text=marking))
                return
            harmless = word in _HARMLESS or "NONMEM_RESERVED" in foreign[2].upper()
            nest.add(Foreign(word, line.number, harmless))
        else:
            self._add_statement(nest, line._replace(text=text))

    def _calling_protocol(self, text: str, line: Line) -> Assign:
        """A phrase such as `(ONLY OBSERVATIONS)` is another way to set CALLFL."""
        for word, flag in _CALLING.items():
            if re.search(rf"\b{word}", text.upper()) and text.endswith(")"):
                return assign("CALLFL", Number(flag), line.number)
        raise self.stream.error(line.number, "this is neither a statement nor a calling protocol")

    def _parse(self, text: str, line: int) -> Tree:
        try:
            return parser().parse(text, start="statement")
        except UnexpectedInput as error:
            rest = text[error.pos_in_stream or 0 :][:20]
            ended = getattr(getattr(error, "token", None), "type", "") == "$END"
            cause = "the statement ends too soon" if ended else f"unexpected {rest!r}"
            raise self.stream.error(line, cause) from None

    def _add_statement(self, nest: "_Nest", line: Line) -> None:
        tree = self._parse(line.text, line.number)
        kind = rule_of(tree)
        if kind == "assignment":
            nest.add(self._assignment(tree, line))
            return
        condition = (
            self._expression(tree.children[0], line.text, line.number) if tree.children else None
        )
        if kind == "if_line":
            body = (self._assignment(tree.children[1], line),)
            nest.add(If((Branch(condition, body),), line.number))
            return
        if kind == "if_then":
            nest.open(condition, line.number)
        elif kind == "end_if":
            nest.close(line.number)
        else:
            nest.branch(condition, line.number)
        if line.comment:
            nest.add(Comment(line.comment))

    def _assignment(self, tree: Tree, line: Line) -> Statement:
        target, value = (self._expression(child, line.text, line.number) for child in tree.children)
        if not isinstance(target, Name):
            return Foreign(f"the array {show(target)[:40]}", line.number)
        return assign(target.key, value, line.number, line.comment)

    def _expression(self, parsed: Parsed, text: str, line: int) -> Expression:
        """The tree of a part of the text, in the standard layout and with subscripts in names."""
        builder = ExpressionBuilder(text, SourceLine(0, len(text), text), _NESTING, 0)
        try:
            written = builder.node(parsed)
        except Fault:
            raise self.stream.error(
                line, f"an expression may nest at most {DEEPEST} deep"
            ) from None
        return transform(written, lambda node: self._plain(node, line))

    def _plain(self, node: Expression, line: int) -> Expression:
        match node:
            case Name(key, text) if text.isascii():
                self.spellings.setdefault(key, text)
                return Name(key)
            case Number(value, text) if math.isfinite(value):
                text = text.upper().replace("D", "E").removesuffix(".")
                return Number(value, "0" + text if text[0] == "." else text)
            case Call("+", (operand,)):
                return operand
            case Call(function, operands):
                return _subscripted(function, operands)
            case Chain(operators, operands):
                return Chain(operators, operands)
            case Entry():
                raise self.stream.error(line, "unexpected '=' inside brackets")
        raise self.stream.error(
            line, f"{one_line(node)[:40]} is neither a name nor a finite number"
        )


@cache
def formula(text: str) -> Expression:
    """An expression that the importer itself writes."""
    reader = CodeReader(Stream(Path()), lambda line, _: line)
    return reader._expression(parser().parse(text, start="expression"), text, 0)


def _subscripted(name: str, operands: tuple[Expression, ...]) -> Expression:
    """`THETA(2)` and `A(GUT)` are names; other calls stay calls."""
    if name in _ARRAYS and all(isinstance(x, Number | Name) for x in operands):
        plain = (Number(x.value) if isinstance(x, Number) else x for x in operands)
        return Name(f"{name}({','.join(map(show, plain))})")
    return Call(name, operands)


class _Nest:
    """Gathers statements into IF blocks."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.body: list[Statement] = []
        self.condition: Expression | None = None
        self.branches: list[Branch] = []
        self.outer: list[tuple[int, list[Statement], Expression | None, list[Branch]]] = []

    def add(self, statement: Statement) -> None:
        self.body.append(statement)

    def open(self, condition: Expression | None, line: int) -> None:
        if len(self.outer) >= DEEPEST:
            raise self.stream.error(line, f"IF blocks may nest at most {DEEPEST} deep")
        self.outer.append((line, self.body, self.condition, self.branches))
        self.body, self.condition, self.branches = [], condition, []

    def branch(self, condition: Expression | None, line: int) -> None:
        if self.condition is None:
            raise self.stream.error(line, "this ELSE follows no IF (...) THEN")
        if len(self.branches) >= 10 * DEEPEST:
            raise self.stream.error(line, f"an IF block may have at most {10 * DEEPEST} branches")
        self.branches.append(Branch(self.condition, tuple(self.body)))
        self.body, self.condition = [], condition

    def close(self, line: int) -> None:
        if not self.outer:
            raise self.stream.error(line, "this ENDIF follows no IF (...) THEN")
        branches = (*self.branches, Branch(self.condition, tuple(self.body)))
        start, self.body, self.condition, self.branches = self.outer.pop()
        self.add(If(branches, start))

    def finish(self) -> Body:
        if self.outer:
            raise self.stream.error(self.outer[-1][0], "this IF has no ENDIF")
        return tuple(self.body)
