"""The columns that say what a row measures."""

import numpy as np

from pkdsl.data.reading.sources import cell_text
from pkdsl.data.records.dataset import STANDARD
from pkdsl.data.records.usage import usage_of
from pkdsl.data.study import Study
from pkdsl.model.functions import Comparison, symbol
from pkdsl.model.ir import Model

MOST_ENDPOINTS = 10
"""A column of `$ERROR` with more values than this is a covariate, and does not mark endpoints.
A column that no condition reads can mark them only as a multiplier of 0 or 1."""


def endpoint_columns(model: Model, study: Study) -> list[str]:
    """`DVID`, `CMT` if `$ERROR` reads it, and any flag there that changes within a subject."""
    import pandas as pd

    usage = usage_of(model)
    code = [assignment.value for assignment in model.code if assignment.block == "ERROR"]
    direct = {s for value in code for s in value.free_symbols}
    compared = {s for value in code for test in value.atoms(Comparison) for s in test.free_symbols}
    flags = [
        name
        for name in sorted(usage.by_observation - usage.by_equations - {"DVID"})
        if symbol(name) in direct and (name == "CMT" or name not in STANDARD)
    ]
    rows = np.flatnonzero(study.records["evid"] == 0)
    same_subject = np.diff(np.searchsorted(study.starts, rows, side="right")) == 0
    found = []
    for name in (name for name in ("DVID", *flags) if name in study.headers):
        codes, values = pd.factorize(study.column(name)[rows])
        most = MOST_ENDPOINTS if symbol(name) in compared else 2
        changes = len(values) <= most and (np.diff(codes) != 0)[same_subject].any()
        if changes or (name in STANDARD and len(values) > 1):
            found.append(name)
    return found


def only_endpoint(study: Study, rows: np.ndarray) -> str:
    """The `DVID`, or else the `CMT`, of samples that all measure the same; or nothing."""
    for name in (name for name in ("DVID", "CMT") if name in study.headers):
        return next(filter(None, map(cell_text, study.column(name)[rows][:1].tolist())), "")
    return ""
