"""The groups of a check that is made `by` a column."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pkdsl.engines.contract import Integers
from pkdsl.errors import UsageError
from pkdsl.results.diagnostics.bins import binned
from pkdsl.results.diagnostics.measurements import Measurements, levels

MOST_STRATA = 9
THIRDS = 3
"""A numeric column with more than `MOST_STRATA` values is cut into this many groups."""


def strata_of(
    samples: Measurements, members: Integers, by: str | None, at_baseline: bool = False
) -> Iterator[tuple[str, Integers]]:
    if by is None:
        yield "", members
        return
    values = samples.column(by, at_baseline)[members]
    count = len(pd.unique(values))
    if count <= MOST_STRATA:
        yield from ((f"{by} {level}", members[places]) for level, places in levels(values))
        return
    if values.dtype == object or by.upper() == "ID":
        raise UsageError(f"{by} has {count} values, too many for strata: at most {MOST_STRATA}")
    known = np.isfinite(values)
    for group in binned(values[known], THIRDS):
        held = values[known][group.members]
        yield f"{by} {held.min():.4g} to {held.max():.4g}", members[known][group.members]
    if not known.all():
        yield f"{by} missing", members[~known]
