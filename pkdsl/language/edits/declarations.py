"""Edits of parameters and options."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pkdsl.language.edits.statements import rows, with_items, with_lines_after, without_block
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    Block,
    Bracket,
    Entry,
    Expression,
    File,
    Number,
    Row,
    replaced,
    spelled,
)
from pkdsl.model.ir import Theta
from pkdsl.model.text.precedence import number_text


def declaration(name: str, value: Expression, label: str = "", *, fixed: bool = False) -> Row:
    entry = Entry(spelled(name), value)
    return Row((entry, spelled("FIX")) if fixed else (entry,), f" {label}" if label else None)


def theta_declaration(theta: Theta) -> Row:
    """With no more bounds than it has."""
    values = [theta.lower, theta.value, theta.upper][: 3 if math.isfinite(theta.upper) else 2]
    numbers = tuple(Number(value, number_text(value)) for value in values)
    is_bounded = math.isfinite(theta.lower) or math.isfinite(theta.upper)
    value = Bracket(numbers) if is_bounded else numbers[1]
    return declaration(theta.name, value, theta.label, fixed=theta.fixed)


def with_declarations(file: File, block: str, new: Sequence[Row]) -> File:
    """Thetas and options go after the others. Other rows get a new block, before the code."""
    if not new:
        return file
    if block in ("THETA", "ESTIMATION") and (present := rows(file, block)):
        return with_lines_after(file, present[-1], new)
    if block == "ESTIMATION" and (empty := file.named(block)):  # There may be only one.
        body = empty[0].body
        beside = int(bool(body) and "\n" not in (body[0].layout.before or "\n"))
        return replaced(
            file, empty[0], replace(empty[0], body=(*body[:beside], *new, *body[beside:]))
        )
    code = next(iter(file.named(*CODE_BLOCKS)), file.blocks[-1])
    return replaced(file, code, Block(block, tuple(new)), code)


def with_option(file: File, option: str, value: str) -> File:
    """With an option of `$ESTIMATION` set to a word, whether it or the block is there or not."""
    entry = Entry(spelled(option), spelled(value))
    changed = without_option(file, option, entry)
    return with_declarations(file, "ESTIMATION", [Row((entry,))]) if changed is file else changed


def without_option(file: File, option: str, *instead: Entry) -> File:
    for row in rows(file, "ESTIMATION"):
        for item in row.items:
            if option == "METHOD" and not isinstance(item, Entry):  # a further step
                return without_option(with_items(file, row, item), option, *instead)
    for row in rows(file, "ESTIMATION"):
        for item in row.items:
            if isinstance(item, Entry) and item.name.key == option:
                return with_items(file, row, item, *instead)
    return file


def without_weights(file: File) -> File:
    """Without `$WEIGHTS`, up to its last row."""
    for block in file.named("WEIGHTS"):
        last = max((k for k, line in enumerate(block.body) if isinstance(line, Row)), default=-1)
        file = without_block(file, block, block.body[last + 1 :])
    return file
