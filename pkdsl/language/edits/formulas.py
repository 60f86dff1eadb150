"""Formulas that are kept as text: each is parsed, changed as a tree, and printed."""

from collections.abc import Mapping

from pkdsl.errors import ModelError
from pkdsl.language.syntax.parser import parse_expression, parse_items
from pkdsl.language.syntax.printer import Printer, show
from pkdsl.language.syntax.tree import Name, Node, nodes, substitute
from pkdsl.model.text.precedence import Level


def free_names(formula: str) -> list[str]:
    """Each once and as first written. A formula that cannot be parsed has none."""
    try:
        return _names(parse_expression(formula))
    except ModelError:
        return []


def declared_names(thetas: str) -> list[str]:
    """As `free_names`, for a line of `$THETA`."""
    try:
        return _names(*parse_items(thetas, "THETA"))
    except ModelError:
        return []


def _names(*roots: Node) -> list[str]:
    found: dict[str, str] = {}
    for node in (node for root in roots for node in nodes(root)):
        if isinstance(node, Name):
            found.setdefault(node.key, node.text)
    return list(found.values())


def renamed(formula: str, texts: Mapping[str, str]) -> str:
    """With formulas in place of names, whatever their case."""
    values = {name.upper(): parse_expression(text) for name, text in texts.items()}
    return show(substitute(parse_expression(formula), values))


def as_factor(formula: str) -> str:
    printed = Printer().expression(parse_expression(formula))
    return f"({formula})" if formula.startswith("-") else printed.within(Level.PRODUCT)
