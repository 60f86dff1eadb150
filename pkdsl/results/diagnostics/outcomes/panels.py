"""What the check of one statistic holds, whatever the kind of endpoint."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pkdsl.engines.contract import Floats, Integers
from pkdsl.results.diagnostics.replicates import INTERVAL

EXPOSURE_BINS = 6
"""An exposure has no planned values to keep together, so its bins are equally full."""


class Curve(NamedTuple):
    """The observed steps of an endpoint with events."""

    times: Floats
    values: Floats
    at_risk: Callable[[Floats], Integers]


class Panel(NamedTuple):
    table: pd.DataFrame
    """A row for each bin or time, with the columns of any visual predictive check."""
    against: str
    label: str
    is_share: bool
    curve: Curve | None = None
    """For events over time. `samples` is then the number at risk."""


def check_table(
    place: dict[str, object], statistic: str, observed: Floats, simulated: Floats
) -> pd.DataFrame:
    """`simulated` is replicates by bins, with NaN where a replicate has nothing in a bin."""
    bounds = np.nanquantile(simulated, list(INTERVAL.values()), axis=0, method="weibull")
    figures = {"statistic": statistic, "observed": observed}
    return pd.DataFrame(place | figures | dict(zip(INTERVAL, bounds, strict=True)))
