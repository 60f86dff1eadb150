"""Percentile bands of simulated profiles."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pkdsl.drawing import style


class Panel(NamedTuple):
    title: str
    curves: np.ndarray
    """A row for each time: the time, and the percentiles 5, 25, 50, 75 and 95."""
    endpoint: object
    """Panels of one endpoint share their vertical axis."""


@style.styled()
def bands_figure(panels: Sequence[Panel], title: str) -> Figure:
    size = (7.0, 4.2) if len(panels) == 1 else (4.2, 3.2)
    figure, axes = style.panels(len(panels), columns=2 if len(panels) == 4 else 3, size=size)
    first: dict[object, Axes] = {}
    for panel, ax in zip(panels, axes, strict=True):
        if first.setdefault(panel.endpoint, ax) is not ax:
            ax.sharey(first[panel.endpoint])
        time, lowest, low, median, high, highest = panel.curves.T
        varies = (highest > lowest).any()
        label, marker = "Median" if varies else "Prediction", "o" if len(time) < 20 else ""
        ax.plot(time, median, color=style.BLUE, marker=marker, markersize=3, label=label)
        if varies:
            shade: dict[str, Any] = {"color": style.BLUE, "linewidth": 0}
            ax.fill_between(time, low, high, alpha=0.3, label="25th to 75th percentile", **shade)
            ax.fill_between(time, lowest, highest, alpha=0.15, label="5th to 95th", **shade)
        ax.set(title=panel.title, xlabel="Time", ylabel="IPRED")
    figure.suptitle(textwrap.fill(title, 80, max_lines=2))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
