"""A search's page: its own part, and below it the best model's report."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from pkdsl.data.study import Columns
from pkdsl.drawing import style
from pkdsl.drawing.look import Look
from pkdsl.plots.networks import network_curves
from pkdsl.plots.report.page import html_template
from pkdsl.results.fit import Fit
from pkdsl.tools.report import make_report

REPLICATES = 200
"""Enough for a first look. `pkdsl report` takes more, and the time for an exact likelihood."""

SHOWN = 8
"""Of the rivals, and of the effects that were left out, before the rest is folded away."""


def report_page(
    best: Fit,
    summary: Mapping[str, Any],
    texts: Mapping[str, str],
    tables: Mapping[str, Sequence[Sequence[str]]],
    sheet: Columns,
    networks: Mapping[str, Fit],
    seed: int,
) -> str:
    figures = (np.char.mod("%.2f", sheet["bic"]), sheet["decision"])
    every = zip(
        *(sheet[name] for name in ("candidate", "step", "parent", "change")), *figures, strict=True
    )
    path = [int(row[0]) for row in tables["path"][1:]]
    own = html_template(Path(__file__).with_name("search.html.j2")).render(
        summary=summary,
        shown=SHOWN,
        every=[
            ("Candidate", "Step", "Parent", "Change", "BIC", "Decision"),
            *(
                [str(c).replace("nan", "") if k == 4 else c for k, c in enumerate(row)]
                for row in every
            ),
        ],
        course=_png(course_figure(sheet, path)),
        curves={part: _png(network_curves(fit)) for part, fit in networks.items()},
        **texts,
        **tables,
    )
    draws = {"percentiles": None, "replicates": REPLICATES, "seed": seed}
    page = make_report(best, None, look=Look(), force=False, checks_method=False, **draws).html
    return page.replace("<body>\n", f"<body>\n{own}", 1)


@style.styled()
def course_figure(sheet: Columns, path: Sequence[int]) -> Figure:
    """Each candidate's BIC above the winner's, on a scale that is linear only near 0."""
    figure, (axes,) = style.panels(size=(8.6, 3.2))
    numbers, kept = sheet["candidate"], np.array(path) - 1
    behind, is_network = sheet["bic"] - sheet["bic"][kept[-1]], sheet["step"] == "networks"
    is_ended = sheet["converged"].astype(bool)
    for chosen, label, colour, face in (
        (is_ended & ~is_network, "Fitted", style.GREY, style.GREY),
        (~is_ended & ~is_network, "Given up, or not converged", style.GREY, "none"),
        (is_network, "With a network", style.ORANGE, style.ORANGE),
    ):
        if chosen.any():
            axes.plot(numbers[chosen], behind[chosen], "o", ms=4, label=label, c=colour, mfc=face)
    axes.plot(numbers[kept], behind[kept], "o-", color=style.BLUE, markersize=5, label="The path")
    axes.set_yscale("symlog", linthresh=10)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.set_ylim(bottom=min(1.3 * np.nanmin(behind), -2))
    axes.set(xlabel="Candidate", ylabel="BIC above the best model's")
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with style.styled():
        figure.savefig(buffer, format="png")
    return buffer.getvalue()
