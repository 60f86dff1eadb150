"""Learned curves with something over them: candidate formulas, or a bootstrap's band."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from pkdsl.data.study import Columns
from pkdsl.drawing import style
from pkdsl.drawing.networks import axis_labels, draw_curve
from pkdsl.results.networks import POINTS

PANEL = (5.4, 4.6)
_COLOURS = (style.RED, style.GREEN, style.ORANGE, style.PURPLE, style.INK)


class Line(NamedTuple):
    label: str
    outputs: np.ndarray
    is_exact: bool
    """False for a candidate that changes the model's structure: its line is an approximation."""


class Panel(NamedTuple):
    name: str
    curve: Columns
    """One input's part of `Fit.curves`."""
    lines: Sequence[Line] = ()


@style.styled()
def candidates_figure(panels: Sequence[Panel], title: str, label: Callable[[str], str]) -> Figure:
    figure, all_axes = style.panels(len(panels), columns=2, size=PANEL)
    for axes, (name, curve, lines) in zip(all_axes, panels, strict=True):
        exact = [line.outputs for line in lines[:1] if line.is_exact]
        axes.update_datalim([(curve["value"][0], f(y)) for y in exact for f in (np.min, np.max)])
        draw_curve(axes, curve)
        for rank, (line, colour) in enumerate(zip(lines, _COLOURS, strict=False)):
            look: dict[str, Any] = {"color": colour, "lw": 0.9 if rank else 2, "zorder": 10 - rank}
            dashes = "-" if line.is_exact else "--"
            axes.plot(curve["value"], line.outputs, dashes, label=line.label, **look)
        axes.set(title=f"Network {name}", **axis_labels(name, curve, label))
        axes.legend(fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.16))
    figure.suptitle(title)
    return figure


def bands_figure(bands: Columns, label: Callable[[str], str]) -> Figure:
    """From the columns of `bands.csv`."""
    panels = []
    for first in range(0, len(bands["value"]), POINTS):
        curve = {name: column[first : first + POINTS] for name, column in bands.items()}
        panels.append(Panel(curve["network"][0], curve | {"se": curve["sd"]}))
    return candidates_figure(panels, "Bootstrap bands", label)
