"""Recursive variables as `KEPT`, and the few that it cannot stand for."""

from collections.abc import Iterator, Mapping

import numpy as np

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ONE,
    ZERO,
    Assign,
    Body,
    Branch,
    Call,
    Chain,
    Comment,
    Expression,
    If,
    Name,
    Statement,
    assign,
)
from pkdsl.nonmem.translation.draft import Draft, kind_of
from pkdsl.nonmem.translation.resolve import settled
from pkdsl.nonmem.translation.trace import Term, Value, formula_of

MOST_FORMULAS = 100
_CLOCK = "CLOCK()"


def kept(key: str, first: Expression) -> Expression:
    return Call("KEPT", (Name(key), first))


def reason_to_refuse(draft: Draft, key: str, entries: Mapping[int, Value]) -> str | None:
    edges = dataflow.dependencies(draft.statements)
    if any(kind_of(source) == "EPS" for source in dataflow.upstream([key], edges)):
        return f"{key}, which carries a residual error from one record to the next"
    if (
        len({value.formula for value in entries.values() if isinstance(value, Term)})
        > MOST_FORMULAS
    ):
        return f"{key}, which carries a parameter from one subject to the next"
    if _follows_the_solver(draft, key, edges):
        return f"{key}, which $DES carries from one step of NONMEM's solver to the next"
    return None


def _follows_the_solver(draft: Draft, key: str, edges: dict[str, set[str]]) -> bool:
    """`KEPT` holds what `$DES` assigns until T passes a time that the data give, and no more."""
    body = draft.code["DES"]
    inside = dataflow.dependencies(body)
    sources = dataflow.reads(body)
    moving = dataflow.downstream([k for k in sources if k == _CLOCK or kind_of(k) == "A"], inside)

    def is_known(node: Expression) -> bool:
        behind = dataflow.upstream(tree.names(node), edges)
        return not any(map(kind_of, behind))

    def is_timed(node: Expression) -> bool:
        if isinstance(node, Chain) and node.operators[0] in ("AND", "OR"):
            return all(map(is_timed, node.operands))
        sides = node.operands if isinstance(node, Chain) else ()
        others = [side for side in sides if side != Name(_CLOCK)]
        return not tree.names(node) & moving or (len(sides) == 2 and all(map(is_known, others)))

    is_assigned = False
    for statement, guards in dataflow.assignments(body):
        if statement.target != key:
            if key in inside and key in tree.names(statement.value, *guards) and not is_assigned:
                return key in moving
        elif statement.value != Name(key):
            is_assigned = True
            builds = key in dataflow.upstream(tree.names(statement.value), inside)
            if builds or not all(map(is_timed, guards)):
                return True
    return False


def hold_outside_observations(draft: Draft, key: str, line: int) -> None:
    """Under CALLFL=0, `$ERROR` changes nothing on other records."""
    if draft.calling.get("ERROR") == 0 and key in dataflow.targets(draft.code["ERROR"]):
        found = draft.fresh(f"{key}_FOUND")
        draft.prepend("ERROR", assign(found, Name(key), line))
        is_other = tree.join("!=", Name("EVID"), ZERO)
        if draft.compartments:
            draft.append("ERROR", tree.when(is_other, assign(key, Name(found), line)))


def start_of(draft: Draft, key: str, entries: Mapping[int, Value], line: int) -> Body:
    """Statements that give the key what the previous record left.

    `entries` has what the previous subject left, on the first rows that read it.
    """
    numbers, cases = np.zeros((2, len(draft.data.lines)))
    formulas: dict[Expression, int] = {}
    for row, value in entries.items():
        if isinstance(value, Term):
            cases[row] = formulas.setdefault(formula_of(value), len(formulas) + 1)
        else:
            numbers[row] = value
    meaning = f"what the previous subject left in {key}"
    first = draft.derive(f"{key}_ENTRY", numbers, meaning) if numbers.any() else ZERO
    statements: list[Statement] = [assign(key, kept(key, first), line)]
    if formulas:
        case = draft.derive(f"{key}_CASE", cases, f"which formula is {meaning}").key
        statements += [
            tree.when(tree.equals(case, number), assign(key, formula, line))
            for formula, number in formulas.items()
        ]
    return tuple(statements)


def with_first_values(draft: Draft, keys: set[str]) -> set[str]:
    """Turns `IF (NEWIND < 2) X = 0` into `X = KEPT(X, 0)`. Returns the keys that now have that."""
    waiting, done = set(keys), set[str]()

    def rewritten(body: Body) -> Iterator[Statement]:
        for statement in body:
            inside = _on_first_records(statement)
            lifted = [s for s in inside if isinstance(s, Assign)]
            targets = [s.target for s in lifted]
            if (
                lifted
                and len(set(targets) & waiting) == len(targets)
                and not dataflow.reads(lifted) & waiting
            ):
                done.update(targets)
                yield from dataflow.edit(
                    inside, lambda s: [assign(s.target, kept(s.target, s.value), s.line, s.comment)]
                )
            else:
                yield statement
            waiting.difference_update(dataflow.targets([statement]), dataflow.reads([statement]))

    draft.code = {block: tuple(rewritten(body)) for block, body in draft.code.items()}
    return done


def _on_first_records(statement: Statement) -> Body:
    """The assignments of an IF that holds on a subject's first record, and on no other."""
    match statement:
        case If((Branch(condition, body),)) if condition:
            holds = [settled(condition, {"NEWIND": value}) for value in range(3)]
            if holds == [ONE, ONE, ZERO] and all(isinstance(s, Assign | Comment) for s in body):
                return body
    return ()
