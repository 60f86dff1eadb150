"""`pkdsl.npde`, which is a function only and no command."""

import numpy as np
import pandas as pd

from pkdsl.inputs.arguments import FitLike, read_fit
from pkdsl.results.diagnostics.measurements import measurements_of
from pkdsl.results.diagnostics.npde import sample_npde


def npde(fit: FitLike, *, replicates: int | None = None, seed: int | None = None) -> pd.Series:
    """Normalised prediction distribution errors, by the rows of `fit.table`."""
    found = read_fit(fit)
    samples, values = measurements_of(found), np.full(len(found.study.records), np.nan)
    samples.chosen(None)
    values[samples.rows] = sample_npde(found, replicates, seed)
    return pd.Series(values, name="NPDE")
