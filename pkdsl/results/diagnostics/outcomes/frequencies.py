"""The share of each category, or the mean and the share of zeros of a count, in bins."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from numbers import Integral

import numpy as np
from sympy import Expr

from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.model.families.contract import Scale
from pkdsl.model.units import labelled
from pkdsl.results.diagnostics.bins import Bins, binned
from pkdsl.results.diagnostics.measurements import Axis, Endpoint
from pkdsl.results.diagnostics.outcomes.panels import EXPOSURE_BINS, Panel, check_table
from pkdsl.results.diagnostics.outcomes.responses import Responses
from pkdsl.results.diagnostics.strata import strata_of
from pkdsl.simulation.kept import following_draws
from pkdsl.simulation.random_effects import streams
from pkdsl.simulation.simulator import Simulator

Statistic = tuple[str, str, Callable[[Floats], np.ndarray]]
"""Its name, its label, and what it is the mean of."""


def frequency_panels(
    responses: Responses,
    endpoint: Endpoint,
    by: str | None,
    against: str | None,
    bins: Bins,
    replicates: int,
    seed: int,
) -> Iterator[Panel]:
    """Against a variable of `$TABLE`, each replicate is binned by its own values of it."""
    axis, variable = _axis(responses, endpoint, against)
    simulated, exposures = _simulated(responses, variable, replicates, seed)
    if bins is None and axis.label not in (responses.time.label, responses.after_dose.label):
        bins = EXPOSURE_BINS
    statistics = _statistics(responses, endpoint, simulated)
    for stratum, members in strata_of(responses, endpoint.members, by):
        x = axis.values[members]
        if not (found := binned(x, bins)):
            continue
        own = x[None] if exposures is None else exposures[:, members]
        edges = np.array([(b.start, b.end) for b in found])
        if bins is None or isinstance(bins, Integral):
            edges[0, 0], edges[-1, 1] = -np.inf, np.inf
        edges[-1, 1] = np.nextafter(edges[-1, 1], np.inf)
        place: dict[str, object] = {
            "endpoint": endpoint.name,
            "stratum": stratum,
            "start": [b.start for b in found],
            "end": [b.end for b in found],
            "middle": [np.median(x[b.members]) for b in found],
            "samples": [len(b.members) for b in found],
        }
        is_there = ~np.isnan(simulated[:, members])
        inside = [(start <= own) & (own < end) & is_there for start, end in edges]
        for name, label, measure in statistics:
            values = measure(np.nan_to_num(simulated[:, members]))
            observed = [measure(responses.dv[members[b.members]]).mean() for b in found]
            with np.errstate(invalid="ignore"):
                means = [(values * mask).sum(axis=1) / mask.sum(axis=1) for mask in inside]
            table = check_table(place, name, np.array(observed), np.column_stack(means))
            yield Panel(table, axis.label, label, is_share=name != "mean")


def _axis(
    responses: Responses, endpoint: Endpoint, against: str | None
) -> tuple[Axis, Expr | None]:
    if against is None:
        has_times = np.ptp(responses.time.values[endpoint.members]) > 0
        against = "TIME" if has_times else _untimed(responses, endpoint)
    for name, variable in responses.fit.model.table:
        if name.upper() == against.upper() and name in responses.fit.sheets["table"]:
            values = responses.fit.sheets["table"][name][responses.rows]
            if not np.isfinite(values[endpoint.members]).all():
                raise UsageError(
                    f"{name} cannot be an axis: it is not a number at every observation"
                )
            return Axis(labelled(responses.fit.model, name), values), variable
    if against.upper() == "PRED" and _untimed(responses, endpoint) != "PRED":
        raise UsageError(
            "PRED cannot be the axis, since here it depends on the observations themselves;"
            " choose TIME, a column or a variable of $TABLE"
        )
    return responses.axis(against), None


def _untimed(responses: Responses, endpoint: Endpoint) -> str:
    """PRED, unless it is a likelihood or follows earlier values."""
    model = responses.fit.model
    follows = model.reads_previous or following_draws(model, responses.study)
    is_free = responses.outcome(endpoint) and not follows
    return "PRED" if is_free else "TIME"


def _statistics(responses: Responses, endpoint: Endpoint, simulated: Floats) -> list[Statistic]:
    if responses.scale(endpoint) is Scale.COUNT:
        zeros = partial(np.equal, 0)
        return [("mean", "Mean count", np.asarray), ("zeros", "Share of zeros", zeros)]
    values = np.union1d(responses.dv[endpoint.members], simulated[:, endpoint.members])
    values = values[~np.isnan(values)]
    shown = values[1:] if len(values) == 2 else values
    return [(f"share {v:g}", f"Share with DV = {v:g}", partial(np.equal, v)) for v in shown]


@lru_cache(maxsize=1)
def _simulated(
    responses: Responses, variable: Expr | None, replicates: int, seed: int
) -> tuple[Floats, Floats | None]:
    """`DV` and the variable, each as replicates by samples."""
    model, study = responses.estimated
    extras, subjects = [] if variable is None else [variable], np.arange(len(study.ids))
    simulator = Simulator(
        model, study, study.observed, extras=extras, times_events=model.has_dropout
    )
    batches = simulator.run(model, subjects, range(replicates * len(subjects)), streams(seed))
    values = np.concatenate(
        [np.column_stack([batch.dv_until_leaving(study), batch.extras]) for batch in batches]
    )
    values = values.reshape(replicates, -1, 1 + len(extras))[:, responses.has_y]
    return values[..., 0], values[..., 1] if extras else None
