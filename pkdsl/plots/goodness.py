"""Goodness of fit: observations against predictions, and the residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from pkdsl.drawing import marks, style
from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.model.families.contract import Scale
from pkdsl.results.diagnostics.measurements import Endpoint, Measurements, measurements_of
from pkdsl.results.diagnostics.npde import sample_npde
from pkdsl.results.diagnostics.outcomes.responses import Responses, chosen_endpoints, responses_of
from pkdsl.results.fit import Fit

Z_95 = 1.96


def view(fit: Fit, endpoint: object, log: bool | None) -> tuple[Measurements, Endpoint, bool]:
    """By default the first endpoint, on the scale that suits it."""
    samples = measurements_of(fit)
    chosen = samples.chosen(endpoint)[0]
    return samples, chosen, samples.suits_log(chosen) if log is None else log


def _any_view(fit: Fit, endpoint: object, log: bool | None) -> tuple[Measurements, Endpoint, bool]:
    """As `view`, but the endpoint may also be a category, a count or an event."""
    continuous, others = chosen_endpoints(fit, endpoint)
    if continuous or responses_of(fit).outcome(others[0]) is None:
        return view(fit, endpoint, log)
    return responses_of(fit), others[0], bool(log)


@style.styled()
def predictions(fit: Fit, endpoint: object = None, *, log: bool | None = None) -> Figure:
    """Observations against PRED and, if the subjects differ from it, against IPRED.

    With censored values there is no trend: that of the others alone would be biased.
    """
    samples, chosen, log = view(fit, endpoint, log)
    rows = chosen.members
    dv, censored = samples.dv[rows], samples.censored[rows]
    unit = f", {samples.unit(chosen)}".rstrip(", ")
    columns = {f"Population prediction (PRED{unit})": samples.pred[rows]}
    if samples.has_etas:
        columns[f"Individual prediction (IPRED{unit})"] = samples.ipred[rows]
    figure, panels = style.panels(len(columns), size=(3.9, 4.1))
    for axes, (label, x) in zip(panels, columns.items(), strict=True):
        limits = (
            marks.log_range(dv, dv, *columns.values()) if log else _range(dv, *columns.values())
        )
        axes.plot(limits, limits, color=style.GREY, linewidth=0.9, label="Identity")
        marks.points(axes, marks.on_scale(x, log), marks.on_scale(dv, log), censored)
        if not censored.any():
            marks.trend(axes, x[x >= limits[0]], dv[x >= limits[0]], "xy" * log)
        axes.set(
            xlim=limits, ylim=limits, xlabel=label, ylabel=marks.short(samples.label(chosen), 45)
        )
        style.log_scale(axes, "xy" * log)
    hidden = marks.off_scale(np.min([dv, *columns.values()], axis=0), log)
    return marks.finish(figure, chosen.name, hidden)


def _range(*columns: Floats) -> tuple[float, float]:
    low, high = np.nanmin(columns), np.nanmax(columns)
    margin = 0.04 * (high - low or abs(high) or 1)
    return low - margin, high + margin


def residual_columns(
    samples: Measurements,
    endpoint: Endpoint,
    replicates: int | None,
    seed: int | None,
    npde: bool = True,
) -> dict[str, Floats]:
    """CWRES and NPDE. Without etas CWRES is IWRES, and a fit by LOSS has no NPDE.

    A `Y ~` has quantile residuals in place of CWRES, and NPDE only if it is continuous.
    """
    columns = {"CWRES": samples.cwres} if samples.has_etas else {"IWRES": samples.iwres}
    if np.isfinite(samples.rqr[endpoint.members]).any():
        columns = {"Quantile residual": samples.rqr}
    if npde and not isinstance(samples, Responses) and not samples.fit.model.settings.loss:
        columns["NPDE"] = sample_npde(samples.fit, replicates, seed)
    return columns


@style.styled()
def residuals(
    fit: Fit,
    endpoint: object = None,
    *,
    log: bool | None = None,
    log_time: bool = False,
    npde: bool = True,
    replicates: int | None = None,
    seed: int | None = None,
) -> Figure:
    """CWRES and NPDE against time, time after dose and PRED. `log` is the scale of PRED."""
    samples, chosen, log = _any_view(fit, endpoint, log)
    if isinstance(samples, Responses) and samples.scale(chosen) is Scale.EVENT:
        raise UsageError("an event's time is its outcome, so its residuals have no trend to show")
    rows, against = chosen.members, samples.axes(chosen)
    columns = residual_columns(samples, chosen, replicates, seed, npde)
    size = (3.9 if len(against) < 3 else 3.0, 2.7 if len(columns) > 1 else 3.2)
    figure, panels = style.panels(
        len(columns) * len(against), columns=len(against), size=size, sharey="row"
    )
    cells = ((name, y[rows], axis) for name, y in columns.items() for axis in against)
    for axes, (name, y, axis) in zip(panels, cells, strict=True):
        is_time = axis is not against[-1]
        logged = log_time if is_time else log
        x = marks.on_scale(axis.values[rows], logged)
        known = np.isfinite(x + y)
        if logged and is_time:
            marks.log_time(axes, x)
        elif logged:
            axes.set_xlim(limits := marks.log_range(samples.dv[rows], x))
            style.log_scale(axes, "x")
            known &= x >= limits[0]
        marks.points(axes, x[known], y[known], samples.censored[rows][known])
        if np.isfinite(y[samples.censored[rows] != 0]).all():
            marks.trend(axes, x[known], y[known], "x" * logged)
        _guides(axes, y)
        label = marks.short(samples.axis_label(axis.label, chosen), 35)
        axes.set(xlabel=label, ylabel=name if axis is against[0] else "")
    hidden = marks.before_log_time(samples.time.values[rows], log_time and len(against) > 1)
    return marks.finish(figure, chosen.name, hidden)


def _guides(axes: Axes, residuals: Floats) -> None:
    marks.reference(axes)
    for level in -Z_95, Z_95:
        marks.reference(axes, level, "--")
    extent = 1.08 * max(3.0, abs(residuals[np.isfinite(residuals)]).max(initial=0))
    axes.set_ylim(-extent, extent)


@style.styled()
def distribution(
    fit: Fit,
    endpoint: object = None,
    *,
    npde: bool = True,
    replicates: int | None = None,
    seed: int | None = None,
) -> Figure:
    """The residuals' quantiles against those of the standard normal distribution."""
    samples, chosen, _ = _any_view(fit, endpoint, False)
    columns = residual_columns(samples, chosen, replicates, seed, npde)
    known = {name: y[chosen.members] for name, y in columns.items()}
    known = {name: np.sort(y[np.isfinite(y)]) for name, y in known.items() if np.isfinite(y).any()}
    if not known:
        raise UsageError("every observation is censored, so there are no residuals")
    figure, panels = style.panels(len(known), size=(3.9, 3.1))
    for axes, (name, y) in zip(panels, known.items(), strict=True):
        x = ndtri((np.arange(len(y)) + 0.5) / len(y))
        axes.plot(x[[0, -1]], x[[0, -1]], color=style.GREY, linewidth=0.9)
        marks.points(axes, x, y)
        title = f"mean {y.mean():z.2f}, variance {y.var(ddof=len(y) > 1):.2f}"
        axes.set(xlabel="Standard normal quantile", ylabel=name, title=title)
    return marks.finish(figure, chosen.name)
