"""Runs the code over the records with the parameters unknown.

What depends on the data alone comes out as a number, and the rest as a `Term`. This shows what a
variable carries from one record to the next, and which etas each record uses.
"""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pkdsl.language.lowering.code.arithmetic import IN_FLOATS
from pkdsl.language.syntax import dataflow
from pkdsl.language.syntax.dataflow import Code
from pkdsl.language.syntax.tree import (
    Assign,
    Body,
    Call,
    Chain,
    Expression,
    If,
    Name,
    Number,
)
from pkdsl.nonmem.stream.operators import OPERATORS
from pkdsl.nonmem.translation.draft import Draft, kind_of

FUNCTIONS = {name: f for name, f in IN_FLOATS.items() if name not in ("LOGIT", "EXPIT")}
"""The language's functions that NONMEM has too."""
_CALLS = {**FUNCTIONS, "-": operator.neg, "NOT": operator.not_}
_LARGEST_FORMULA = 60
"""In nodes of the syntax tree. Only a sum that grows with every record exceeds it."""


class Term(NamedTuple):
    """A value that depends on parameters or amounts."""

    formula: Expression | None
    """Its formula in thetas, etas and numbers, if it has one."""
    random: frozenset[str] = frozenset()
    """The etas and residual errors in it."""
    size: int = 1


Value = float | Term


def _unknown(key: str) -> Term:
    kind = kind_of(key)
    written = kind in ("THETA", "ETA", "EPS", "VARIANCE")
    return Term(Name(key) if written else None, frozenset([key] if kind in ("ETA", "EPS") else []))


def random_part(*values: Value) -> frozenset[str]:
    return frozenset().union(*(value.random for value in values if isinstance(value, Term)))


def _apply(name: str, values: list[Value], infix: bool) -> Value:
    terms = [value for value in values if isinstance(value, Term)]
    if not terms:
        try:
            return float((OPERATORS if infix else _CALLS)[name](*values))
        except (ArithmeticError, ValueError):
            return math.nan
    if infix and (simple := _simplified(name, *values)) is not None:
        return simple
    size = sum(term.size for term in terms) + len(values)
    if size > _LARGEST_FORMULA or not all(term.formula for term in terms):
        return Term(None, random_part(*terms))
    operands = tuple(map(formula_of, values))
    node = Chain((name,), operands) if infix else Call(name, operands)
    return Term(node, random_part(*terms), size)


def formula_of(value: Value) -> Expression:
    return (value.formula or Number(math.nan)) if isinstance(value, Term) else Number(value)


def _simplified(name: str, left: Value, right: Value) -> Value | None:
    if name in ("*", "AND") and 0.0 in (left, right):
        return 0.0
    if name == "OR" and 1.0 in (left, right):
        return 1.0
    neutral = {"+": 0.0, "*": 1.0}.get(name)
    return right if left == neutral else left if right == neutral else None


class Machine:
    """The variables while one record's code runs."""

    def __init__(self, values: Mapping[str, Value], stale: Iterable[str] = ()) -> None:
        self.values = dict(values)
        self.stale = set(stale)
        """The variables that still hold what the previous record left."""
        self.stale_reads: set[str] = set()

    def evaluate(self, expression: Expression) -> Value:
        if isinstance(expression, Name):
            if expression.key in self.stale:
                self.stale_reads.add(expression.key)
            value = self.values.get(expression.key)
            return _unknown(expression.key) if value is None else value
        if isinstance(expression, Number):
            return float(expression.value)
        assert isinstance(expression, Call | Chain)
        if isinstance(expression, Call) and expression.function == "KEPT":
            return Term(None)
        values = [self.evaluate(operand) for operand in expression.operands]
        if isinstance(expression, Call):
            return _apply(expression.function, values, infix=False)
        result = values[0]
        for name, value in zip(expression.operators, values[1:], strict=True):
            result = _apply(name, [result, value], infix=True)
        return result

    def run(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, If):
                self._choose(statement)
            elif isinstance(statement, Assign) and statement.value != Name(statement.target):
                self.values[statement.target] = self.evaluate(statement.value)
                self.stale.discard(statement.target)

    def _choose(self, statement: If) -> None:
        possible, undecided = [], []
        for branch in statement.branches:
            holds = self.evaluate(branch.condition) if branch.condition else 1.0
            if holds != 0.0:
                possible.append(branch.body)
                if not isinstance(holds, Term):
                    break
                undecided.append(holds)
        else:
            possible.append(())
        if undecided:
            self._merge(possible, random_part(*undecided))
        else:
            self.run(possible[0])

    def _merge(self, bodies: list[Body], random: frozenset[str]) -> None:
        """Run every branch that a parameter may choose."""
        machines = [Machine(self.values, self.stale) for _ in bodies]
        for machine, body in zip(machines, bodies, strict=True):
            machine.run(body)
            self.stale_reads |= machine.stale_reads
        self.stale = set().union(*(machine.stale for machine in machines))
        for key in dataflow.targets(statement for body in bodies for statement in body):
            values = [machine.values.get(key, 0.0) for machine in machines]
            self.values[key] = Term(None, random | random_part(*values))


def constant(expression: Expression) -> float | None:
    value = Machine({}).evaluate(expression)
    return None if isinstance(value, Term) else value


def slice_for(draft: Draft, keys: Iterable[str]) -> tuple[Code, Iterator[dict[str, float]]]:
    """The code that the keys depend on, and each record's values of the columns that it reads."""
    edges = dataflow.dependencies(draft.statements)
    needed = dataflow.upstream(set(keys), edges)
    columns = {key: draft.data.columns[key] for key in needed if key in draft.data.columns}
    rows = zip(draft.data.lines, *(column.tolist() for column in columns.values()), strict=True)
    records = (dict(zip(columns, row[1:], strict=True)) for row in rows)
    return dataflow.without(draft.code, edges.keys() - needed), records


def settled_keys(draft: Draft) -> set[str]:
    """The variables of which others only ever read the last value that a record gives them."""
    read: set[str] = set()
    settled: dict[str, bool] = {}
    for statement in draft.statements:
        edges = dataflow.dependencies([statement])
        read.update(*(sources - {target} for target, sources in edges.items()))
        settled |= {target: target not in read for target in edges}
    return {key for key, holds in settled.items() if holds}
