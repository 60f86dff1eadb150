"""The part of some code that a result needs, and copies of it under other names."""

from collections.abc import Iterable
from dataclasses import replace

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import Assign, Body, Branch, Comment, If, Name, Statement
from pkdsl.nonmem.export.code.names import Names, is_own


def needed_for(body: Body, wanted: Iterable[str]) -> tuple[Body, set[str]]:
    """The statements that the wanted keys' last values need, and the keys that these read first."""
    live, kept = set(wanted), list[Statement]()
    for statement in reversed(body):
        if isinstance(statement, Assign) and statement.target in live:
            live = live - {statement.target} | tree.names(statement.value)
        elif isinstance(statement, If):
            parts = [needed_for(branch.body, live) for branch in statement.branches]
            while parts and not dataflow.targets(parts[-1][0]):
                parts.pop()
            if not parts:
                continue
            pairs = zip(statement.branches, parts, strict=False)
            branches = tuple(replace(branch, body=part) for branch, (part, _) in pairs)
            live = set().union(live if branches[-1].condition else (), *(read for _, read in parts))
            live |= tree.names(*(branch.condition for branch in branches if branch.condition))
            statement = replace(statement, branches=branches)
        elif not isinstance(statement, Comment):
            continue
        kept.append(statement)
    return tuple(reversed(kept)), live


def without_comments(body: Body) -> Body:
    """Those on lines of their own, which belong where the code was written."""
    branch = tree.transform(Branch(None, body), lambda n: [] if isinstance(n, Comment) else n)
    return branch.body


def renamed(body: Body, keys: dict[str, Name]) -> Body:
    return tree.transform(Branch(None, body), lambda node: keys.get(node.word, node)).body


def copied(body: Body, names: Names, ending: str) -> tuple[Body, dict[str, Name]]:
    """With new variables for those that it assigns."""
    keys = {key: names.copy_of(key, ending) for key in dataflow.targets(body) if not is_own(key)}
    return renamed(without_comments(body), keys), keys


def always_assigned(body: Iterable[Statement]) -> set[str]:
    found: set[str] = set()
    for statement in body:
        if isinstance(statement, Assign):
            found.add(statement.target)
        elif isinstance(statement, If) and statement.branches[-1].condition is None:
            found |= set.intersection(*(always_assigned(b.body) for b in statement.branches))
    return found
