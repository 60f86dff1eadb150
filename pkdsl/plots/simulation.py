"""Percentile bands of simulated profiles."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pkdsl.drawing import marks, style
from pkdsl.drawing.look import Look
from pkdsl.model.ir import Model
from pkdsl.model.units import labelled

DECADES = 1e4
"""A log axis reaches this far below the highest value, since a profile falls without end."""


class Panel(NamedTuple):
    title: str
    curves: np.ndarray
    """A row for each time: the time, the median, and the chosen percentiles."""
    endpoint: str
    """Panels of one endpoint share their vertical axis."""


@style.styled()
def bands_figure(
    panels: Sequence[Panel], model: Model, percentiles: Sequence[float], look: Look
) -> Figure:
    size = (7.0, 4.2) if len(panels) == 1 else (4.2, 3.2)
    figure, axes = style.panels(len(panels), columns=2 if len(panels) == 4 else 3, size=size)
    first: dict[str, Axes] = {}
    for panel, ax in zip(panels, axes, strict=True):
        if first.setdefault(panel.endpoint, ax) is not ax:
            ax.sharey(first[panel.endpoint])
        curves = panel.curves[panel.curves[:, 0] > 0] if look.log_time else panel.curves
        if look.log_time:
            marks.log_time(ax, curves[:, 0])
        if look.log:
            values = np.concatenate(
                [p.curves[:, 1:] for p in panels if p.endpoint == panel.endpoint]
            )
            floor = np.array([10 * values.max() / DECADES])
            ax.set_ylim(marks.log_range(floor, values.ravel()))
            style.log_scale(ax)
            curves = np.column_stack([curves[:, 0], curves[:, 1:].clip(min=ax.get_ylim()[0] / 2)])
        _draw(ax, curves, percentiles)
        ax.set(
            title=marks.short(panel.title, 55),
            xlabel=look.xlabel or labelled(model, "TIME", "Time"),
            ylabel=look.ylabel or labelled(model, "IPRED", endpoint=panel.endpoint),
        )
    figure.suptitle(textwrap.fill(model.title, 80, max_lines=2))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _draw(axes: Axes, curves: np.ndarray, percentiles: Sequence[float]) -> None:
    """The median is a line. The other percentiles pair up as bands, from the outside in."""
    time, median, *others = curves.T
    varies = (np.ptp(curves[:, 1:], axis=1) > 0).any()
    label, marker = "Median" if varies else "Prediction", "o" if len(time) < 20 else ""
    axes.plot(time, median, color=style.BLUE, marker=marker, markersize=3, label=label)
    rest = [(marks.ordinal(p), y) for p, y in zip(percentiles, others, strict=True) if p != 50]
    for k in reversed(range((len(rest) + 1) // 2 * varies)):
        (low, lower), (high, upper) = rest[k], rest[-1 - k]
        if low == high:
            axes.plot(time, lower, "--", color=style.BLUE, linewidth=1, label=f"{low} percentile")
        else:
            label, alpha = f"{low} to {high} percentile", min(0.15 * (k + 1), 0.5)
            axes.fill_between(time, lower, upper, alpha=alpha, label=label, color=style.BLUE, lw=0)
