"""The course of the estimation."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pkdsl.drawing import marks, style
from pkdsl.errors import UsageError
from pkdsl.results.fit import Fit

MOST_PARAMETERS = 19
"""Of more than these, the ones that were still moving most in the second half are shown."""


@style.styled()
def convergence(fit: Fit) -> Figure:
    """The OFV and the estimates at each iteration."""
    trace = dict(fit.sheets["trace"])
    iterations, ofv = trace.pop("iteration"), trace.pop("ofv")
    if len(iterations) < 2:
        raise UsageError("this fit has no iterations to show")
    late = {n: np.ptp(v[len(v) // 2 :]) / (abs(v).max() or 1) for n, v in trace.items()}
    kept = set(sorted(late, key=late.__getitem__, reverse=True)[:MOST_PARAMETERS])
    columns = {"OFV": ofv} | {name: values for name, values in trace.items() if name in kept}
    size = (2.3, 1.75) if len(columns) > 4 else (2.4, 2.2) if len(columns) > 1 else (4.5, 2.8)
    figure, panels = style.panels(len(columns), columns=4, size=size)
    marks.few_ticks(panels)
    for axes, (name, values) in zip(panels, columns.items(), strict=True):
        axes.plot(iterations, values, color=style.INK if values is ofv else style.BLUE)
        axes.set_title(marks.short(name, 22), fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=(1, 2, 5, 10)))
    figure.supxlabel("Iteration")
    note = f"The {len(kept)} of {len(trace)} parameters that settled last"
    return marks.finish(figure, note if len(kept) < len(trace) else "")
