"""Which rows are observations, and which of these share their residual errors (`L2`)."""

from dataclasses import replace

import numpy as np

from pkdsl.language.syntax import dataflow
from pkdsl.language.syntax.tree import ONE, ZERO, Assign, Body, Name, assign
from pkdsl.nonmem.translation.draft import Draft
from pkdsl.nonmem.translation.recursion.unassigned import Unassigned
from pkdsl.nonmem.translation.trace import Machine, slice_for

_REACHED = "REACHED()"


def skip_rows_without_y(draft: Draft) -> None:
    """An observation whose code assigns no Y is not fitted."""

    def marked(statement: Assign) -> Body:
        return (statement, assign(_REACHED, ONE)) if statement.target == "Y" else (statement,)

    error = dataflow.edit(draft.code["ERROR"], marked)
    if _REACHED not in Unassigned((*error, assign("", Name(_REACHED)))).unproven:
        return
    code, records = slice_for(replace(draft, code=draft.code | {"ERROR": error}), [_REACHED])
    body, data = dataflow.everything(code), draft.data
    lacking, seen = data.column("MDV") == 0, {}
    for row, record in enumerate(records):
        if lacking[row] and (cells := tuple(record.values())) not in seen:
            machine = Machine(record | {_REACHED: 0.0})
            machine.run(body)
            seen[cells] = machine.values[_REACHED] == 0.0
        lacking[row] = lacking[row] and seen[cells]
    line = dataflow.targets(error)["Y"]
    edges = dataflow.dependencies(body)
    if "MIXNUM" in dataflow.upstream([_REACHED], edges):  # The class cannot decide a row's form.
        draft.prepend("ERROR", assign("Y", ZERO, line))
    if not lacking.any() or np.array_equal(lacking, data.column("MDV") == 0):
        return
    if "MDV" in dataflow.reads(draft.statements):
        given = draft.derive("MDV_GIVEN", data.column("MDV"), "MDV as the data gave it")
        draft.code = dataflow.substituted(draft.code, {"MDV": given})
    data.columns["MDV"] = np.where(lacking, 1.0, data.column("MDV"))
    first = f"{data.source}:{data.lines[lacking.argmax()]}"
    cause = f"the code assigns no Y on {lacking.sum()} of the observations, first at {first}"
    draft.stream.note(line, f"{cause}: they get MDV=1, and add nothing to the OFV")


def share_errors(draft: Draft) -> None:
    """A run of consecutive records with one value of L2 has one draw of every residual error."""
    data = draft.data
    if "L2" not in data.columns:
        return
    observed, given = data.column("MDV") == 0, data.columns["L2"]
    runs = np.cumsum(data.first | (np.diff(given, prepend=0) != 0))
    count = len(np.unique(runs[observed]))
    if count == observed.sum():
        return
    pairs = np.column_stack([np.cumsum(data.first), given])[observed]
    key = "L2"
    if len(np.unique(pairs, axis=0)) != count:
        key = draft.derive("SAMPLE", runs, "a number for each run of records with one L2").key
    for block in draft.parameters.sigmas:
        block.per = key
