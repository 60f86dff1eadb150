"""`KEPT` as variables of `$ERROR` that hold their values from one record to the next."""

from typing import Any

import numpy as np

from pkdsl.language.syntax import tree
from pkdsl.language.syntax.tree import Assign, Branch, Name
from pkdsl.model.ir import SINCE_DOSE
from pkdsl.nonmem.export.code.algebra import plus, times
from pkdsl.nonmem.export.code.templates import formula, lines
from pkdsl.nonmem.export.draft import Draft

_START = """
IF (NEWIND != 2) THEN
  OLD = 0
ELSE
  OLD = OLD
END IF
"""


def write_out_kept(draft: Draft, rows: np.recarray) -> None:
    model = draft.model
    if not model.kept:
        return
    before_error = [*model.rates, *model.hazard_terms, *model.initial, *model.dose_terms]
    if not model.reads([*before_error, *model.shares]).isdisjoint(k.symbol for k in model.kept):
        draft.refuse("KEPT that the equations or the doses depend on")
    if not np.array_equal(rows.source, np.arange(len(draft.study.records))):
        draft.refuse("KEPT, with data to which NONMEM needs records added")
    if SINCE_DOSE in model.reads(kept.update for kept in model.kept):
        draft.refuse("KEPT of what depends on TAD")
    variables = {k.name.upper(): draft.names.fresh(f"OLD_{k.name.upper()}") for k in model.kept}

    def as_variable(node: Any) -> Any:
        if not tree.is_call(node, "KEPT"):
            return node
        name, first = node.operands
        return plus(variables[name.key], times(formula("NEWIND != 2"), first))

    for block, body in draft.code.items():
        draft.code[block] = tree.transform(Branch(None, body), as_variable).body
    for key, variable in variables.items():
        draft.prepend("PK", *lines(_START, OLD=variable))
        draft.append("ERROR", Assign(variable, Name(key)))
        draft.results.add(variable.key)
