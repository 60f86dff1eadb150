"""The visual predictive check."""

import textwrap
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.ticker import PercentFormatter

from pkdsl.drawing import marks, style
from pkdsl.drawing.look import Look
from pkdsl.plots import bands
from pkdsl.plots.outcomes import draw_panels, grid_shape
from pkdsl.results.diagnostics.measurements import Measurements, measurements_of
from pkdsl.results.diagnostics.predictive import (
    SIDES,
    Check,
    Stratum,
    predictive_check,
    statistic_name,
)
from pkdsl.results.fit import Fit

_FRACTION_COLORS = {1: style.GREEN, -1: style.PURPLE}
FRACTION_HEIGHT = 0.4
"""The height of the censored fraction's panel, relative to the panel above it."""
RISK_HEIGHT = 0.6
"""Inches for the numbers at risk."""
_SIZES = {1: (8.8, 4.2), 2: (4.6, 3.4), 3: (3.6, 3.0), 4: (2.8, 2.7)}
"""A panel's inches, by the number of columns."""


def vpc(
    fit: Fit,
    endpoint: object = None,
    *,
    log: bool | None = None,
    log_time: bool = False,
    xlabel: str | None = None,
    ylabel: str | None = None,
    **options: Any,
) -> Figure:
    """The figure of `pkdsl.vpc`, with its options."""
    check = predictive_check(fit, endpoint=endpoint, **options)
    return check_figure(measurements_of(fit), check, Look(log, log_time, xlabel, ylabel))


@style.styled()
def check_figure(samples: Measurements, check: Check, look: Look) -> Figure:
    """The continuous endpoints come first, and the others below them."""
    figure = Figure(layout="constrained")
    sizes, parts = [], []
    if check.strata:
        columns, heights = _grid(check)
        width, height = _SIZES[columns]
        sizes.append((width * columns, height * sum(heights)))
        parts.append(partial(_draw_strata, samples=samples, check=check, look=look))
    if check.panels:
        rows, columns = grid_shape(check.panels)
        width, height = _SIZES[columns]
        height += RISK_HEIGHT * any(panel.curve for panel in check.panels)
        sizes.append((width * columns, height * rows))
        own = look._replace(ylabel=None) if check.strata else look
        parts.append(partial(draw_panels, panels=check.panels, look=own))
    across, down = zip(*sizes, strict=True)
    figure.set_size_inches(max(across), sum(down) + 0.6)
    grid = figure.add_gridspec(len(parts), 1, height_ratios=down)
    for k, draw in enumerate(parts):
        draw(figure, grid[k])
    return marks.finish(figure, columns=3, order=_legend_rank)


