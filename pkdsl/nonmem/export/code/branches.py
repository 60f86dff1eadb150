"""IF blocks as NM-TRAN allows them where they assign a *random variable*: one that depends on an
eta or a residual error. They cannot be nested or have an ELSE IF, nor assign it twice in a branch.
"""

from collections.abc import Collection, Iterator

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ZERO,
    Assign,
    Body,
    Chain,
    Expression,
    If,
    Name,
    Number,
    Statement,
)
from pkdsl.nonmem.export.code.expressions import negated
from pkdsl.nonmem.export.code.names import Names, is_own
from pkdsl.nonmem.export.code.slices import always_assigned, needed_for
from pkdsl.nonmem.export.code.templates import lines

Guard = tuple[Expression, ...]
"""Comparisons that must all hold."""


def flattened(body: Body, names: Names, random: Collection[str]) -> Body:
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, If) and not _is_allowed(statement, random):
            result += _guarded((statement,), (), names)
        else:
            result.append(statement)
    return tuple(result)


def with_defaults(body: Body, read_later: set[str]) -> Body:
    """Where no branch assigns a variable, NONMEM would keep the value of the record before."""
    result: list[Statement] = []
    known: set[str] = set()
    wanted = read_later | set(filter(is_own, dataflow.targets(body)))
    for k, statement in enumerate(body):
        new = [key for key in dataflow.targets([statement]) if key not in known and not is_own(key)]
        if not always_assigned([statement]).issuperset(new):
            read_first = needed_for(body[k:], wanted)[1]
            result += [tree.assign(key, ZERO) for key in new if key in read_first]
        result.append(statement)
        known.update(new)
    return tuple(result)


def _is_allowed(block: If, random: Collection[str]) -> bool:
    if not all(dataflow.targets(branch.body) for branch in block.branches):
        return False
    if dataflow.targets([block]).keys().isdisjoint(random):
        return True
    for k, branch in enumerate(block.branches):
        assigned = [s.target for s in branch.body if isinstance(s, Assign)]
        is_nested = (k and branch.condition) or any(isinstance(s, If) for s in branch.body)
        if is_nested or len(set(assigned)) < len(assigned):
            return False
    return True


def _guarded(body: Body, guard: Guard, names: Names) -> Iterator[Statement]:
    """As a row of simple IF blocks, each of which tests all that leads to its statements."""
    run: list[Statement] = []
    for statement in body:
        is_again = isinstance(statement, Assign) and statement.target in dataflow.targets(run)
        if isinstance(statement, If) or is_again:
            yield from _under(guard, run)
            run = []
        if isinstance(statement, If):
            yield from _branches(statement, guard, names)
        else:
            run.append(statement)
    yield from _under(guard, run)


def _under(guard: Guard, run: list[Statement]) -> list[Statement]:
    return [tree.when(tree.join("AND", *guard), *run)] if guard and dataflow.targets(run) else run


def _branches(block: If, guard: Guard, names: Names) -> Iterator[Statement]:
    tests = [branch.condition for branch in block.branches if branch.condition]
    is_plain = all(isinstance(t, Chain) and t.operators[0] in tree.COMPARISONS for t in tests)
    if not is_plain or not tree.names(*tests).isdisjoint(dataflow.targets([block])):
        taken = names.fresh("BRANCH")
        yield tree.Assign(taken, ZERO)
        choices = (
            tree.Branch(test, lines("TAKEN = K", TAKEN=taken, K=k))
            for k, test in enumerate(tests, 1)
        )
        choice = If(tuple(choices))
        yield tree.when(tree.join("AND", *guard), choice) if guard else choice
        tests = [tree.equals(taken.key, k) for k in range(1, len(tests) + 1)]
    for k, branch in enumerate(block.branches):
        own = tests[k : k + 1]
        untaken = [negated(test) for test in tests[:k] if not _exclude(test, *own)]
        yield from _guarded(branch.body, (*guard, *untaken, *own), names)


def _exclude(*tests: Expression) -> bool:
    """Whether they are two that ask one name to equal different numbers."""
    match tests:
        case Chain(("==",), (Name(a), Number(x))), Chain(("==",), (Name(b), Number(y))):
            return a == b and x != y
    return False
