"""`Y ~` as a log likelihood, each hazard as a compartment, and `PREVIOUS` as data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pkdsl.data.outcomes import history, row_outcomes
from pkdsl.language.syntax import tree
from pkdsl.language.syntax.tree import (
    ZERO,
    Assign,
    Body,
    Branch,
    Call,
    Entry,
    Expression,
    If,
    Name,
    Statement,
)
from pkdsl.model.families.event import IN_INTERVAL
from pkdsl.model.ir import HAS_PREVIOUS, PREVIOUS, Outcome
from pkdsl.nonmem.export.code.algebra import plus, times
from pkdsl.nonmem.export.code.names import own
from pkdsl.nonmem.export.code.slices import copied, needed_for
from pkdsl.nonmem.export.code.templates import lines
from pkdsl.nonmem.export.draft import Draft
from pkdsl.nonmem.export.model.distributions import log_likelihood


def write_out_outcomes(draft: Draft, rows: np.recarray) -> None:
    model, study = draft.model, draft.study
    if model.reads_previous:
        _write_out_previous(draft, rows)
    if not model.outcomes:
        return
    of_rows = np.where(study.observed, row_outcomes(model, study), -1)
    draft.refuse("a censored row of Y ~ STUDENT", (of_rows >= 0) & (study.censored != 0))
    numbers = iter(range(len(model.outcomes)))
    body: list[Statement] = []
    hazards: list[Statement] = []

    def written_out(statements: Body, way: Body) -> Iterator[Statement]:
        """`way` is what runs before them inside the outermost IF block."""
        for statement in statements:
            if isinstance(statement, If):
                branches = (
                    replace(b, body=tuple(written_out(b.body, way))) for b in statement.branches
                )
                statement = replace(statement, branches=tuple(branches))
            if not isinstance(statement, Assign) or statement.sign != "~":
                yield statement
                way += (statement,)
                continue
            k = next(numbers)
            outcome, arguments = model.outcomes[k], _arguments(statement.value, k in model.events)
            if k in model.events:
                place = 1 + len(model.compartments) + list(model.events).index(k)
                hazards.extend(_hazard(draft, outcome, place, way, arguments[0]))
                arguments.append(own(f"A({place})"))
            has_intervals = bool((study.dv[of_rows == k] == IN_INTERVAL).any())
            code, value = log_likelihood(
                outcome, arguments, draft.names, has_intervals=has_intervals
            )
            yield from (
                *code,
                replace(statement, left=Name("LOGLIKELIHOOD"), value=value, sign="="),
            )

    for statement in draft.code["ERROR"]:
        rewritten = list(written_out((statement,), ()))
        body += [*hazards, *rewritten]
        hazards.clear()
    draft.code["ERROR"] = tuple(body)


def _arguments(call: Expression, is_event: bool) -> list[Expression]:
    assert isinstance(call, Call)
    return [x for x in call.operands[: 1 if is_event else None] if not isinstance(x, Entry)]


def _hazard(draft: Draft, event: Outcome, place: int, way: Body, hazard: Expression) -> Body:
    """Its DADT, outside the IF that picks the endpoint's rows, since it holds between them too."""
    rate = own(f"DADT({place})")
    body, read = needed_for((*way, Assign(rate, hazard)), [rate.key])
    (*body_of_copy, last), copies = copied(body, draft.names, "_HAZ")
    starts = [Assign(copy, Name(key)) for key, copy in copies.items() if key in read]
    assert isinstance(last, Assign)
    entry = [] if event.entry == 0 else [Name(event.entry.name.upper())]
    limits: list[Expression] = [*entry, *[ZERO] * bool(draft.study.records["time"].min() < 0)]
    if not limits:
        return (*starts, *body_of_copy, last)
    at_risk = tree.join("AND", *(tree.join(">", Name("T"), limit) for limit in limits))
    given = {"RISK": draft.names.fresh("RISK"), "TEST": at_risk, "HAZARD": last.value, "LEFT": rate}
    return (
        *starts,
        *body_of_copy,
        *lines("RISK = 0\nIF (TEST) RISK = HAZARD\nLEFT = RISK", **given),
    )


def _write_out_previous(draft: Draft, rows: np.recarray) -> None:
    past = {
        s: np.asarray(values)[rows.source]
        for s, values in history(draft.model, draft.study).items()
    }
    last = draft.add_column(
        "PDV", past[PREVIOUS] * past[HAS_PREVIOUS], "the endpoint's previous DV, or 0"
    )
    is_first = draft.add_column(
        "ISFIRST", 1 - past[HAS_PREVIOUS], "1 where there is no previous DV"
    )

    def previous(node: Any) -> Any:
        return (
            plus(last, times(is_first, node.operands[1]))
            if tree.is_call(node, "PREVIOUS")
            else node
        )

    draft.code = {
        b: tree.transform(Branch(None, body), previous).body for b, body in draft.code.items()
    }
