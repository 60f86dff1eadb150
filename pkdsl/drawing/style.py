"""The look that all figures share. Nothing here touches pyplot or the user's own settings.

Draw and save inside `styled()`, which also serves as a decorator: matplotlib reads its settings
when it makes each piece of text, and they are what keeps a `$` in users' text from being parsed.
`wrap=True` parses it regardless: break long text with `textwrap`.
"""

import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from pkdsl.errors import UsageError

BLUE, RED, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, GREY, INK = "#CC79A7", "#56B4E9", "#8C8C8C", "#222222"
PALETTE = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY, INK)
"""Okabe and Ito's colours, which stay apart under the common kinds of colour blindness."""

FORMATS = (".png", ".svg", ".pdf")

_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.color": "#E8E8E8",
    "font.size": 9,
    "figure.titlesize": 11,
    "figure.labelsize": 10,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "savefig.dpi": 150,
    "pdf.fonttype": 42,  # TrueType, since many journals refuse matplotlib's Type 3 fonts
    "svg.hashsalt": "pkdsl",
}


def styled() -> Any:
    """A context, or a decorator, in which figures take the shared look."""
    return matplotlib.rc_context(_SETTINGS)


def panels(
    count: int = 1, *, columns: int = 3, size: tuple[float, float] = (4.2, 3.2), **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels of `size` inches, by rows. `sharing` is `sharex`, `sharey`."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for position in range(count, len(axes)):
        axes[position].remove()
        axes[position - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def log_scale(axes: Axes, which: str = "y", widest: float = 300) -> None:
    """Make "x", "y" or "xy" logarithmic, with plain numbers: matplotlib's own are mathtext.

    Over a range of more than the factor `widest`, only the powers of ten are marked.
    """
    for letter in which:
        axes.set(**{f"{letter}scale": "log"})
        axis = axes.xaxis if letter == "x" else axes.yaxis
        low, high = sorted(axis.get_view_interval())
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < widest * low else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


def check_format(path: Path) -> None:
    """Refuse a name that says no format that figures are saved in."""
    if path.suffix.lower() not in FORMATS:
        raise UsageError(f"{path}: a figure's name must end in one of {', '.join(FORMATS)}")


def save(figure: Figure, path: Path) -> None:
    """Write the figure in the format that the name says."""
    check_format(path)
    with styled():
        figure.savefig(path)
