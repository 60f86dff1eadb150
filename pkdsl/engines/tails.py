"""The likelihood of censored rows of a `Y ~`. It is costly, so only data with such rows get it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sympy import Expr, S, log

from pkdsl.data.outcomes import row_outcomes
from pkdsl.data.study import Study
from pkdsl.model.families.stable import all_of, log_one_less_exp
from pkdsl.model.functions import Equal, Select, symbol
from pkdsl.model.ir import Assignment, Column, Model, Outcome
from pkdsl.model.outcomes import DV, family_of, response
from pkdsl.model.stages.program import MEAN

SIDE, LIMIT, HAS_LIMIT = _COLUMNS = symbol("#side"), symbol("#limit"), symbol("#has_limit")


def with_tails(model: Model, study: Study, outputs: Sequence[Expr]) -> tuple[Model, Study]:
    """The same two, unless the likelihood is asked for and some of a family's rows are censored."""
    is_censored = study.censored != 0
    if not is_censored.any() or not any(e == MEAN or DV in model.reads([e]) for e in outputs):
        return model, study
    numbers, has_limit = row_outcomes(model, study), np.isfinite(study.limit)
    censored = {}
    for k, outcome in enumerate(model.outcomes):
        own = is_censored & (numbers == k)
        has_limit[own] &= (study.limit[own] > 0) | (not outcome.is_logged)
        if own.any() and family_of(outcome).takes_censoring:
            censored[outcome.density] = outcome, bool(has_limit[own].any())
    if not censored:
        return model, study
    code: list[Assignment] = []
    for line in model.code:
        if line.target in censored:
            tail = _log_tail(code, *censored[line.target])
            line = replace(line, value=Select(Equal(SIDE, S.Zero), line.value, tail))
        code.append(line)
    columns = (*model.columns, *(Column(column.name, "") for column in _COLUMNS))
    added = study.censored, np.where(has_limit, study.limit, study.dv), has_limit
    values = np.column_stack([study.values, *added])
    return replace(model, code=tuple(code), columns=columns), replace(study, values=values)


def _log_tail(code: list[Assignment], outcome: Outcome, has_limits: bool) -> Expr:
    """As for normal rows: between `DV` and a `LIMIT`, given that the value is not beyond that."""
    family, arguments = family_of(outcome), outcome.arguments

    def name(value: Expr) -> Expr:
        code.append(Assignment(symbol(f"#tail#{len(code)}"), value, "ERROR"))
        return code[-1].target

    tail = name(family.log_tail(name, SIDE, name(response(outcome)), *arguments))
    if has_limits:
        limit = name(log(LIMIT) if outcome.is_logged else LIMIT)
        beyond = name(family.log_tail(name, SIDE, limit, *arguments))
        between, within = (name(Select(HAS_LIMIT, x - beyond, S.One)) for x in (tail, S.Zero))
        tail += log_one_less_exp(between) - log_one_less_exp(within)
    return Select(all_of(*(rule.holds for rule in family.requirements(*arguments))), tail, S.NaN)
