"""SAME blocks, which `.pkm` does not have.

Where no record uses more than one copy of a block, the copies are one block drawn `PER` occasion,
and a record's occasion is the copy that it uses. Otherwise each copy is a block of unit variances,
scaled by thetas that all the copies share. Both have the likelihood of the SAME blocks.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import Call, Comment, Expression, Name, assign
from pkdsl.nonmem.stream.parameters import Block, Parameter, Theta
from pkdsl.nonmem.translation.draft import Draft, kind_of
from pkdsl.nonmem.translation.trace import (
    Machine,
    Term,
    Value,
    random_part,
    settled_keys,
    slice_for,
)


def write_out_same(draft: Draft) -> None:
    for blocks in (draft.parameters.omegas, draft.parameters.sigmas):
        blocks[:] = [new for block in list(blocks) for new in _without_copies(draft, block)]


def _without_copies(draft: Draft, block: Block) -> list[Block]:
    if not block.copies:
        return [block]
    sets = (block.members, *block.copies)
    copy_of = {member.key: copy for copy, members in enumerate(sets) for member in members}
    edges = dataflow.dependencies(draft.statements)
    reached = dataflow.downstream(copy_of, edges) & edges.keys()
    states, state_of_row = _states(draft, reached)

    def copies_used(keys: set[str]) -> list[set[int]]:
        parts = (random_part(*(state.get(key, 0.0) for key in keys)) for state in states)
        return [{copy_of[key] for key in part if key in copy_of} for part in parts]

    used = copies_used(reached & set(draft.outputs))
    occasion = np.array([min(copies, default=-1) for copies in used])[state_of_row]
    if any(len(copies) > 1 for copies in used) or _shares_a_copy(draft, block, occasion):
        return _scaled(draft, block)
    strays = {
        key: "an eta of another occasion than the record's"
        for key in sorted(reached - draft.live())
        if any(own - allowed for own, allowed in zip(copies_used({key}), used, strict=True))
    }
    draft.give_up(strays)
    first = {m.key: head.key for copy in sets for m, head in zip(copy, sets[0], strict=True)}
    draft.code = dataflow.renamed(draft.code, first)
    per = _occasion_column(draft, occasion, reached) if kind_of(sets[0][0].key) == "ETA" else None
    for key in sorted(reached & settled_keys(draft)):
        _shorten(draft, key, [state.get(key, 0.0) for state in states], first)
    return [replace(block, copies=[], per=per)]


def _shares_a_copy(draft: Draft, block: Block, occasion: NDArray[np.int64]) -> bool:
    """Whether two observations of one sample use the same copy of a block of residual errors."""
    if not block.per:
        return False
    data = draft.data
    keys = np.column_stack([np.cumsum(data.first), data.columns[block.per], occasion])
    keys = keys[(occasion >= 0) & (data.column("MDV") == 0)]
    return len(np.unique(keys, axis=0)) < len(keys)


def _states(draft: Draft, keys: set[str]) -> tuple[list[dict[str, Value]], list[int]]:
    """The variables after each distinct record, and which of these each row is."""
    code, records = slice_for(draft, keys)
    body = dataflow.everything(code)
    # Columns that no condition reads cannot choose an eta, unless they are indicators themselves.
    tested = dataflow.upstream(
        tree.names(*(guard for _, guards in dataflow.assignments(body) for guard in guards)),
        dataflow.dependencies(body),
    )
    measured = {k for k, column in draft.data.columns.items() if len(np.unique(column)) > 100}
    states: list[dict[str, Value]] = []
    seen: dict[tuple[float, ...], int] = {}
    state_of_row = []
    for record in records:
        known = {
            key: value for key, value in record.items() if key in tested or key not in measured
        }
        index = seen.setdefault(tuple(known.values()), len(states))
        if index == len(states):
            machine = Machine(known)
            machine.run(body)
            states.append(machine.values)
        state_of_row.append(index)
    return states, state_of_row


def _occasion_column(draft: Draft, occasion: NDArray[np.int64], reached: set[str]) -> str:
    """A column that tells the occasions apart as `occasion` does (-1: the row uses none)."""
    uses = occasion >= 0
    read = dataflow.upstream(reached, dataflow.dependencies(draft.statements))
    for key, column in draft.data.columns.items():
        if key in read or draft.derived.get(key) == _OCCASION:
            pairs = np.unique(np.column_stack([occasion, column])[uses], axis=0)
            if len(pairs) == len(set(pairs[:, 0])) == len(set(pairs[:, 1])) > 1:
                return key
    return draft.derive("OCCASION", occasion + 1, _OCCASION).key


_OCCASION = "which of the SAME blocks the record uses"


def _shorten(draft: Draft, key: str, values: list[Value], first: dict[str, str]) -> None:
    """Where indicator code always ends in the occasion's eta, write just that."""
    formulas = {value.formula if isinstance(value, Term) else None for value in values}
    etas = {first.get(formula.key) if isinstance(formula, Name) else None for formula in formulas}
    if len(etas) > 1 or (eta := etas.pop()) is None:
        return
    before = dataflow.reads(draft.statements)
    for block, body in draft.code.items():
        if key in (lines := dataflow.targets(body)):
            index = next(
                k for k, statement in enumerate(body) if key in dataflow.targets([statement])
            )
            rest = dataflow.without(draft.code | {block: body[index:]}, {key})
            draft.code = rest | {
                block: (*body[:index], assign(key, Name(eta), lines[key]), *rest[block])
            }
            break
    indicators = before - dataflow.reads(draft.statements) - set(draft.outputs)
    draft.code = dataflow.without(draft.code, indicators - {key})


