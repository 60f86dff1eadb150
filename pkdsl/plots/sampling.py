"""The chains of a sampled fit."""

import numpy as np
from matplotlib.figure import Figure

from pkdsl.drawing import marks, style
from pkdsl.errors import UsageError
from pkdsl.model.parameters import named_parameters
from pkdsl.results.fit import Fit
from pkdsl.results.posterior import by_chain, drawn_places

MOST_PARAMETERS = 20
"""Of more than these, the ones with the fewest effective draws are shown."""


@style.styled()
def chains(fit: Fit) -> Figure:
    """Each parameter's draws in their order, with a colour for each chain."""
    if "draws" not in fit.sheets:
        raise UsageError("this fit has no draws: they come from METHOD = NUTS")
    named = named_parameters(fit.model)
    columns = {named[k]: name for name, k in drawn_places(fit.model).items() if k < len(named)}
    if not columns:
        raise UsageError("this fit sampled only its networks' weights")
    sizes = {p: fit.result[p.group][p.name]["ess"] for p in columns}
    kept = sorted(columns, key=sizes.__getitem__)[:MOST_PARAMETERS]
    figure, panels = style.panels(len(kept), columns=4, size=(2.3, 1.75))
    marks.few_ticks(panels)
    for axes, parameter in zip(panels, (p for p in columns if p in kept), strict=True):
        for draws in by_chain(fit.sheets["draws"], columns[parameter]):
            axes.plot(np.arange(1, len(draws) + 1), draws, linewidth=0.4, alpha=0.7)
        axes.set_title(marks.short(parameter.name, 22), fontsize=9)
    figure.supxlabel("Draw")
    note = f"The {len(kept)} of {len(columns)} parameters with the fewest effective draws"
    return marks.finish(figure, note if len(kept) < len(columns) else "")
