"""A statistic of a visual predictive check: the replicates' band, and the observed line."""

import pandas as pd
from matplotlib.axes import Axes

from pkdsl.drawing import marks, style


def band(axes: Axes, table: pd.DataFrame, color: str, label: str, steps: bool = False) -> None:
    if axes.get_yscale() == "log":
        table = table.assign(**table[["lower", "upper"]].clip(lower=axes.get_ylim()[0] / 2))
    if len(table) > 1:
        axes.fill_between(
            table["middle"],
            table["lower"],
            table["upper"],
            color=color,
            alpha=0.35,
            linewidth=0,
            step="post" if steps else None,
            label=label,
        )
    else:
        axes.vlines(
            table["middle"],
            table["lower"],
            table["upper"],
            color=color,
            alpha=0.35,
            linewidth=14,
            label=label,
        )


def observed(axes: Axes, table: pd.DataFrame, linestyle: str, label: str, log: bool) -> None:
    """A statistic that is outside its interval gets a ring."""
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
