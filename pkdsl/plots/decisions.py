"""The figures of `dose` and `derive`: chances against the dose, and the forest plot."""

import textwrap
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from pkdsl.data.reading.sources import cell_text
from pkdsl.drawing import style
from pkdsl.errors import UsageError
from pkdsl.model.ir import Model
from pkdsl.model.units import labelled, unit_of
from pkdsl.output.numbers import plain

EQUIVALENCE = (0.8, 1.25)
_RATIO_TICKS = ((0.5, 0.67, 0.8, 1, 1.25, 1.5, 2), (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20))


@style.styled()
def chances_figure(table: pd.DataFrame, best: int | None, title: str, model: Model) -> Figure:
    figure, (axes,) = style.panels(size=(6.4, 4.2))
    places = table.dose
    if not pd.api.types.is_numeric_dtype(places):
        codes, names = pd.factorize(table.dose)
        places = pd.Series(codes, table.index)
        axes.set_xticks(range(len(names)), names)
    else:
        axes.xaxis.set_major_formatter(FuncFormatter(lambda dose, _: plain(dose)))
        axes.locator_params(axis="x", nbins=5 if places.max() >= 1e5 else "auto")
    for (every, rows), colour in zip(table.groupby("every"), cycle(style.PALETTE), strict=False):
        rows = rows.loc[places[rows.index].sort_values().index]
        x, label = places[rows.index], f"every {every:g} {unit_of(model, 'TIME')}"
        axes.plot(x, rows.probability, "o-", color=colour, markersize=3.5, label=label)
        if len(rows) > 1:
            axes.fill_between(x, rows.lower, rows.upper, color=colour, alpha=0.15, linewidth=0)
        else:
            axes.vlines(x, rows.lower, rows.upper, color=colour)
    if best is not None:
        ring = {"s": 110, "facecolors": "none", "edgecolors": style.INK, "zorder": 3}
        axes.scatter(places[best], table.probability[best], label="best", **ring)  # type: ignore[arg-type]
    label = "Chance" + ", with its 95% interval" * bool(table.lower.notna().any())
    axes.set(xlabel=labelled(model, "AMT", "Dose"), ylabel=label, ylim=(-0.03, 1.04))
    axes.set_title(textwrap.fill(title, 70))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right center")
    return figure


@style.styled()
def forest_figure(table: pd.DataFrame, model: Model) -> Figure:
    """A panel for each quantity, with its ratios to the reference subject."""
    varied = table[table.covariate.notna()]
    if varied.empty:
        raise UsageError("a forest plot needs a covariate that varies; give one, as in --at WT=50")
    groups = list(varied.groupby("quantity", sort=False))
    first = groups[0][1]
    # A gap parts one covariate's rows from the next's.
    y = np.arange(len(first)) + 0.5 * pd.factorize(first.covariate)[0]
    figure, panels = style.panels(len(groups), columns=2, size=(4.6, 1.3 + 0.27 * y[-1] + 0.4))
    figure.set_layout_engine("constrained", wspace=0.08)
    labels = [
        f"{name} {cell_text(value)} {unit_of(model, name)}".strip()
        for name, value in zip(first.covariate, first.value, strict=True)
    ]
    ratios = varied[["ratio", "ratio_lower", "ratio_upper"]].to_numpy(float)
    ratios = np.append(ratios[np.isfinite(ratios)], EQUIVALENCE)
    for axes, (name, rows) in zip(panels, groups, strict=True):
        axes.axvspan(*EQUIVALENCE, color=style.GREY, alpha=0.18, linewidth=0)
        axes.axvline(1, color=style.INK, linewidth=0.8)
        axes.hlines(y, rows.ratio_lower, rows.ratio_upper, color=style.BLUE)
        axes.plot(rows.ratio, y, "o", color=style.BLUE, markersize=4.5)
        _ratio_scale(axes, ratios.min(), ratios.max())
        axes.set_yticks(y, labels)
        reference = table.estimate[table.quantity == name].iloc[0]
        title = f"{name}, reference {plain(reference, 3)} {unit_of(model, str(name))}"
        axes.set(ylim=(y[-1] + 0.7, -0.7), title=textwrap.fill(title, 45))
        axes.set_xlabel("Ratio to the reference")
        numbers = axes.secondary_yaxis("right")
        numbers.set_ticks(y, [_figures(row) for row in rows.itertuples()])
        numbers.tick_params(length=0)
        numbers.spines["right"].set_visible(False)
    figure.supxlabel(table.attrs["source"], fontsize=8, color=style.GREY)
    figure.suptitle(
        textwrap.fill(f"Reference: {table.attrs['reference']}", 50 * min(2, len(groups)))
    )
    return figure


def _ratio_scale(axes: Axes, low: float, high: float) -> None:
    """Logarithmic, so that a half lies as far out as a double, unless a quantity changes sign."""
    if low <= 0:
        return
    margin = (high / low) ** 0.06
    axes.set_xlim(low / margin, high * margin)
    style.log_scale(axes, "x")
    if high / low < 30:
        axes.set_xticks(
            [t for t in _RATIO_TICKS[int(high / low > 4)] if low / margin < t < high * margin]
        )
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(NullLocator())


def _figures(row: object) -> str:
    ratio, lower, upper = (getattr(row, name) for name in ("ratio", "ratio_lower", "ratio_upper"))
    return f"{ratio:.2f}" * pd.notna(ratio) + f" ({lower:.2f} to {upper:.2f})" * pd.notna(lower)
