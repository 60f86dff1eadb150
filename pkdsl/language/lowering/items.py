"""Reading the rows of declarations, and the numbers in them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from pkdsl.language.diagnostics import Fault
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import Block, Broken, Entry, Expression, Name, Number, Row


class Declaration(NamedTuple):
    """`name = value`, and the loose values that follow it."""

    name: Name
    values: list[Expression]


def rows_of(blocks: Iterable[Block]) -> list[Row]:
    """The lines that were understood."""
    rows = (row for block in blocks for row in block.body if isinstance(row, Row))
    return [row for row in rows if not _is_broken(row)]


def items_of(*blocks: Block) -> list[Expression]:
    """The entries and loose values, however they lie on the lines."""
    return [item for row in rows_of(blocks) for item in row.items]


def has_broken_row(block: Block) -> bool:
    return any(isinstance(row, Row) and _is_broken(row) for row in block.body)


def _is_broken(row: Row) -> bool:
    return any(isinstance(item, Broken) for item in row.items)


def declarations(block: Block) -> tuple[list[Expression], list[Declaration]]:
    """The values before the first entry, and the entries."""
    leading: list[Expression] = []
    entries: list[Declaration] = []
    for item in items_of(block):
        if isinstance(item, Entry):
            entries.append(Declaration(item.name, [item.value]))
        else:
            (entries[-1].values if entries else leading).append(item)
    return leading, entries


def read_number(node: Expression, *, infinite: bool = False) -> float:
    if isinstance(node, Number):
        if math.isinf(node.value):
            raise Fault(node, f"{node.text} is too large a number", "the largest is about 1e308")
        return node.value
    text = one_line(node).upper().replace(" ", "")
    if infinite and text.lstrip("+-") == "INF":
        return float(text)
    raise Fault(node, f"a finite number is needed here, not {one_line(node)}")
