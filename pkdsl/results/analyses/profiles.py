"""Profile likelihoods of a fit's parameters, and the intervals that they give."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from pkdsl.data.study import as_frame
from pkdsl.output.tables import table_lines
from pkdsl.results.analyses.analysis import Analysis

if TYPE_CHECKING:
    import pandas as pd

PLOT = "profile.png"
FILES = ("intervals.csv", "profile.csv", "summary.json", PLOT)


@dataclass(frozen=True, eq=False, repr=False)
class ProfileLikelihood(Analysis):
    """What `pkdsl.profile` returns. Tables are DataFrames."""

    @property
    def lower_ofv(self) -> float | None:
        """The lowest OFV that was met, if it is below the fit's."""
        return self.result["lower_ofv"]

    @cached_property
    def intervals(self) -> "pd.DataFrame":
        """By parameter: `estimate, lower, upper`, with NaN where the data give no limit."""
        return as_frame(self.sheets["intervals"]).set_index("parameter")

    @cached_property
    def points(self) -> "pd.DataFrame":
        """A row for each refit: `parameter, value, ofv, rise, converged`."""
        return as_frame(self.sheets["profile"]).astype({"converged": bool})

    def __repr__(self) -> str:
        rows = [("Parameter", "Estimate", "Lower", "Upper")]
        for name, *numbers in zip(*self.sheets["intervals"].values(), strict=True):
            estimate, lower, upper = (f"{n:.4g}" if n == n else "none" for n in numbers)
            rows.append((name, estimate, lower, upper))
        lines = ["Profile likelihood: 95% intervals, where the OFV has risen by 3.84", ""]
        lines += table_lines(rows, right=range(1, 4), has_header=True)
        if any("none" in row[2:] for row in rows):
            lines += ["", "none: no limit was found short of the parameter's own bound."]
        first = (
            [f"{self.warnings[0][0].upper()}{self.warnings[0][1:]}.", ""]
            if self.lower_ofv is not None
            else []
        )
        return "\n".join([*first, *lines])
