"""Samples of a fit's estimates, from the bootstrap or SIR, and the intervals that they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pkdsl.data.study import Columns, as_frame
from pkdsl.engines.networks.learned import Learned
from pkdsl.model.parameters import named_parameters, with_parameters
from pkdsl.output.tables import table_lines
from pkdsl.results.analyses.analysis import Analysis
from pkdsl.results.fit import Fit
from pkdsl.results.networks import POINTS, as_sheet

if TYPE_CHECKING:
    import pandas as pd

FILES = ("samples.csv", "intervals.csv", "summary.json")

QUANTILES = {"median": 0.5, "lower": 0.025, "upper": 0.975}


@dataclass(frozen=True, eq=False, repr=False)
class Samples(Analysis):
    """What `pkdsl.bootstrap` and `pkdsl.sir` return. Tables are DataFrames."""

    title: str

    @property
    def seed(self) -> int:
        return self.result["seed"]

    @cached_property
    def samples(self) -> "pd.DataFrame":
        """A row for each sample: `sample, converged, ofv` and the estimated parameters."""
        return as_frame(self.sheets["samples"]).astype({"converged": bool})

    @cached_property
    def intervals(self) -> "pd.DataFrame":
        """By parameter: `estimate, median, lower, upper, sd`. The interval holds 95%."""
        return as_frame(self.sheets["intervals"]).set_index("parameter")

    @cached_property
    def bands(self) -> "pd.DataFrame | None":
        """The 95% band of each network's curve."""
        return as_frame(self.sheets["bands"]) if "bands" in self.sheets else None

    def __repr__(self) -> str:
        rows: list[tuple[str, ...]] = [("Parameter", "Estimate", "Median", "95% interval", "SD")]
        for name, *numbers in zip(*self.sheets["intervals"].values(), strict=True):
            estimate, median, lower, upper, sd = (f"{n:.4g}" if n == n else "" for n in numbers)
            rows.append((name, estimate, median, lower and f"{lower} to {upper}", sd))
        return "\n".join(
            [self.title, "", *table_lines(rows, right=range(1, 5), has_header=True)]
        ).rstrip()


def estimated_places(fit: Fit) -> dict[str, int]:
    """The parameters that the fit estimated, with their places in the parameter vector."""
    named = enumerate(named_parameters(fit.model))
    return {p.name: k for k, p in named if not fit.result[p.group][p.name]["fixed"]}


def sample_sheet(fit: Fit, rows: Mapping[int, Mapping[str, Any]]) -> Columns:
    """From `converged` and, unless the sample failed outright, its `ofv` and parameter `values`."""
    columns: Columns = {
        "sample": np.array(list(rows), int),
        "converged": np.array([row["converged"] for row in rows.values()], bool),
        "ofv": np.array([row.get("ofv", np.nan) for row in rows.values()], float),
    }
    for name, k in estimated_places(fit).items():
        values = [row["values"][k] if "values" in row else np.nan for row in rows.values()]
        columns[f"{name}_PARAMETER" if name in columns else name] = np.array(values, float)
    return columns


def interval_sheet(fit: Fit, samples: Columns, without: Sequence[str] = ()) -> Columns:
    """From the samples that converged. The parameters in `without` get no interval."""
    places, named = estimated_places(fit), named_parameters(fit.model)
    kept = samples["converged"]
    values = np.array([column[kept] for column in list(samples.values())[3:]])
    values = values.reshape(len(places), int(kept.sum())).T
    values[:, [name in without for name in places]] = np.nan
    return {
        "parameter": np.array(list(places), object),
        "estimate": np.array([named[k].value for k in places.values()]),
        **summary_statistics(values),
    }


def band_sheet(fit: Fit, vectors: Sequence[Sequence[float]]) -> Columns:
    """`Fit.curves`, with the band of the curves that the parameter vectors give."""
    models = [with_parameters(fit.model, np.array(vector)) for vector in vectors]
    bands = {}
    for name, curve in fit.curves.items():
        grids, counts = (curve[key].reshape(-1, POINTS) for key in ("value", "observations"))
        middles = (counts.cumsum(axis=1) >= counts.sum(axis=1, keepdims=True) / 2).argmax(axis=1)
        points = np.tile(grids[np.arange(len(grids)), middles], (grids.size, 1))
        points[np.arange(grids.size), np.arange(grids.size) // POINTS] = grids.ravel()
        outputs = np.array([Learned(model, name)(points) for model in models])
        bands[name] = {
            "input": curve["input"],
            "value": curve["value"],
            "output": Learned(fit.model, name)(points),
            **summary_statistics(outputs.reshape(len(models), len(points))),
            "observations": curve["observations"],
        }
    return as_sheet(bands)


def summary_statistics(values: np.ndarray) -> Columns:
    """`median, lower, upper, sd` down the rows; NaN if there are fewer than two."""
    if len(values) < 2:
        return {name: np.full(values.shape[1], np.nan) for name in (*QUANTILES, "sd")}
    quantiles = {name: np.quantile(values, level, axis=0) for name, level in QUANTILES.items()}
    return quantiles | {"sd": values.std(axis=0, ddof=1)}
