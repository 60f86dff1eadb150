"""Edits of whole lines: of code, of `$DOSE` and of `$COMPARTMENTS`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pkdsl.language.syntax.printer import comments_in, show
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    Assign,
    Block,
    Call,
    Comment,
    Expression,
    File,
    Node,
    Row,
    Statement,
    in_place_of,
    nodes,
    parts,
    replaced,
    spelled,
    with_gap,
)


def with_lines_after(file: File, line: Statement, new: Sequence[Statement]) -> File:
    """Below the line and its comment, and indented as it is."""
    return replaced(file, line, line, *(with_gap(x, _margin(line)) for x in new))


def without_statement(file: File, line: Assign | Row) -> File:
    """Its comments stay."""
    texts = [text for part in parts(line) for text in _comments(part)]
    texts += [*comments_in(line.layout.after), *[line.comment or ""] * (line.comment is not None)]
    return replaced(file, line, *(with_gap(Comment(text), line.layout.before) for text in texts))


def with_expression(file: File, old: Expression, new: Expression) -> File:
    """With `new` in place of a part of the code. Comments inside that move above its line."""
    kept = comments_in(show(new))
    texts = [text for text in comments_in(show(old)) if text not in kept]
    line = next(s for block in file.blocks for s in block.body if any(n is old for n in nodes(s)))
    above = (with_gap(Comment(text), _margin(line)) for text in texts)
    return replaced(file, line, *above, replaced(line, old, in_place_of(old, new)))


def assignments_to(file: File, *targets: str) -> list[Assign]:
    """Those whose target is one of these keys, such as `CL` or `LOG(Y)`."""
    return [node for node in nodes(file) if isinstance(node, Assign) and node.target in targets]


def rate_equations(file: File, compartment: str) -> list[Assign]:
    return assignments_to(file, f"DADT({compartment.upper()})")


def reads_dose(file: File, compartment: str) -> bool:
    code = (node for block in file.named(*CODE_BLOCKS) for node in nodes(block))
    return Call("DOSE", (spelled(compartment),)) in code


def with_compartments(file: File, beside: str, rates: Mapping[str, Expression]) -> File:
    """New compartments, after the others so that `CMT` holds, and their `DADT`s beside another."""
    equations = [Assign(Call("DADT", (spelled(name),)), rate) for name, rate in rates.items()]
    first = rate_equations(file, beside)[0]
    line = next(s for b in file.named("DES") for s in b.body if any(n is first for n in nodes(s)))
    file = with_lines_after(file, line, equations)
    row = rows(file, "COMPARTMENTS")[-1]
    names = (with_gap(spelled(name), ", ") for name in rates)
    return replaced(file, row, replace(row, items=(*row.items, *names)))


def with_route(
    file: File, compartment: str, terms: Sequence[Expression], more: Sequence[Row] = ()
) -> File:
    """With `terms` in place of the NOBOLUS of a compartment's doses, and more lines of `$DOSE`."""
    start = (spelled(compartment), spelled("NOBOLUS"))
    row = next(row for row in rows(file, "DOSE") if row.items[:2] == start)
    file = with_lines_after(file, row, more)
    return with_items(file, row, row.items[1], *terms)


def with_items(file: File, row: Row, old: Expression, *new: Expression) -> File:
    """With any number of items in place of one. A row that is left empty goes."""
    if not new and len(row.items) == 1:
        return without_statement(file, row)
    above = (with_gap(Comment(text), _margin(row)) for text in _comments(old))
    gap = None if comments_in(old.layout.before) else old.layout.before
    items = [with_gap(item, None if k else gap) for k, item in enumerate(new)]
    first, *rest = replaced(row, old, *items).items
    if old is row.items[0] and not comments_in(first.layout.before):
        first = with_gap(first, None)
    return replaced(file, row, *above, replace(row, items=(first, *rest)))


def rows(file: File, block: str) -> list[Row]:
    return [row for found in file.named(block) for row in found.body if isinstance(row, Row)]


def _comments(part: Node) -> list[str]:
    assert isinstance(part, Expression)
    return [*comments_in(part.layout.before), *comments_in(show(part))]


def _margin(line: Node) -> str | None:
    """None, for the standard one, where the line follows its block's name."""
    _, newline, indent = (line.layout.before or "").rpartition("\n")
    return newline + indent if newline else None


def without_block(file: File, block: Block, kept: Sequence[Statement]) -> File:
    """The `kept` lines go to the block above it."""
    index = next(k for k, other in enumerate(file.blocks) if other is block)
    file = replaced(file, block)
    if not index:
        return replace(file, preamble=(*file.preamble, *kept))
    above = file.blocks[index - 1]
    return replaced(file, above, replace(above, body=(*above.body, *kept)))
