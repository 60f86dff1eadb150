"""From Lark's tree of an expression or a declaration to our nodes, for both front ends."""

from dataclasses import dataclass
from typing import Any

from lark import Token, Tree

from pkdsl.language.diagnostics import Span
from pkdsl.language.limits import Limit
from pkdsl.language.syntax.lines import Line
from pkdsl.language.syntax.tree import (
    Bracket,
    Call,
    Chain,
    Entry,
    Expression,
    Layout,
    Name,
    Number,
    String,
    standard_operator,
)

Parsed = Tree[Token] | Token
_JOINED_BY = {"expression": "OR", "conjunction": "AND", "power": "**", "outputs": ","}


def rule_of(parsed: Parsed) -> str:
    """The name of the rule or the token, without the prefix that Lark gives to imported ones."""
    return str(parsed.type if isinstance(parsed, Token) else parsed.data).rpartition("__")[2]


@dataclass
class ExpressionBuilder:
    """Builds the nodes of one line from left to right, and gives each the gap before it."""

    text: str
    line: Line
    nesting: Limit
    position: int
    """How much of the text the nodes so far account for."""

    def place(self, parsed: Parsed) -> Span:
        meta = parsed if isinstance(parsed, Token) else parsed.meta
        return Span(self.line.start + (meta.start_pos or 0), self.line.start + (meta.end_pos or 0))

    def gap(self, end: int) -> str:
        start, self.position = self.position, end
        return self.text[start:end]

    def parts(self, children: list[Any], depth: int) -> tuple[Expression, ...]:
        return tuple([self.node(child, depth, k == 0) for k, child in enumerate(children)])

    def node(self, parsed: Parsed, depth: int = 1, is_first: bool = True) -> Expression:
        outer = place = self.place(parsed)
        gap = self.gap(outer.start)
        before = None if is_first and not gap else gap
        while isinstance(parsed, Tree) and rule_of(parsed) == "bracketed":
            parsed = parsed.children[0]
            place = self.place(parsed)
        opening = self.gap(place.start)
        kind, fields = self._content(parsed, place, depth)
        after = self.gap(place.end)
        layout = Layout(before, opening, self.gap(outer.end), after)
        return kind(*fields, start=place.start, end=place.end, layout=layout)

    def _content(self, parsed: Parsed, place: Span, depth: int) -> tuple[Any, tuple[Any, ...]]:
        """The class of the node, and its fields."""
        rule = rule_of(parsed)
        if isinstance(parsed, Token):
            text = str(parsed)
            if rule == "NUMBER":
                return Number, (_value(text), text)
            return (Name, (text.upper(), text)) if rule == "NAME" else (String, (text,))
        self.nesting.check(depth, place)
        children, depth = parsed.children, depth + 1
        first = str(children[0]) if isinstance(children[0], Token) else ""
        if rule == "number" and rule_of(children[-1]) == "NUMBER":
            text = self.line.code[parsed.meta.start_pos : parsed.meta.end_pos]
            return Number, (_value(text), text)
        if rule in ("number", "signed", "negation"):
            return Call, (standard_operator(first), self.parts(children[1:], depth))
        if rule == "call":
            self.position += len(first)
            return Call, (first.upper(), self.parts(children[1:], depth), first)
        if rule in ("entry", "term", "argument"):
            return Entry, self.parts(children, depth)
        if rule == "bracket":
            return Bracket, (self.parts(children, depth),)
        if rule in _JOINED_BY:
            return Chain, ((_JOINED_BY[rule],) * (len(children) - 1), self.parts(children, depth))
        operators = tuple(standard_operator(str(sign)) for sign in children[1::2])
        return Chain, (operators, self.parts(children[::2], depth))


def _value(text: str) -> float:
    """Fortran may write the exponent with D."""
    return float("".join(text.upper().split()).replace("D", "E"))
