"""Which parts of a model read which columns, and on which rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from sympy import Expr, Symbol

from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import And, Or, Select, symbol
from pkdsl.model.ir import CLOCK, Model


@dataclass(frozen=True, slots=True)
class Usage:
    """The columns that each part reads. Reading an eta of `$OMEGA PER` reads its column."""

    by_ignore: frozenset[str]
    by_equations: frozenset[str]
    by_doses: frozenset[str]
    by_observation: frozenset[str]
    by_code: frozenset[str]
    as_values: frozenset[str]
    """Those whose values the code reads, rather than only their occasions."""
    needs_time: bool


@lru_cache(maxsize=16)
def usage_of(model: Model) -> Usage:
    readers = _readers(model)

    def columns(expressions: Iterable[Expr]) -> frozenset[str]:
        return frozenset(readers[s] for s in model.reads(expressions) if s in readers)

    terms = model.dose_terms
    observation = [model.observation, model.kind, model.outcome]
    code = [
        *model.rates,
        *model.hazard_terms,
        *model.initial,
        *terms,
        *observation,
        *(e for _, e in model.table),
    ]
    code += model.shares
    roots = model.reads(code)
    return Usage(
        by_ignore=columns(model.ignore),
        by_equations=columns([*model.rates, *model.hazard_terms]),
        by_doses=columns(terms),
        by_observation=columns(observation),
        by_code=columns(code),
        as_values=frozenset(c.name for c in model.columns if symbol(c.name) in roots),
        needs_time=bool(model.compartments or model.events)
        or CLOCK in roots
        or symbol("TIME") in roots,
    )


def default_compartment(model: Model) -> int | None:
    """Where a dose without `CMT` goes, or None if `$DOSE` lists several compartments."""
    listed = {route.target for route in model.routes if route.source == route.target}
    return None if len(listed) > 1 else min(listed, default=0)


def rows_read(
    model: Model, demands: Iterable[tuple[Expr, np.ndarray]], values: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """For each column, the rows on which its value may matter.

    A demand is an expression, with the rows on which it is needed. A branch counts as taken unless
    the data alone rule it out.
    """
    demands = list(demands)
    expressions = [*(a.value for a in model.code), *(expression for expression, _ in demands)]
    conditions = {node.args[0] for e in expressions for node in e.atoms(Select)}
    conditions |= {node for e in expressions for node in e.atoms(And, Or)}
    known = evaluate_code(model.code, conditions, {symbol(n): v for n, v in values.items()})
    needed: dict[Symbol, np.ndarray] = {}

    def demand(node: Expr, rows: np.ndarray) -> None:
        if node.is_Symbol:
            needed[node] = needed.get(node, False) | rows
        elif isinstance(node, Select):
            holds = evaluate(node.args[0], known)
            demand(node.args[0], rows)
            demand(node.args[1], rows & (holds != 0))
            demand(node.args[2], rows & (holds != 1))
        else:
            if isinstance(node, And | Or):
                rows = rows & np.isnan(evaluate(node, known))
            for argument in node.args:
                demand(argument, rows)

    for expression, rows in demands:
        demand(expression, rows)
    for assignment in reversed(model.code):
        if assignment.target in needed:
            demand(assignment.value, needed.pop(assignment.target))
    read: dict[str, np.ndarray] = {}
    for reader, name in _readers(model).items():
        if reader in needed:
            read[name] = read.get(name, False) | needed[reader]
    return read


def _readers(model: Model) -> dict[Symbol, str]:
    """The symbols through which code reads a column: its own, and the etas drawn per its values."""
    etas = {symbol(eta): block.per for block in model.omegas if block.per for eta in block.names}
    return {symbol(column.name): column.name for column in model.columns} | etas
