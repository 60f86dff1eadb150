"""Profile likelihoods of a fit's parameters, and the intervals that they give."""

import json
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pkdsl.data import write_csv
from pkdsl.data.study import Columns, as_frame
from pkdsl.output.tables import table_lines

if TYPE_CHECKING:
    import pandas as pd

PLOT = "profile.png"
FILES = ("intervals.csv", "profile.csv", "summary.json", PLOT)


@dataclass(frozen=True, eq=False, repr=False)
class ProfileLikelihood:
    """What `pkdsl.profile` returns. Tables are DataFrames."""

    result: dict[str, Any]
    """What `summary.json` holds."""
    sheets: dict[str, Columns]
    """By file, without `.csv`."""

    @property
    def warnings(self) -> list[str]:
        return self.result["warnings"]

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

    def write(self, folder: Path) -> None:
        for name, columns in self.sheets.items():
            write_csv(columns, folder / f"{name}.csv")
        text = json.dumps(self.result, indent=2, allow_nan=False)
        (folder / "summary.json").write_text(text + "\n", encoding="utf-8")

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

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
