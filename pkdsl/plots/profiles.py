"""The figure of `profile`: the rise of the OFV against each parameter."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pkdsl.data.study import Columns
from pkdsl.drawing import style
from pkdsl.model.ir import Model
from pkdsl.model.units import labelled

PANEL = (2.7, 2.1)
"""Inches."""


@style.styled()
def profile_figure(sheets: Mapping[str, Columns], threshold: float, model: Model) -> Figure:
    intervals, points = sheets["intervals"], sheets["profile"]
    count = len(intervals["parameter"])
    figure, panels = style.panels(count, columns=4, size=PANEL, sharey=True)
    for axes, (name, estimate, *limits) in zip(
        panels, zip(*intervals.values(), strict=True), strict=True
    ):
        own = points["parameter"] == name
        values, rises, converged = (points[key][own] for key in ("value", "rise", "converged"))
        is_wide = values.min() > 0 and values.max() > 100 * values.min()
        axes.plot(*_between(values, rises, estimate), color=style.BLUE)
        axes.plot(values[converged], rises[converged], "o", color=style.BLUE, markersize=3)
        axes.plot(values[~converged], rises[~converged], "x", color=style.RED)
        axes.axhline(threshold, color=style.GREY, linestyle="--", linewidth=1)
        axes.vlines(limits, 0, threshold, color=style.GREY, linewidth=1)
        axes.set_xlabel(labelled(model, name))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        if is_wide:
            style.log_scale(axes, "x")
    panels[0].set_ylim(min(0, points["rise"].min()) - 0.25, 1.4 * threshold)
    for axes in panels[::4]:
        axes.set_ylabel("Rise of the OFV")
    return figure


def _between(
    values: np.ndarray, rises: np.ndarray, estimate: float
) -> tuple[np.ndarray, np.ndarray]:
    """The signed root of the rise is nearly straight, and so is what is interpolated."""
    if rises.min() < 0:
        return values, rises
    scale, back = (np.log, np.exp) if values.min() > 0 else (np.asarray, np.asarray)
    x = np.interp(
        np.linspace(0, len(values) - 1, 12 * len(values) - 11), range(len(values)), scale(values)
    )
    return back(x), np.interp(x, scale(values), np.sign(values - estimate) * np.sqrt(rises)) ** 2
