"""The panels of a visual predictive check for categories, counts and events."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.ticker import MaxNLocator

from pkdsl.drawing import marks, style
from pkdsl.drawing.look import Look
from pkdsl.plots import bands
from pkdsl.results.diagnostics.outcomes.panels import Curve, Panel

BAND = "Simulated (95% interval)"


def grid_shape(panels: Sequence[Panel]) -> tuple[int, int]:
    """Rows and columns. Where they fit, a stratum's statistics share a row."""
    statistics = len({(p.label, p.table["endpoint"][0]) for p in panels})
    columns = statistics if 1 < statistics <= 4 else 2 if len(panels) == 4 else min(3, len(panels))
    return math.ceil(len(panels) / columns), columns


def draw_panels(figure: Figure, place: SubplotSpec, panels: Sequence[Panel], look: Look) -> None:
    grid = place.subgridspec(*grid_shape(panels))
    first: dict[tuple[str, str], Axes] = {}
    curves = []
    for k, panel in enumerate(panels):
        endpoint, stratum = panel.table["endpoint"][0], panel.table["stratum"][0]
        like = first.get((endpoint, panel.label))
        axes = figure.add_subplot(grid[k], sharex=like, sharey=like)
        first.setdefault((endpoint, panel.label), axes)
        times = panel.table["middle"].repeat(panel.table["samples"]).to_numpy()
        hidden = marks.before_log_time(times, look.log_time and panel.curve is None)
        axes.set_title(marks.short(", ".join(filter(None, (endpoint, stratum))), 45))
        if hidden and k == 0:
            figure.suptitle(f"In the first panel, {hidden}", fontsize=9)
        axes.set(
            xlabel=look.xlabel or marks.short(panel.against, 40), ylabel=look.ylabel or panel.label
        )
        if panel.is_share:
            axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:z.4g}%")
        if panel.curve is None:
            if look.log_time:
                marks.log_time(
                    axes, np.concatenate([p.table["middle"] for p in panels if not p.curve])
                )
            bands.band(axes, panel.table, style.BLUE, BAND)
            bands.observed(axes, panel.table, "-", "Observed", log=False)
            bands.bin_edges(axes, panel.table)
        else:
            _curve(axes, panel.table, panel.curve)
            curves.append((axes, panel.curve))
    for axes, curve in curves:  # Shared axes have their ticks only now.
        _numbers_at_risk(axes, curve)


def _curve(axes: Axes, table: pd.DataFrame, curve: Curve) -> None:
    times, values, end = curve.times, curve.values, table["middle"].max()
    shown = times <= end
    # Where events are seen only at visits, every replicate's curve is level between them too.
    is_by_visit = bool(np.isin(times[shown], [0, *table["middle"]]).all())
    bands.band(axes, table, style.BLUE, BAND, steps=is_by_visit)
    x, y = np.append(times[shown], end), np.append(values[shown], values[shown][-1])
    axes.plot(x, y, drawstyle="steps-post", color=style.INK, linewidth=1.2, label="Observed")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 2.5, 5, 10)))


def _numbers_at_risk(axes: Axes, curve: Curve) -> None:
    ticks = axes.get_xticks()
    ticks = ticks[(ticks >= 0) & (ticks <= axes.get_xlim()[1])]
    counts = axes.secondary_xaxis(-0.24)
    counts.set_ticks(ticks, [str(count) for count in curve.at_risk(ticks)], color=style.BLUE)
    counts.set_xlabel("Number at risk", color=style.BLUE, labelpad=1)
    counts.tick_params(length=0)
    counts.spines["bottom"].set_visible(False)
