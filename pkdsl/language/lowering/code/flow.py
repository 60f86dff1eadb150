"""Turns assignments and IF blocks into straight code in single-assignment form."""

from collections import ChainMap, Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from sympy import Expr, S, Symbol

from pkdsl.model.functions import And, Not, Select, symbol
from pkdsl.model.ir import Assignment, roots_of
from pkdsl.model.symbols import CONDITION, PATH, is_unnamed, numbered


@dataclass(slots=True)
class _Branch:
    condition: Expr | None
    """None for ELSE."""
    guard: Expr
    values: dict[str, Expr | None] = field(default_factory=dict)


@dataclass(slots=True)
class _IfBlock:
    outer: Expr
    """The guard around the block."""
    untaken: Expr
    """Holds where the block is reached and none of its branches so far is taken."""
    branches: list[_Branch] = field(default_factory=list)


class Flow:
    """A variable is known by the stem of its symbols, which `model.symbols` explains."""

    def __init__(self, watched: frozenset[Symbol]) -> None:
        self.code: list[Assignment] = []
        self.values: ChainMap[str, Expr | None] = ChainMap()
        """What each variable holds here; None if only some paths assign it."""
        self.block: Literal["PK", "DES", "ERROR"] = "PK"
        self.line = 0
        self.guard: Expr = S.One
        self._watched = watched
        self._roots: dict[Symbol, frozenset[Symbol]] = {}
        self._counts: Counter[str] = Counter()
        self._open: list[_IfBlock] = []

    def reads(self, *expressions: Expr) -> frozenset[Symbol]:
        """The watched symbols that the expressions depend on."""
        return roots_of(expressions, self._roots) & self._watched

    def emit(self, stem: str, value: Expr) -> Symbol:
        """Assigns the value to a new symbol."""
        self._counts[stem] += 1
        number = self._counts[stem]
        target = symbol(stem) if number == 1 and not is_unnamed(stem) else numbered(stem, number)
        self.code.append(Assignment(target, value, self.block, self.guard, self.line))
        self._roots[target] = self.reads(value)
        return target

    def begin_if(self) -> None:
        self._open.append(_IfBlock(self.guard, self.guard))

    def begin_branch(self, condition: Expr | None) -> None:
        block = self._open[-1]
        if condition is not None:
            condition = self.emit(CONDITION, condition)
            reached = self.emit(PATH, self.guard) if self.guard.func is And else self.guard
            self.guard, block.untaken = And(reached, condition), And(reached, Not(condition))
        block.branches.append(_Branch(condition, self.guard))
        self.values = self.values.new_child(block.branches[-1].values)

    def end_branch(self) -> None:
        self.values = self.values.parents
        self.guard = self._open[-1].untaken

    def end_if(self) -> None:
        self.end_branch()
        block = self._open.pop()
        self.guard = block.outer
        assigners = defaultdict(list)
        for index, branch in enumerate(block.branches):
            for stem in branch.values:
                assigners[stem].append((index, branch))
        for stem, branches in assigners.items():
            self.values[stem] = self._merged(stem, branches)

    def _merged(self, stem: str, branches: list[tuple[int, _Branch]]) -> Expr | None:
        """A variable's value after an IF block, from the numbered branches that assign it."""
        merged = self.values.get(stem)
        for rank, (index, branch) in reversed(list(enumerate(branches))):
            value = branch.values[stem]
            # Where every earlier branch assigns it too, their own Selects rule them out.
            chosen = branch.condition if rank == index else branch.guard
            if chosen is None:
                merged = value
            elif value is None or merged is None:
                return None
            elif value != merged:
                merged = self.emit(stem, Select(chosen, value, merged))
        return merged
