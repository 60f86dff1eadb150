"""The groups that `--by COLUMN` makes, in every command."""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pkdsl.data.outcomes import subjects_of
from pkdsl.data.study import Study

MOST_STRATA = 9
THIRDS = 3
"""A numeric column with more than `MOST_STRATA` values is cut into this many groups."""


def filled_column(study: Study, name: str, at_baseline: bool = False) -> np.ndarray:
    """By row. A gap takes the subject's value before it, or else after it."""
    values = pd.Series(study.column(name))
    if name.upper() in ("AMT", "RATE", "DUR", "II"):
        values = values.where(values != 0)
    owners = subjects_of(study)
    filled: np.ndarray = values.groupby(owners).ffill().groupby(owners).bfill().to_numpy()
    return filled[study.starts[owners]] if at_baseline else filled


def strata(study: Study, name: str, at_baseline: bool = False) -> np.ndarray | pd.Categorical:
    """Each row's value of the column, or for a continuous column its third, as `54.6 to 66`.

    Each value counts once for a subject, so that the thirds do not lean to the richly sampled.
    """
    values = filled_column(study, name, at_baseline)
    if values.dtype == object or name.upper() == "ID":
        return values
    sampled = np.isin(study.records["evid"], (0, 2)) & np.isfinite(values)
    met = np.unique([values[sampled], subjects_of(study)[sampled]], axis=1)[0]
    if len(np.unique(met)) <= MOST_STRATA:
        return values
    cuts = equal_cuts(met, THIRDS)
    ends = [(met[first], met[last - 1]) for first, last in pairwise([0, *cuts, len(met)])]
    distinct = np.unique(ends)
    digits = next(d for d in range(4, 18) if len({f"{x:.{d}g}" for x in distinct}) == len(distinct))
    names = [f"{low:.{digits}g} to {high:.{digits}g}" for low, high in ends]
    codes = np.where(np.isnan(values), -1, np.searchsorted(met[cuts], values, side="right"))
    return pd.Categorical.from_codes(codes, pd.Index(names), ordered=True)


def equal_cuts(ordered: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """The places between distinct values that are nearest to giving groups of equal size."""
    places = np.flatnonzero(np.diff(ordered)) + 1
    if count > len(places):
        return places
    targets = np.arange(1, count) * len(ordered) / count
    return np.unique(places[np.searchsorted((places[1:] + places[:-1]) / 2, targets)])
