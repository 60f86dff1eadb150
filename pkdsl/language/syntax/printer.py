"""From a tree to text.

What was parsed comes out as it was written. The rest has the standard layout, and the brackets
that precedence needs.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from pkdsl.language.syntax.lines import blanked
from pkdsl.language.syntax.tree import (
    COMPARISONS,
    PREFIXES,
    Assign,
    Body,
    Bracket,
    Branch,
    Broken,
    Call,
    Chain,
    Comment,
    Entry,
    Expression,
    File,
    If,
    Name,
    Node,
    Number,
    Row,
    String,
    Verbatim,
    standard_operator,
)
from pkdsl.model.text.precedence import Level, Printed, number_text

INDENT = "  "
LEVELS = {
    ",": Level.OR,
    "~": Level.OR,
    "OR": Level.OR,
    "AND": Level.AND,
    **dict.fromkeys(COMPARISONS, Level.COMPARISON),
    **dict.fromkeys("+-", Level.SUM),
    **dict.fromkeys("*/", Level.PRODUCT),
    "**": Level.POWER,
}
_COMMENT = re.compile(";.*")


def print_file(file: File) -> str:
    printer = Printer()
    text = "".join(line for line, _ in printer.lines(file.preamble, "", may_join=True))
    for block in file.blocks:
        text += _line_start(block, "\n" * bool(text), may_join=not text)
        text += f"${_spelling(block.spelling, block.name) or block.name}"
        text += "".join(line for line, _ in printer.lines(block.body, INDENT, may_join=True))
    return text


def show(expression: Expression, spell: Callable[[str], str] = str) -> str:
    return Printer(spell).expression(expression).text


def one_line(expression: Expression, *, brackets: bool = False) -> str:
    """The expression without comments or line breaks, and by default without outer brackets."""
    if not (expression.PARTS or brackets) and (text := getattr(expression, "text", "")):
        return text
    printed = Printer().expression(expression) if brackets else Printer().inside(expression)
    return " ".join(blanked(printed.text).split())


def comments_in(text: str | None) -> list[str]:
    """The comments in a gap or in a printed expression, without their semicolons."""
    lines = zip((text or "").split("\n"), blanked(text or "").split("\n"), strict=True)
    rests = (line[len(code.rstrip()) :] for line, code in lines)
    return [rest.partition(";")[2] for rest in rests if ";" in rest]


class Printer:
    def __init__(self, spell: Callable[[str], str] = str) -> None:
        self.spell = spell
        """Gives the text of a name that has only a key."""

    def lines(self, body: Body, indent: str, may_join: bool = False) -> Iterator[tuple[str, int]]:
        """Each line from its line break on, with the number of the line that it was read from.

        With `may_join`, the first can stay on the line before, as in `$THETA CL = 1`.
        """
        for index, statement in enumerate(body):
            is_empty = isinstance(statement, Comment) and statement.text is None
            standard = "\n" if is_empty else f"\n{indent}"
            start = _line_start(statement, standard, may_join and not index)
            match statement:
                case Comment(text):
                    yield start + ("" if text is None else f";{text}"), 0
                case Row(items, comment):
                    yield start + self._list(items, "") + _ending(statement, "", comment), 0
                case Assign():
                    yield start + self._assignment(statement), statement.line
                case If():
                    yield from self._if(statement, start, indent)

    def _assignment(self, node: Assign) -> str:
        text = self._part(node.left, "") + self._part(node.value, f" {node.sign} ")
        return text + _ending(node, "", node.comment)

    def _if(self, node: If, start: str, indent: str) -> Iterator[tuple[str, int]]:
        match node:
            case If((Branch(test, (Assign() as only,), None) as branch,), line, None) if (
                test and node.layout.after is None
            ):
                head = self._part(test, "IF (") + _gap(branch.layout.after, ") ")
                yield start + head + self._assignment(only), line
                return
        for index, branch in enumerate(node.branches):
            head = _line_start(branch, f"\n{indent}") if index else start
            if branch.condition:
                head += self._part(branch.condition, "ELSE IF (" if index else "IF (")
            ending = _ending(branch, ") THEN" if branch.condition else "ELSE", branch.comment)
            yield head + ending, node.line
            yield from self.lines(branch.body, indent + INDENT)
        yield _ending(node, f"\n{indent}END IF", node.comment), node.line

    def expression(self, node: Expression) -> Printed:
        inside, layout = self.inside(node), node.layout
        return Printed(layout.opening + inside.text + layout.closing) if layout.opening else inside

    def inside(self, node: Expression) -> Printed:
        """Without the brackets that were written around it."""
        match node:
            case Number(value, written):
                text = _token(node, written or number_text(value).upper())
                return Printed(text, Level.SIGN if value < 0 else Level.ATOM)
            case Name(key, written):
                return Printed(_spelling(written, key) or self.spell(key))
            case String(text) | Verbatim(text) | Broken(text):
                return Printed(_token(node, text))
            case Entry(name, value):
                return Printed(self._part(name, "") + self._part(value, " = "))
            case Bracket(items):
                return Printed(self._list(items, "(") + _gap(node.layout.after, ")"))
            case Call(sign, (operand,)) if sign in PREFIXES:
                return self._prefixed(sign, operand)
            case Call(function, operands, written):
                listed = (self._part(x, ", " if k else "(") for k, x in enumerate(operands))
                head = _spelling(written, function) or function
                return Printed(head + "".join(listed) + _gap(node.layout.after, ")"))
        assert isinstance(node, Chain)
        return self._chain(node)

    def _prefixed(self, sign: str, operand: Expression) -> Printed:
        inner, before = self.expression(operand), operand.layout.before
        if sign == "NOT":
            needed = Level.NOT if _is_as_written(operand) else Level.ATOM
            return Printed(_gap(before, "NOT ") + inner.within(needed), Level.NOT)
        # A sign can go before a whole product, since (-a)*b is -(a*b).
        level = Level.PRODUCT if inner.level == Level.PRODUCT else Level.SIGN
        return Printed(_gap(before, sign) + _after_sign(operand, inner, Level.PRODUCT), level)

    def _chain(self, node: Chain) -> Printed:
        first, *rest = node.operands
        level = LEVELS[node.operators[0]]
        is_arithmetic = level in (Level.SUM, Level.PRODUCT)
        pieces = [self._part(first, "", level if is_arithmetic else level + 1)]
        for operator, operand in zip(node.operators, rest, strict=True):
            standard = operator if level >= Level.PRODUCT else f" {operator} "
            standard = standard.lstrip() if operator == "," else standard
            needed = Level.SIGN if level == Level.POWER and _is_as_written(operand) else level + 1
            inner = self.expression(operand)
            text = (
                _after_sign(operand, inner, needed) if level >= Level.SUM else inner.within(needed)
            )
            pieces += [_gap(operand.layout.before, standard), text]
        return Printed("".join(pieces), level)

    def _part(self, node: Expression, standard: str, level: int = Level.OR) -> str:
        return _gap(node.layout.before, standard) + self.expression(node).within(level)

    def _list(self, items: Sequence[Expression], opening: str) -> str:
        """The items of a declaration, between which commas are optional."""
        pieces = []
        for index, item in enumerate(items):
            is_alike = index and type(item) is type(items[index - 1]) and not item.word
            standard = opening if not index else ", " if is_alike or opening else " "
            pieces += [_gap(item.layout.before, standard, ","), self.expression(item).text]
        return "".join(pieces)


def _is_as_written(node: Node) -> bool:
    """Whether the user wrote the node here, and so chose which optional brackets it has."""
    return node.layout.before is not None and not node.layout.is_moved


def _after_sign(node: Node, printed: Printed, level: int) -> str:
    """`a*-b` is allowed, but `a*(-b)` reads better."""
    if printed.text[0] == "-" and not _is_as_written(node):
        return f"({printed.text})"
    return printed.within(level)


def _spelling(written: str, key: str) -> str:
    return written if written.upper() == key else ""


def _token(node: Node, text: str) -> str:
    """A word processor's minus signs and quotes stay as they were written."""
    written = node.layout.after
    return written if written and blanked(written).replace("\n", " ") == text else text


def _line_start(node: Node, standard: str, may_join: bool = False) -> str:
    written = node.layout.before
    return written if written is not None and (may_join or "\n" in written) else standard


def _ending(node: Node, standard: str, comment: str | None) -> str:
    gap = _gap(node.layout.after, standard, "," if isinstance(node, Row) else "")
    if comment is None:
        return gap
    return f"{gap}{'  ' if node.layout.after is None else ''};{comment}"


def _gap(written: str | None, standard: str, optional: str = "") -> str:
    """The gap as it was written, if it has the signs of the standard one. Comments always stay."""
    if written is None or written == standard:
        return standard
    old, new = _signs(written, optional), _signs(standard, optional)
    if old == new:
        return written
    if {old, new} == {"+", "-"} and _signs(swapped := written.replace(old, new, 1), "") == new:
        return swapped
    kept = "".join(f" &  {comment}\n{2 * INDENT}" for comment in _COMMENT.findall(written))
    return kept + standard.lstrip() if kept else standard


@lru_cache(maxsize=1024)
def _signs(gap: str, optional: str) -> str:
    return standard_operator("".join(blanked(gap).replace(optional, "").split()))
