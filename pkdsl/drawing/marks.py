"""What diagnostic figures draw alike: points, censored values, trends, titles and legends."""

import textwrap
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pkdsl.drawing import style
from pkdsl.engines.contract import Floats, Integers

SPAN = 0.5
"""The loess span: the fraction of the points that each local fit uses."""
FEWEST_FOR_TREND = 8
MANY_POINTS = 2000
"""More than these are drawn as an image in SVG and PDF files."""
INCHES_A_DECADE = 1.1
"""The width that the labels 1, 2 and 5 need on a log axis."""

CENSORED = {1: ("v", "Below the limit"), -1: ("^", "Above the limit")}


def points(
    axes: Axes,
    x: Floats,
    y: Floats,
    censored: Integers | None = None,
    color: str = style.BLUE,
    label: str = "",
    zorder: float = 2,
    marker: str = "o",
) -> None:
    """The more points, the smaller and fainter. A censored value is an open triangle."""
    crowding = float(np.clip(np.log10(max(len(x), 1) / 30) / 2.5, 0, 1))
    look: dict[str, Any] = {"markersize": 4.2 - 2.6 * crowding, "alpha": 0.8 - 0.6 * crowding}
    look |= {"linestyle": "", "zorder": zorder, "rasterized": len(x) > MANY_POINTS}
    sides = np.zeros(len(x)) if censored is None else censored
    measured = sides == 0
    axes.plot(x[measured], y[measured], marker=marker, color=color, mew=0, label=label, **look)
    for side, (triangle, name) in CENSORED.items():
        if (on_side := sides == side).any():
            axes.plot(
                x[on_side],
                y[on_side],
                marker=triangle,
                mfc="none",
                mec=style.INK,
                mew=0.6,
                label=name,
                **look,
            )


def trend(axes: Axes, x: Floats, y: Floats, log: str = "") -> None:
    """A local straight-line fit, on the log scale for the letters in `log`."""
    with np.errstate(all="ignore"):
        x, y = (np.log(v) if letter in log else v for letter, v in (("x", x), ("y", y)))
    known = np.isfinite(x + y)
    if known.sum() >= FEWEST_FOR_TREND and np.ptp(x[known]) > 0:
        curve = zip("xy", smoothed(x[known], y[known]), strict=True)
        axes.plot(*(np.exp(v) if k in log else v for k, v in curve), color=style.RED, label="Trend")


def smoothed(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Loess of degree 1, at up to 40 values of `x`."""
    places = np.unique(np.quantile(x, np.linspace(0, 1, 40), method="nearest"))
    nearest = min(len(x), max(FEWEST_FOR_TREND, int(SPAN * len(x)))) - 1
    fitted = []
    for place in places:
        bandwidth = np.partition(abs(x - place), nearest)[nearest] or 1e-9 * np.ptp(x)
        u = (x - place) / bandwidth
        weights = np.clip(1 - abs(u) ** 3, 0, None) ** 3
        centre, level = (np.average(v, weights=weights) for v in (u, y))
        slope = weights @ ((u - centre) * y) / (weights @ (u - centre) ** 2 + 1e-9)
        fitted.append(level - slope * centre)
    return places, np.array(fitted)


def reference(axes: Axes, level: float = 0.0, linestyle: str = "-") -> None:
    axes.axhline(level, color=style.GREY, linewidth=0.9, linestyle=linestyle, zorder=1.5)


def few_ticks(panels: Iterable[Axes]) -> None:
    """At most five ticks on each axis, for small panels."""
    for axes in panels:
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5, 10)))


def short(text: str, width: int = 28) -> str:
    """Users' text, on one line that fits a panel."""
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 1] + "…"


def finish(
    figure: Figure, *title: str, columns: int = 4, order: Callable[[str], int] | None = None
) -> Figure:
    """Add the title, from its parts that are not empty, and one legend for all panels."""
    figure.set_layout_engine("constrained", h_pad=0.08, w_pad=0.08)
    if text := ", ".join(filter(None, title)):
        figure.suptitle(textwrap.fill(text, int(11 * figure.get_figwidth()), max_lines=2))
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    entries = {label: entries[label] for label in sorted(entries, key=order)} if order else entries
    if len(entries) > 1:
        legend = figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
        for line in legend.get_lines():
            line.set(alpha=1, markersize=4)
    return figure


def off_scale(values: Floats, log: bool) -> str:
    """A title's note on what a log scale cannot show."""
    hidden = int((values <= 0).sum()) if log else 0
    return f"{hidden} of the values not shown (≤ 0)" if hidden else ""


def log_time(axes: Axes, times: Floats) -> None:
    """Make the horizontal axis logarithmic, over these times as far as they are positive."""
    axes.set_xlim(log_range(times, times))
    inches = axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi
    style.log_scale(axes, "x", widest=10 ** (inches / INCHES_A_DECADE))


def before_log_time(times: Floats, log: bool) -> str:
    """A title's note on the samples that a log time axis cannot show."""
    hidden = int((times <= 0).sum()) if log else 0
    return f"{hidden} of the samples not shown (time ≤ 0)" if hidden else ""


def ordinal(percentile: float) -> str:
    """`1st`, `2.5th`, `12th`."""
    ending = {1.0: "st", 2.0: "nd", 3.0: "rd"}.get(percentile % 10, "th")
    return f"{percentile:g}{'th' if 10 < percentile < 14 else ending}"


def on_scale(values: Floats, log: bool) -> Floats:
    return np.where(values > 0, values, np.nan) if log else values


def log_range(observed: Floats, *shown: Floats) -> tuple[float, float]:
    """Limits for a log axis, down to a tenth of what was observed at most: predictions near zero
    would otherwise squeeze the data flat."""
    everything = np.concatenate(shown)
    positive, measured = everything[everything > 0], observed[observed > 0]
    if not (measured.size and positive.size):
        return 0.1, 10.0
    high = positive.max()
    low = max(positive.min(), min(measured.min(), high) / 10)
    margin = max((high / low) ** 0.05, 1.05)
    return low / margin, high * margin
