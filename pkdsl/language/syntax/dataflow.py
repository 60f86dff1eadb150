"""What code assigns and what it reads, and changes to its assignments."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from pkdsl.language.syntax.tree import (
    Assign,
    Body,
    Branch,
    Comment,
    Expression,
    If,
    Name,
    Statement,
    names,
    substitute,
)

Code = dict[str, Body]
"""The statements of `PK`, `DES` and `ERROR`, in that order. NONMEM's `$PRED` counts as `ERROR`."""


def assignments(
    body: Iterable[Statement], guards: tuple[Expression, ...] = ()
) -> Iterator[tuple[Assign, tuple[Expression, ...]]]:
    """Each assignment, with the conditions that are tested on the way to it."""
    for statement in body:
        if isinstance(statement, Assign):
            yield from ((single, guards) for single in statement.singly())
        elif isinstance(statement, If):
            tested = guards
            for branch in statement.branches:
                tested += (branch.condition,) if branch.condition else ()
                yield from assignments(branch.body, tested)


def everything(code: Code) -> Body:
    return tuple(statement for body in code.values() for statement in body)


def targets(body: Iterable[Statement]) -> dict[str, int]:
    """The assigned keys, in order, with the line of each one's first assignment."""
    found: dict[str, int] = {}
    for statement, _ in assignments(body):
        found.setdefault(statement.target, statement.line)
    return found


def dependencies(body: Iterable[Statement]) -> dict[str, set[str]]:
    """For each assigned key, the keys that its values and their conditions read."""
    found: dict[str, set[str]] = {}
    for statement, guards in assignments(body):
        found.setdefault(statement.target, set()).update(names(statement.value, *guards))
    return found


def reads(body: Iterable[Statement]) -> set[str]:
    return set().union(*dependencies(body).values())


def upstream(keys: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """The keys, and all that they depend on."""
    found, waiting = set(keys), list(keys)
    while waiting:
        new = edges.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


def downstream(keys: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """The keys, and all that depend on them."""
    readers: dict[str, set[str]] = {}
    for target, sources in edges.items():
        for source in sources:
            readers.setdefault(source, set()).add(target)
    return upstream(set(keys), readers)


def edit(
    body: Body,
    change: Callable[[Assign], Iterable[Statement]],
    condition: Callable[[Expression], Expression] = lambda same: same,
) -> Body:
    """Replace each assignment and each condition. Of an emptied branch, its comments stay."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Assign):
            result += change(statement)
        elif isinstance(statement, If):
            branches = [
                Branch(b.condition and condition(b.condition), edit(b.body, change, condition))
                for b in statement.branches
            ]
            comments: Body = ()
            while branches and all(isinstance(s, Comment) for s in branches[-1].body):
                comments = branches.pop().body + comments
            result += [If(tuple(branches), statement.line), *comments] if branches else comments
        else:
            result.append(statement)
    return tuple(result)


def without(code: Code, keys: set[str]) -> Code:
    """Drop the assignments to the keys, but not their comments."""

    def change(statement: Assign) -> Body:
        if statement.target not in keys:
            return (statement,)
        return (Comment(statement.comment),) if statement.comment else ()

    return {block: edit(body, change) for block, body in code.items()}


def renamed(code: Code, keys: Mapping[str, str]) -> Code:
    """Rename keys, where they are read and where they are assigned."""
    code = substituted(code, {old: Name(new) for old, new in keys.items()})
    return {
        block: edit(body, lambda s: [replace(s, left=Name(keys.get(s.target, s.target)))])
        for block, body in code.items()
    }


def substituted(code: Code, values: Mapping[str, Expression]) -> Code:
    return {
        block: edit(
            body,
            lambda s: [replace(s, value=substitute(s.value, values))],
            lambda condition: substitute(condition, values),
        )
        for block, body in code.items()
    }
