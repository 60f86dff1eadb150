"""The numbers of a visual predictive check.

Observations and replicates go through the same steps, so under the model an observed statistic lies
within the replicates' 95% interval 95% of the time.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import UsageError
from pkdsl.model.families.contract import Scale
from pkdsl.results.diagnostics.bins import Bin, Bins, binned
from pkdsl.results.diagnostics.measurements import Axis, Endpoint, Measurements, measurements_of
from pkdsl.results.diagnostics.outcomes.events import event_panels
from pkdsl.results.diagnostics.outcomes.frequencies import frequency_panels
from pkdsl.results.diagnostics.outcomes.panels import Panel
from pkdsl.results.diagnostics.outcomes.responses import chosen_endpoints, responses_of
from pkdsl.results.diagnostics.replicates import (
    FEWEST_REPLICATES,
    INTERVAL,
    chosen_seed,
    replicate_count,
    replicated,
)
from pkdsl.results.diagnostics.strata import strata_of
from pkdsl.results.fit import Fit
from pkdsl.simulation.percentiles import chosen_percentiles

log = logging.getLogger("pkdsl")

PERCENTILES = (5, 50, 95)
SIDES = {1: "below", -1: "above"}
"""The fractions of censored values, by `CENS`."""

MOST_INFLATION = 10
"""Prediction correction shifts a sample whose scaled error would be this many times the median."""


class Stratum(NamedTuple):
    endpoint: Endpoint
    name: str
    table: pd.DataFrame
    """A row for each bin and statistic."""
    points: tuple[Floats, Floats]
    """The measured observations, as they were binned and corrected."""
    limits: dict[int, float]
    """By `CENS`, the limit at which everything was censored."""


@dataclass(frozen=True, eq=False)
class Check:
    strata: list[Stratum]
    against: str
    corrected: bool
    panels: list[Panel]
    """Of the endpoints that are categories, counts or events. The strata are of the others."""
    percentiles: Sequence[float] = PERCENTILES

    @property
    def table(self) -> pd.DataFrame:
        tables = [stratum.table for stratum in self.strata] + [panel.table for panel in self.panels]
        return pd.concat(tables, ignore_index=True)


def predictive_check(
    fit: Fit,
    *,
    endpoint: object = None,
    by: str | None = None,
    against: str | None = None,
    bins: Bins = None,
    corrected: bool = False,
    percentiles: Any = None,
    replicates: int | None = None,
    seed: int | None = None,
    follow_up: str | None = None,
) -> Check:
    samples, responses = measurements_of(fit), responses_of(fit)
    endpoints, others = chosen_endpoints(fit, endpoint)
    panels: list[Panel] = []
    if follow_up and Scale.EVENT not in map(responses.scale, others):
        raise UsageError("--follow-up is for the rows of a Y ~ EVENT, and there are none")
    if corrected and not endpoints:
        raise UsageError("categories, counts and events have no prediction correction; use --by")
    if percentiles is not None and not endpoints:
        raise UsageError(
            "--percentiles is for a continuous Y, not for categories, counts or events"
        )
    percentiles = chosen_percentiles(percentiles, PERCENTILES)
    for other in others:
        choices = by, against, bins, replicate_count(fit, replicates), chosen_seed(fit, seed)
        if responses.scale(other) is Scale.EVENT:
            panels += event_panels(responses, other, *choices, follow_up)
        else:
            panels += frequency_panels(responses, other, *choices)
    if not endpoints:
        if not panels:
            raise UsageError(f"no observation lies within the bins {bins}")
        return Check([], panels[0].against, corrected, panels)
    axis = samples.axis(against or ("TIME" if np.ptp(samples.time.values) > 0 else "PRED"))
    groups = [
        (one, name, [b._replace(members=members[b.members]) for b in found])
        for one in endpoints
        for name, members in strata_of(samples, one.members, by)
        if (found := binned(axis.values[members], bins))
    ]
    used = sum(len(b.members) for *_, found in groups for b in found)
    if not used:
        raise UsageError(f"no observation lies within the bins {bins} of {axis.label}")
    if left_out := sum(len(one.members) for one in endpoints) - used:
        log.warning(f"{left_out} observations lie outside the bins, and are left out")
    _warn_of_likelihood_rows(samples)
    simulated = replicated(fit, replicates, seed, fit.model.has_dropout)
    strata = [
        _stratum(samples, simulated, axis, corrected, percentiles, *group) for group in groups
    ]
    return Check(strata, axis.label, corrected, panels, percentiles)


def _warn_of_likelihood_rows(samples: Measurements) -> None:
    """Unless `DVID` or `CMT` shows them to be another endpoint, they may be censored values."""
    study = samples.study
    rows = np.flatnonzero(study.observed)[~samples.has_y & ~responses_of(samples.fit).has_y]
    for column in (study.column(name) for name in ("DVID", "CMT") if name in study.headers):
        rows = rows[pd.Series(column[rows]).isin(column[samples.rows])]
    if rows.size:
        log.warning(
            f"{len(rows)} observations with a LIKELIHOOD are left out. If they are censored values"
            " of Y, that biases the check: mark them with CENS instead"
        )


def _stratum(
    samples: Measurements,
    simulated: Floats,
    axis: Axis,
    corrected: bool,
    percentiles: Sequence[float],
    endpoint: Endpoint,
    name: str,
    bins: list[Bin],
) -> Stratum:
    """A censored observation counts as infinite, which keeps its rank. Correction would lose
    that rank, so it leaves out whatever is beyond a limit, in the replicates too."""
    limits = _limits(samples, np.concatenate([b.members for b in bins]))
    is_signed = (samples.pred[endpoint.members] < 0).mean() > 0.01
    shifts = bool(is_signed or samples.log_unit(endpoint))
    rows, xs, ys = [], [], []
    for start, end, members in bins:
        values = np.vstack([samples.dv[members], simulated[:, members]])
        present = np.maximum((~np.isnan(values)).sum(axis=1), 1)
        beyond = {side: side * values < side * limit for side, limit in limits.items()}
        for side, is_beyond in beyond.items():
            is_beyond[0] |= samples.censored[members] == side
            if corrected:
                values[is_beyond] = np.nan
            else:
                values[0, is_beyond[0]] = -side * np.inf
        if corrected:
            values = _corrected(values, samples.design_pred[members], simulated[:, members], shifts)
        statistics = dict(
            zip(map(statistic_name, percentiles), _percentiles(values, percentiles), strict=True)
        )
        statistics |= {
            SIDES[side]: is_beyond.sum(axis=1) / present for side, is_beyond in beyond.items()
        }
        place = {"endpoint": endpoint.name, "stratum": name, "start": start, "end": end}
        place |= {"middle": np.median(axis.values[members]), "samples": len(members)}
        for statistic, estimates in statistics.items():
            row = place | {"statistic": statistic, "observed": estimates[0]}
            rows.append(row | _interval(estimates[1:]))
        measured = np.isfinite(values[0]) & (samples.censored[members] == 0)
        xs.append(axis.values[members][measured])
        ys.append(values[0, measured])
    points = np.concatenate(xs), np.concatenate(ys)
    return Stratum(endpoint, name, pd.DataFrame(rows), points, limits)


def _limits(samples: Measurements, members: Integers) -> dict[int, float]:
    """The data do not say which limit a measured row had, so the strictest serves for all."""
    limits = {}
    for side in SIDES:
        known = np.unique(samples.dv[members][samples.censored[members] == side])
        if known.size:
            limits[side] = float(known[-1 if side > 0 else 0])
        if known.size > 1:
            log.warning(
                f"the limits of quantification range from {known[0]:g} to {known[-1]:g}: the check"
                f" censors everything {SIDES[side]} {limits[side]:g}; --by can keep assays apart"
            )
    return limits


def _corrected(values: Floats, pred: Floats, simulated: Floats, shifts: bool) -> Floats:
    """Bergstrand and others (2011): scaled to the bin's median PRED, or shifted to it.

    A sample whose PRED is zero, as before any dose, stays as it is. One whose PRED is small beside
    an additive error is shifted, since scaling would inflate that error.
    """
    if shifts:
        return values + (np.median(pred) - pred)
    scaled = np.flatnonzero(pred > 0)
    if not scaled.size:
        return values
    target = np.median(pred[scaled])
    low, high = np.quantile(simulated[:, scaled], [0.05, 0.95], axis=0)
    spread = (high - low) / pred[scaled]
    is_noise = (low < 0) & (spread > MOST_INFLATION * np.median(spread))
    noise, scaled = scaled[is_noise], scaled[~is_noise]
    values[:, noise] += target - pred[noise]
    values[:, scaled] *= target / pred[scaled]
    return values


def _interval(estimates: Floats) -> dict[str, float]:
    """With Weibull's plotting positions, a new replicate falls within it 95% of the time."""
    known = estimates[~np.isnan(estimates)]
    if len(known) < FEWEST_REPLICATES:
        return dict.fromkeys(INTERVAL, np.nan)
    bounds = np.quantile(known, list(INTERVAL.values()), method="weibull")
    return dict(zip(INTERVAL, bounds, strict=True))


def statistic_name(percentile: float) -> str:
    return f"p{percentile:g}"


def _percentiles(values: Floats, percentiles: Sequence[float]) -> Floats:
    """Of each row's values that are not NaN. NaN where a percentile needs an infinite value."""
    ordered, counts = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1)
    places = np.outer(np.maximum(counts - 1, 0), np.divide(percentiles, 100))
    low, high = (np.take_along_axis(ordered, f(places).astype(int), 1) for f in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        result = low + (places % 1) * (high - low)
    return np.where(np.isfinite(result), result, np.nan).T
