"""Which variables a record's code may read before it has assigned them."""

from collections import Counter
from itertools import product

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import Assign, Body, Call, Chain, Expression, If, Name
from pkdsl.nonmem.stream.operators import OPERATORS

Path = tuple[Expression, ...]
"""The conditions that hold on the way to a statement."""
Pair = tuple[Expression, ...]
_MOST_PATHS, _MOST_COMPARED = 8, 4
"""Beyond these sizes, the data decide whether the assignments cover every case."""


class Unassigned:
    def __init__(self, body: Body) -> None:
        self.unproven: dict[str, None] = {}
        """Variables read where the IF blocks do not prove an assignment, which `.pkm` requires."""
        self.stale: set[str] = set()
        """Of those, the ones that IFs with complementary conditions do not always assign either."""
        self.early: set[str] = set()
        """Those read where no assignment can have come first."""
        self.reassigned: set[str] = set()
        """Those assigned again after such a read."""
        self._variables = dataflow.targets(body).keys()
        self._paths: dict[str, list[Path]] = {}
        self._versions: Counter[str] = Counter()
        self._walk(body, (), set(), set())

    def _walk(self, body: Body, path: Path, sure: set[str], maybe: set[str]) -> None:
        for statement in body:
            if isinstance(statement, If):
                self._branch(statement, path, sure, maybe)
            elif isinstance(statement, Assign):
                key = statement.target
                self._read(statement.value, path, sure, maybe)
                if statement.value == Name(key) and key in self.stale:
                    self.early.add(key)
                if key in self.stale:
                    self.reassigned.add(key)
                self._paths.setdefault(key, []).append(path)
                self._versions[key] += 1
                sure.add(key)
                maybe.add(key)

    def _branch(self, statement: If, path: Path, sure: set[str], maybe: set[str]) -> None:
        ways, outcomes = [], []
        for branch in statement.branches:
            if branch.condition is None:
                ways.append(path)
                break
            self._read(branch.condition, path, sure, maybe)
            versions = {k: Name(f"{k}@{self._versions[k]}") for k in tree.names(branch.condition)}
            condition = tree.substitute(branch.condition, versions)
            ways.append((*path, condition))
            path = (*path, Call("NOT", (condition,)))
        for branch, way in zip(statement.branches, ways, strict=True):
            outcomes.append((set(sure), set(maybe)))
            self._walk(branch.body, way, *outcomes[-1])
        maybe.update(*(assigned for _, assigned in outcomes))
        if statement.branches[-1].condition is None:
            sure.update(set.intersection(*(assigned for assigned, _ in outcomes)))

    def _read(self, expression: Expression, path: Path, sure: set[str], maybe: set[str]) -> None:
        for key in sorted(tree.names(expression) - sure):
            if key not in self._variables:
                continue
            self.unproven[key] = None
            if key not in maybe:
                self.early.add(key)
            if key not in self.stale and not _covered(
                path, self._paths.get(key, [])[-_MOST_PATHS:]
            ):
                self.stale.add(key)


def _covered(path: Path, assigned: list[Path]) -> bool:
    """Whether one of the assigning paths is taken whenever this one is, whatever the values."""
    pairs: set[Pair] = set()
    for condition in (condition for way in (path, *assigned) for condition in way):
        pairs.update(_pairs(condition))
        if len(pairs) > _MOST_COMPARED:
            return False
    for signs in product((-1, 0, 1), repeat=len(pairs)):
        order = dict(zip(pairs, signs, strict=True))
        here, *there = (all(_holds(c, order) for c in way) for way in (path, *assigned))
        if here and not any(there):
            return False
    return True


def _is_logical(condition: Expression) -> bool:
    if isinstance(condition, Chain):
        return condition.operators[0] in ("AND", "OR")
    return isinstance(condition, Call) and condition.function == "NOT"


def _comparison(condition: Expression) -> tuple[str, Pair]:
    if isinstance(condition, Chain) and condition.operators[0] in tree.COMPARISONS:
        return condition.operators[0], condition.operands
    return "!=", (condition, tree.ZERO)


def _pairs(condition: Expression) -> list[Pair]:
    if isinstance(condition, Call | Chain) and _is_logical(condition):
        return [pair for part in condition.operands for pair in _pairs(part)]
    return [_comparison(condition)[1]]


def _holds(condition: Expression, order: dict[Pair, int]) -> bool:
    """Whether it holds when each pair's difference has the given sign."""
    if isinstance(condition, Call | Chain) and _is_logical(condition):
        parts = [_holds(part, order) for part in condition.operands]
        if isinstance(condition, Call):
            return not parts[0]
        return all(parts) if condition.operators[0] == "AND" else any(parts)
    relation, pair = _comparison(condition)
    return bool(OPERATORS[relation](order[pair], 0))