def _scaled(draft: Draft, block: Block) -> list[Block]:
    sets, size = (block.members, *block.copies), len(block.members)
    if block.fixed:
        return [replace(block, members=members, copies=[]) for members in sets]
    if any(prior.members[0] in block.members for prior in draft.priors):
        draft.stream.refuse(block.line, "a prior on SAME blocks that one record uses together")
    if size > 1 and any(0.0 in row for row in block.rows):
        raise draft.stream.refusal(
            block.line, "SAME blocks with zeros that one record uses together"
        )
    factor = [list(row) for row in _factor(draft, block)]
    values: dict[str, Expression] = {}
    for members in sets:
        for member, row in zip(members, factor, strict=True):
            terms = (tree.join("*", x, Name(m.key)) for x, m in zip(row, members, strict=False))
            values[member.key] = tree.join("+", *terms)
            squares = (tree.join("*", x, x) for x in row)
            values[f"VARIANCE({member.key})"] = tree.join("+", *squares)
    draft.code = dataflow.substituted(draft.code, values)
    message = "a record uses several of these SAME blocks at once, so their shared variance is"
    draft.stream.note(block.line, f"{message} estimated by thetas, and their variables are scaled")
    draft.prepend("PK", Comment(" The thetas named SAME_... scale variables of unit variance."))
    units: list[Parameter] = [member for members in sets for member in members]
    return [Block([member], [[1.0]], True, block.line, per=block.per) for member in units]


def _factor(draft: Draft, block: Block) -> Iterator[Iterator[Expression]]:
    """The block's Cholesky factor in new thetas. Those on its diagonal are variances."""
    size, thetas = len(block.rows), draft.parameters.thetas
    lower = np.linalg.cholesky([row + [0.0] * (size - len(row)) for row in block.rows])
    numbers = [member.key.partition("(")[2][:-1] for member in block.members]
    stem = "SAME_OMEGA" if kind_of(block.members[0].key) == "ETA" else "SAME_SIGMA"

    def entry(i: int, j: int) -> Expression:
        theta = Theta(f"THETA({len(thetas) + 1})", f"{stem}_{numbers[i]}_{numbers[j]}")
        if i != j:
            thetas.append(replace(theta, value=float(lower[i, j])))
            return Name(theta.key)
        variance = block.rows[i][i] - float(lower[i, :i] @ lower[i, :i])
        thetas.append(replace(theta, value=variance, lower=0.0, comment=block.members[i].comment))
        return Call("SQRT", (Name(theta.key),))

    for i in range(size):
        yield (entry(i, j) for j in range(i + 1))
