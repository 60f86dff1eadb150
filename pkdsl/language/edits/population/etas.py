"""Etas in the code, and their blocks in `$OMEGA`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pkdsl.language.edits.population.individuals import Scale, at_zero, individual, with_term
from pkdsl.language.edits.statements import (
    rows,
    with_expression,
    with_items,
    with_lines_after,
    without_block,
    without_statement,
)
from pkdsl.language.lowering.items import declarations, rows_of
from pkdsl.language.syntax import tree
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    ZERO,
    Assign,
    Branch,
    Comment,
    Entry,
    File,
    Row,
    names,
    nodes,
    replaced,
    with_gap,
)
from pkdsl.model.ir import Block
from pkdsl.model.text.precedence import number_text


def with_eta_in_code(file: File, parameter: str, eta: str, scale: Scale | None = None) -> File:
    found = individual(file, parameter)
    return with_term(found._replace(scale=scale or found.scale), eta, is_eta=True)


def without_names(file: File, keys: set[str]) -> File:
    """The code as it is with these etas at 0. They leave `$TABLE` too."""
    for node in [node for block in file.named(*CODE_BLOCKS, "DOSE") for node in nodes(block)]:
        value = node.condition if isinstance(node, Branch) else None
        value = node.value if isinstance(node, Assign | Entry) else value
        if value and not names(value).isdisjoint(keys) and any(n is value for n in nodes(file)):
            file = with_expression(file, value, at_zero(value, keys) or ZERO)
    return without_table_items(file, keys)


def without_table_items(file: File, keys: Collection[str]) -> File:
    for row in rows(file, "TABLE"):
        for item in (item for item in row.items if item.word in keys):
            return _without_empty(without_table_items(with_items(file, row, item), keys), "TABLE")
    return file


def without_entries(
    file: File, block: str, keys: Collection[str], moved: Collection[str] = ()
) -> File:
    """Without these declarations. Their comments stay, but for the labels of those `moved`."""
    for row in rows(file, block):
        owners, owner = [], ""
        for item in row.items:
            owner = item.name.key if isinstance(item, Entry) else owner
            owners.append(owner)
        kept = [item for item, owner in zip(row.items, owners, strict=True) if owner not in keys]
        if len(kept) == len(row.items):
            continue
        bare = replace(row, comment=None) if owners[-1] in moved else row
        file = replaced(file, row, bare)
        if kept:
            file = replaced(file, bare, replace(bare, items=(with_gap(kept[0], None), *kept[1:])))
        else:
            file = without_statement(file, bare)
    return _without_empty(file, block)


def _without_empty(file: File, name: str) -> File:
    """Blocks that declare nothing go, and leave their comments to the block above."""
    for block in file.named(name):
        lines = [line for line in block.body if isinstance(line, Row)]
        if (lines and name == "TABLE") or (name != "TABLE" and declarations(block)[1]):
            continue
        texts = [x.comment if isinstance(x, Row) else x.text for x in block.body]  # type: ignore[union-attr]
        comments = tuple(with_gap(Comment(text), "\n") for text in texts if text is not None)
        return _without_empty(without_block(file, block, comments), name)
    return file


def with_omegas(file: File, old: Sequence[Block], new: Sequence[Block]) -> File:
    """`old` is what the file declares. Only the blocks that differ are written again."""
    fresh = [block for block in new if block not in old]
    gone = {name.upper() for block in old if block not in new for name in block.names}
    moved = {name.upper() for block in fresh for name in block.names}
    file = without_entries(file, "OMEGA", gone, moved)
    groups: dict[object, list[Block]] = {}
    for block in sorted(fresh, key=lambda block: (block.per or "", len(block.names) == 1)):
        groups.setdefault(block if block.names[1:] else (block.per, block.fixed), []).append(block)
    for section in map(_section, groups.values()):
        words = [item.word for item in declarations(section)[0]]
        alike = [b for b in file.named("OMEGA") if [x.word for x in declarations(b)[0]] == words]
        if alike and "BLOCK" not in words:
            added = [row for row in rows_of([section]) if isinstance(row.items[0], Entry)]
            file = with_lines_after(file, rows_of(alike)[-1], added)
        else:
            file = with_section(file, section, "SIGMA")
    return file


def with_section(file: File, section: tree.Block, *before: str) -> File:
    """Before the first of the blocks so named, or else before the code."""
    following = [*file.named(*before, *CODE_BLOCKS), file.blocks[-1]][0]
    return replaced(file, following, section, following)


def _section(blocks: Sequence[Block]) -> tree.Block:
    first = blocks[0]
    words = ["$OMEGA", *["BLOCK"] * (len(first.names) > 1), *["FIX"] * first.fixed]
    lines = [" ".join([*words, *[f"PER {first.per}"] * bool(first.per)])]
    for block in blocks:
        for i, (name, row) in enumerate(zip(block.names, block.rows, strict=True)):
            cells = (number_text(x) + " FIX" * ((i, j) in block.zeros) for j, x in enumerate(row))
            label = f"  ; {block.labels[i]}" if block.labels and block.labels[i] else ""
            lines.append(f"  {name} = {', '.join(cells)}{label}")
    return with_gap(parse_file("\n".join([*lines, ""])).blocks[0], None)


def regrouped(blocks: Sequence[Block], chosen: Sequence[str]) -> Block:
    """A block of these etas, with the variances and the covariances that they have."""
    places = {name: (block, k) for block in blocks for k, name in enumerate(block.names)}

    def entry(row: str, column: str) -> float:
        (block, i), (other, j) = places[row], places[column]
        return block.rows[max(i, j)][min(i, j)] if block is other else 0.0

    own = [places[name] for name in chosen]
    values = tuple(tuple(entry(a, b) for b in chosen[: i + 1]) for i, a in enumerate(chosen))
    labels = tuple(block.labels[k] if block.labels else "" for block, k in own)
    first, zeros = own[0][0], frozenset[tuple[int, int]]()
    if all(block is first for block, _ in own):
        order = [k for _, k in own]
        pairs = ((i, j) for i in range(len(own)) for j in range(i))
        zeros = frozenset(
            p for p in pairs if tuple(sorted(order[k] for k in p))[::-1] in first.zeros
        )
    return Block(tuple(chosen), values, first.fixed, zeros, first.per, labels)
