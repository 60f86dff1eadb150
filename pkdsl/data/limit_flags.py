"""Columns such as `BLQ`, by which code chooses the M3 likelihood in place of Y."""

import numpy as np

from pkdsl.data.probe import data_inputs, probe
from pkdsl.data.records.dataset import STANDARD
from pkdsl.data.records.usage import rows_read
from pkdsl.data.study import Study
from pkdsl.model.functions import Phi, symbol
from pkdsl.model.ir import Kind, Model


def limit_flags(model: Model, study: Study) -> dict[str, float]:
    """Each such flag, with its value on the rows that were measured.

    The likelihood of a value beyond a limit has a PHI. Unlike that of a category, it does not
    read DV, or else finds only the limit there.
    """
    code = [model.observation, *(assignment.value for assignment in model.code)]
    if model.kind.is_Number or not any(value.has(Phi) for value in code):
        return {}
    rows = np.flatnonzero(study.observed)
    data = data_inputs(model, study, rows)
    has_no_y = probe(model, [model.kind], data)[0] == Kind.LOGLIKELIHOOD
    values = {column.name: study.values[rows, k] for k, column in enumerate(model.columns)}
    flags = {}
    for column in model.columns:
        name, usual = column.name, np.unique(values[column.name][~has_no_y])
        if name in STANDARD or column.levels or len(usual) != 1:
            continue
        kinds = probe(model, [model.kind], data | {symbol(name): usual[0]})[0]
        flagged = has_no_y & np.isin(kinds, (Kind.NORMAL, Kind.LOGNORMAL))
        if flagged.any():
            reads_dv = np.any(rows_read(model, [(model.observation, flagged)], values).get("DV"))
            if not reads_dv or np.ptp(study.dv[rows][flagged]) == 0:
                flags[name] = float(usual[0])
    return flags