def _grid(check: Check) -> tuple[int, list[float]]:
    """The number of columns, and the relative height of each row."""
    count = len(check.strata)
    per_endpoint = max(np.unique([s.endpoint.name for s in check.strata], return_counts=True)[1])
    columns = min(3, per_endpoint if per_endpoint > 1 else count)
    columns = 2 if count == 4 else columns
    rows = -(-count // columns)
    has_fractions = any(stratum.limits for stratum in check.strata)
    return columns, [1, FRACTION_HEIGHT][: 1 + has_fractions] * rows


def _draw_strata(
    figure: Figure, area: SubplotSpec, samples: Measurements, check: Check, look: Look
) -> None:
    columns, heights = _grid(check)
    has_fractions = any(stratum.limits for stratum in check.strata)
    grid = area.subgridspec(len(heights), columns, height_ratios=heights)
    first: dict[str, Axes] = {}
    for k, stratum in enumerate(check.strata):
        row, column = k // columns * (1 + has_fractions), k % columns
        place = grid[row : row + 1 + (has_fractions and not stratum.limits), column]
        axes = figure.add_subplot(place, sharey=first.get(stratum.endpoint.name))
        first.setdefault(stratum.endpoint.name, axes)
        logged = samples.suits_log(stratum.endpoint) if look.log is None else look.log
        if look.log_time:
            times = [np.append(s.points[0], s.table["middle"]) for s in _siblings(check, stratum)]
            marks.log_time(axes, np.concatenate(times))
        if logged:
            _log_axis(axes, check, stratum)
        _percentiles(axes, stratum, logged, check)
        if not (logged or check.corrected):
            _crop_below_limit(axes, check, stratum)
        label = marks.short(samples.label(stratum.endpoint), 35)
        axes.set_ylabel(look.ylabel or label + "\n(prediction-corrected)" * check.corrected)
        if stratum.limits:
            axes.tick_params(labelbottom=False)
            axes = figure.add_subplot(grid[row + 1, column], sharex=axes)
            _fractions(axes, stratum)
        against = samples.axis_label(check.against, stratum.endpoint)
        axes.set_xlabel(look.xlabel or marks.short(against, 40))


def _legend_rank(label: str) -> int:
    return 0 if label.startswith("Observed") else 1 if label.startswith("Simulated") else 2


def _siblings(check: Check, stratum: Stratum) -> list[Stratum]:
    return [s for s in check.strata if s.endpoint.name == stratum.endpoint.name]


def _log_axis(axes: Axes, check: Check, stratum: Stratum) -> None:
    siblings = _siblings(check, stratum)
    table = pd.concat(s.table for s in siblings)
    table = table[~table["statistic"].isin(SIDES.values())]
    observed = np.concatenate([s.points[1] for s in siblings])
    axes.set_ylim(marks.log_range(observed, observed, table["lower"], table["upper"]))
    style.log_scale(axes)


def _crop_below_limit(axes: Axes, check: Check, stratum: Stratum) -> None:
    """Simulated logarithms fall without end below the limit, and would squeeze the data flat."""
    siblings = _siblings(check, stratum)
    limits = [s.limits[1] for s in siblings if 1 in s.limits]
    if limits and stratum is siblings[-1]:
        observed = np.concatenate([limits, *(s.points[1] for s in siblings)])
        high = np.nanmax(np.concatenate([observed, *(s.table["upper"] for s in siblings)]))
        low = observed.min() - (high - observed.min()) / 2
        if axes.get_ylim()[0] < low:
            axes.set_ylim(low, high + (high - low) / 20)


def _percentiles(axes: Axes, stratum: Stratum, log: bool, check: Check) -> None:
    (x, y), corrected = stratum.points, check.corrected
    log_time = axes.get_xscale() == "log"
    marks.points(
        axes,
        marks.on_scale(x, log_time),
        marks.on_scale(y, log),
        color=style.GREY,
        label="Observations",
        zorder=0.8,
    )
    outer = ", ".join(marks.ordinal(p) for p in check.percentiles if p != 50) + " percentile"
    for percentile in sorted(check.percentiles, key=lambda p: p == 50):
        is_median = percentile == 50
        name, color, linestyle = (
            ("median", style.ORANGE, "-") if is_median else (outer, style.BLUE, "--")
        )
        table = stratum.table[stratum.table["statistic"] == statistic_name(percentile)]
        bands.band(axes, table, color, f"Simulated {name} (95% CI)")
        bands.observed(axes, table, linestyle, f"Observed {name}", log)
    bands.bin_edges(axes, stratum.table)
    for limit in () if corrected else stratum.limits.values():
        axes.axhline(
            limit, color=style.INK, linewidth=0.8, linestyle=":", label="Limit of quantification"
        )
    scope = "measured values only" if corrected and stratum.limits else ""
    parts = stratum.endpoint.name, stratum.name, scope, marks.off_scale(y, log)
    title = ", ".join(filter(None, [*parts, marks.before_log_time(x, log_time)]))
    axes.set_title(textwrap.fill(title, 42 if len(check.strata) > 1 else 90, max_lines=2))


def _fractions(axes: Axes, stratum: Stratum) -> None:
    for side in stratum.limits:
        table = stratum.table[stratum.table["statistic"] == SIDES[side]]
        label = f"Simulated fraction {SIDES[side]} (95% CI)"
        bands.band(axes, table, _FRACTION_COLORS[side], label)
        bands.observed(axes, table, "-", "", False)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_ylabel("Censored")
