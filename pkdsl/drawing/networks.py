"""Networks' curves, and derivatives along trajectories."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pkdsl.data.study import Columns
from pkdsl.drawing import style

PANEL = (4.6, 3.4)
COVERAGE_BINS = 40
COVERAGE_HEIGHT = 0.18
"""The fraction of a panel's height that is kept for the histogram of the observations."""


@style.styled()
def curves_figure(views: Mapping[str, Any], label: Callable[[str], str] = str) -> Figure:
    """From each network's `View`: a panel for its surface if it has one, and for each slice.

    `label` gives an axis its text from a name of the model.
    """
    parts = [(name, p) for name, view in views.items() for p in (view.surface, *view.slices) if p]
    figure, panels = style.panels(len(parts), size=PANEL)
    has_legend = False
    for axes, (name, part) in zip(panels, parts, strict=True):
        if part is views[name].surface:
            _draw_surface(axes, label(name), *part._replace(inputs=[*map(label, part.inputs)]))
            axes.set(title=f"Network {name}, with the observations")
            continue
        (_draw_categories if part.is_categorical else draw_curve)(axes, part.curve)
        title = ", ".join(filter(None, [f"Network {name}", part.held]))
        axes.set(title=title, **axis_labels(name, part.curve, label))
        if not (has_legend or part.is_categorical):
            has_legend = bool(axes.legend(fontsize=8))
    return figure


def axis_labels(network: str, curve: Columns, label: Callable[[str], str]) -> dict[str, str]:
    return {"xlabel": label(curve["input"][0]), "ylabel": label(network)}


def _draw_surface(
    axes: Axes,
    output: str,
    inputs: Sequence[str],
    grids: Sequence[np.ndarray],
    outputs: np.ndarray,
    observed: np.ndarray,
) -> None:
    filled = axes.contourf(*grids, outputs, levels=12, cmap="viridis")
    axes.figure.colorbar(filled, ax=axes, label=output)
    axes.set(xlabel=inputs[0], ylabel=inputs[1])
    axes.autoscale(False)
    distinct = np.unique(observed, axis=1)
    size = 12 if distinct.shape[1] < 200 else 4
    axes.scatter(
        distinct[0], distinct[1], s=size, color="white", edgecolors=style.INK, linewidths=0.4
    )


def _draw_categories(axes: Axes, curve: Columns) -> None:
    """A point with its 95% interval for each, since the network means nothing between them."""
    values, outputs = curve["value"], curve["output"]
    axes.axhline(0, color=style.GREY, linewidth=0.6)
    axes.vlines(values, curve["lower"], curve["upper"], color=style.BLUE, alpha=0.5, linewidth=3)
    axes.plot(values, outputs, "o", color=style.BLUE)
    labels = (f"{v:g}\nn = {n:,}" for v, n in zip(values, curve["observations"], strict=True))
    axes.set_xticks(values, labels)
    axes.set_xlim(values[0] - 0.5, values[-1] + 0.5)


def draw_curve(axes: Axes, curve: Columns) -> None:
    values = curve["value"]
    axes.axhline(0, color=style.GREY, linewidth=0.6)
    axes.plot(values, curve["output"], color=style.BLUE, label="estimate")
    if np.isfinite(curve["se"]).any():
        band = curve["lower"], curve["upper"]
        axes.fill_between(values, *band, color=style.BLUE, alpha=0.2, lw=0, label="95% band")
    low, high = axes.get_ylim()
    axes.set_ylim(low - COVERAGE_HEIGHT * (high - low), high)
    counts, edges = np.histogram(values, COVERAGE_BINS, weights=curve["observations"])
    axes.stairs(
        0.8 * COVERAGE_HEIGHT * np.sqrt(counts / max(counts.max(), 1)),
        edges,
        fill=True,
        color=style.GREY,
        alpha=0.5,
        transform=axes.get_xaxis_transform(),
        label="observations",
    )


@style.styled()
def derivatives_figure(
    trajectories: Columns, compartments: Sequence[str], label: Callable[[str], str] = str
) -> Figure:
    """A panel for each compartment: its derivative against its amount, a line for each subject."""
    figure, panels = style.panels(len(compartments), size=PANEL)
    for axes, name in zip(panels, compartments, strict=True):
        own = trajectories["compartment"] == name
        rows = {column: values[own] for column, values in trajectories.items()}
        opacity = 1.0 if len(set(rows["ID"])) <= 6 else 0.5
        axes.axhline(0, color=style.GREY, linewidth=0.6)
        axes.ticklabel_format(axis="x", scilimits=(-3, 5))  # longer labels would run together
        axes.plot(*_unbroken_lines(rows), color=style.BLUE, linewidth=1, alpha=opacity)
        axes.set(
            title=f"Derivative against state: {name}", xlabel=label(name), ylabel=f"DADT({name})"
        )
    return figure


def _unbroken_lines(rows: Columns) -> np.ndarray:
    """Amounts and derivatives, with NaN between subjects and where a dose makes either jump."""
    points, steps = np.array([rows["amount"], rows["derivative"]]), np.diff(rows["TIME"])
    jumps = abs(np.diff(points))
    jumps[0] = abs(np.diff(points[0]) - steps * (points[1, 1:] + points[1, :-1]) / 2)
    sizes = np.nan_to_num(abs(points)).max(axis=1, initial=0) * [0.02, 0.25]
    breaks = (rows["ID"][1:] != rows["ID"][:-1]) | (steps < 0) | (sizes < jumps.T).any(axis=1)
    return np.insert(points, np.flatnonzero(breaks) + 1, np.nan, axis=1)
