"""The OFV of held-out subjects, for one fit or several."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pkdsl.data.study import as_frame
from pkdsl.output.tables import table_lines
from pkdsl.results.analyses.analysis import Analysis
from pkdsl.results.storage.checksums import checksum

if TYPE_CHECKING:
    import pandas as pd

FILES = ("folds.csv", "subjects.csv", "summary.json")

_FIGURES = {
    "ofv": ("OFV of the fit", "{:.2f}"),
    "held_out": ("Held-out OFV", "{:.2f}"),
    "difference": ("Difference", "{:+.2f}"),
    "se": ("SE", "{:.2f}"),
}


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Analysis):
    """What `pkdsl.cv` returns. Tables are DataFrames."""

    @property
    def converged(self) -> bool:
        """Whether every refit did."""
        return self.result["converged"]

    @cached_property
    def table(self) -> "pd.DataFrame":
        """By fit: its own `ofv`, `held_out`, and the `difference` from the first with its `se`."""
        import pandas as pd

        rows = self.result["fits"]
        return pd.DataFrame.from_dict(rows, orient="index")[list(_FIGURES)].astype(float)

    @cached_property
    def folds(self) -> "pd.DataFrame":
        """`fit, fold, subjects, ofv`: how many subjects were held out, and their OFV."""
        return as_frame(self.sheets["folds"])

    @cached_property
    def subjects(self) -> "pd.DataFrame":
        """`fit, fold, ID, ofv, extrapolated`, for each subject when it was held out."""
        return as_frame(self.sheets["subjects"])

    def _summary(self) -> dict[str, Any]:
        return self.result | {"checksum": checksum(self.result)}

    def __repr__(self) -> str:
        rows = summary_rows(self.result)
        table = table_lines(rows, right=range(1, len(rows[0])), has_header=True)
        return "\n".join([title(self.result), "", *table]).rstrip()


def title(result: Mapping[str, Any]) -> str:
    return f"Cross-validation in {result['folds']} folds of subjects (seed {result['seed']})"


def summary_rows(result: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """A header, and the cells of each fit."""
    keys = list(_FIGURES)[: 4 if len(result["fits"]) > 1 else 2]
    rows = [("Fit", *(_FIGURES[key][0] for key in keys))]
    for name, row in result["fits"].items():
        cells = ("" if row[key] is None else _FIGURES[key][1].format(row[key]) for key in keys)
        rows.append((name, *cells))
    return rows


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def stored_summary(folder: Path, digest: str) -> dict[str, Any] | None:
    """None unless the folder holds the unedited summary of a run on the fit with this digest."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        result = json.loads((folder / "summary.json").read_bytes())
        is_whole = result.pop("checksum") == checksum(result)
        if is_whole and any(row["digest"] == digest for row in result["fits"].values()):
            return result
    return None
