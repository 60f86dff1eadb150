"""A statistic of a visual predictive check: the replicates' band, and the observed line."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pkdsl.drawing import marks, style


def band(axes: Axes, table: pd.DataFrame, color: str, label: str, steps: bool = False) -> None:
    table = after_time_zero(axes, table)
    if axes.get_yscale() == "log":
        table = table.assign(**table[["lower", "upper"]].clip(lower=axes.get_ylim()[0] / 2))
    ends = table["middle"], table["lower"], table["upper"]
    look: dict[str, Any] = {"color": color, "alpha": 0.35, "label": label}
    if len(table) > 1:
        axes.fill_between(*ends, linewidth=0, step="post" if steps else None, **look)
    else:
        axes.vlines(*ends, linewidth=14, **look)


def bin_edges(axes: Axes, table: pd.DataFrame) -> None:
    """Short ticks that hang from the top of the panel."""
    edges = np.union1d(table["start"], table["end"])
    axes.plot(
        edges,
        np.ones(len(edges)),
        linestyle="",
        marker="|",
        markersize=10,
        color=style.INK,
        transform=axes.get_xaxis_transform(),
        scalex=False,
        label="Bin edges",
    )


def after_time_zero(axes: Axes, table: pd.DataFrame) -> pd.DataFrame:
    """The bins that the horizontal axis can show."""
    return table[table["middle"] > 0] if axes.get_xscale() == "log" else table


def observed(axes: Axes, table: pd.DataFrame, linestyle: str, label: str, log: bool) -> None:
    """A statistic that is outside its interval gets a ring."""
    table = after_time_zero(axes, table)
    x, y = table["middle"].to_numpy(), marks.on_scale(table["observed"].to_numpy(), log)
    axes.plot(
        x, y, linestyle, marker=".", markersize=5, color=style.INK, linewidth=1.2, label=label
    )
    if (outside := ((y < table["lower"]) | (y > table["upper"])).to_numpy()).any():
        axes.plot(
            x[outside],
            y[outside],
            "o",
            mfc="none",
            mec=style.RED,
            mew=1.3,
            markersize=8,
            label="Outside its interval",
        )
