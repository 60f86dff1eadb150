"""Parses logical lines into trees that know their place in the text."""

import math
import re
from dataclasses import dataclass, field

from lark import Token, Tree, UnexpectedCharacters, UnexpectedToken

from pkdsl.language import hints, limits
from pkdsl.language.diagnostics import Fault, Report, Span
from pkdsl.language.syntax.lines import Line, Section
from pkdsl.language.syntax.tables import parser

_FORMS = {
    "INPUT": 'an entry is a column (WT), or a rename (DV = conc, ID = "Subject no")',
    "IGNORE": "each line is a condition on data columns, such as TIME > 24 AND DVID == 2",
    "COMPARTMENTS": "list the names: $COMPARTMENTS depot, central",
    "DOSE": "a line is a compartment and its terms: depot F = BIO, LAG = TLAG",
    "THETA": "write NAME = initial, (lower, initial) or (lower, initial, upper), in plain numbers",
    "OMEGA": "write NAME = variance, in plain numbers",
    "SIGMA": "write NAME = variance, in plain numbers",
    "TABLE": "list the names of variables: $TABLE CL, V",
    "ESTIMATION": "an option is written NAME = value, such as METHOD = FOCEI",
    "WEIGHTS": "delete $WEIGHTS, and fit the model again",
}
_STARTS = {
    **dict.fromkeys(("PK", "DES", "ERROR"), "statement"),
    "IGNORE": "expression",
    "DOSE": "route",
}


@dataclass(frozen=True, slots=True)
class Node(Span):
    """A rule of the grammar (lower-case `kind`) or a token (upper case)."""

    kind: str
    line: Line = field(repr=False)
    children: tuple["Node", ...] = ()

    @property
    def text(self) -> str:
        return self.line.code[self.start - self.line.start : self.end - self.line.start]

    @property
    def word(self) -> str:
        """A name in upper case, and nothing for any other node."""
        return self.text.upper() if self.kind == "NAME" else ""


@dataclass(frozen=True, slots=True)
class Entry:
    """`name = value`, and the loose values that follow it."""

    name: Node
    values: list[Node]


def parse_lines(section: Section, report: Report) -> list[Node]:
    """A tree for each line. One that is not understood is reported, and has the kind `broken`."""
    trees = []
    for line in section.lines:
        tree = Node(line.start, line.end, "broken", line)
        with report.catching():
            tree = _parse(line, section.name)
        if tree.kind == "broken":
            report.excuse(line.code)
        trees.append(tree)
    return trees


def parse_items(section: Section, report: Report) -> list[Node]:
    """The entries and loose values of a block of declarations, however they lie on its lines."""
    return [item for tree in parse_lines(section, report) for item in tree.children]


def group(items: list[Node]) -> tuple[list[Node], list[Entry]]:
    """The values before the first entry, and the entries."""
    leading: list[Node] = []
    entries: list[Entry] = []
    for item in items:
        if item.kind == "entry":
            entries.append(Entry(item.children[0], [item.children[1]]))
        else:
            (entries[-1].values if entries else leading).append(item)
    return leading, entries


def misplaced(node: Node, block: str) -> Fault:
    return Fault(node, f"{' '.join(node.text.split()[:8])} is not expected here", _FORMS[block])


def read_number(node: Node, *, infinite: bool = False) -> float:
    """A number as it is written, in code or in a declaration."""
    text = "".join(node.text.upper().split())
    if infinite and text.lstrip("+-") == "INF":
        return float(text)
    if node.kind != "NUMBER" and not (node.kind == "number" and node.children[-1].kind == "NUMBER"):
        raise Fault(node, f"a finite number is needed here, not {node.text}")
    value = float(text.replace("D", "E"))
    if math.isinf(value):
        raise Fault(node, f"{node.text} is too large a number", "the largest is about 1e308")
    return value


def _parse(line: Line, block: str) -> Node:
    _check_brackets(line)
    try:
        tree = parser().parse(line.code, start=_STARTS.get(block, "entries"))
    except UnexpectedCharacters as error:
        raise _syntax_fault(line, block, error.pos_in_stream or 0, error.char) from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            raise _syntax_fault(line, block, len(line.code), "") from None
        raise _syntax_fault(line, block, error.token.start_pos or 0, error.token) from None
    return _node(tree, line, limits.IGNORE_NESTING if block == "IGNORE" else limits.NESTING)


def _check_brackets(line: Line) -> None:
    opened: list[Span] = []
    for match in re.finditer(r""""[^"]*"|'[^']*'|[()]""", line.code):
        place = Span(line.start + match.start(), line.start + match.end())
        if match[0] == "(":
            opened.append(place)
            limits.NESTING.check(len(opened), place)
        elif match[0] == ")":
            if not opened:
                raise Fault(place, "this bracket closes nothing", "remove it, or add a ( before it")
            opened.pop()
    if opened:
        raise Fault(opened[-1], "this bracket is never closed", "add a ) where it should end")


def _syntax_fault(line: Line, block: str, offset: int, found: str) -> Fault:
    place = Span(line.start + offset, line.start + offset + len(found))
    remedy = hints.syntax_remedy(line.code, line.code[offset:], is_code=block not in _FORMS)
    if not found:
        return Fault(place, "the statement ends too early", remedy or _FORMS.get(block, ""))
    if not remedy and block not in _FORMS and re.match(r"[\w(]", found):
        remedy = "an operator may be missing before it: a product is written with *"
    shown = found if found.isprintable() else f"the character U+{ord(found[0]):04X}"
    return Fault(place, f"{shown} is not expected here", remedy or _FORMS.get(block, ""))


def _node(tree: Tree[Token] | Token, line: Line, limit: limits.Limit, depth: int = 1) -> Node:
    if isinstance(tree, Token):
        start = line.start + (tree.start_pos or 0)
        return Node(start, start + len(tree), tree.type, line)
    start, end = line.start + tree.meta.start_pos, line.start + tree.meta.end_pos
    limit.check(depth, Span(start, end))
    children = tuple([_node(child, line, limit, depth + 1) for child in tree.children])
    return Node(start, end, str(tree.data), line, children)
