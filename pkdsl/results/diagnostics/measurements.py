"""A fit's observations as diagnostics need them: by endpoint, with their times and predictions."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pkdsl.data.endpoints import endpoint_columns, only_endpoint
from pkdsl.data.logarithms import log_unit
from pkdsl.data.outcomes import row_outcomes
from pkdsl.data.reading.cells import number_cell
from pkdsl.data.shares import commonest_classes, refuse_grouping_by_class
from pkdsl.data.strata import filled_column
from pkdsl.data.study import Study
from pkdsl.data.timeline import time_after_dose
from pkdsl.engines.classes import with_classes
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import UsageError
from pkdsl.estimation import Options
from pkdsl.likelihood.jobs import row_kinds
from pkdsl.model.families.contract import Scale
from pkdsl.model.ir import Kind, Model
from pkdsl.model.methods import METHODS
from pkdsl.model.outcomes import has_scale
from pkdsl.model.parameters import parameter_vector
from pkdsl.model.units import labelled, unit_of, with_unit
from pkdsl.results.classes import likeliest_classes
from pkdsl.results.diagnostics.censoring import with_censoring
from pkdsl.results.fit import Fit
from pkdsl.simulation.simulator import Simulator

WIDE_RANGE = 100
"""Observations that span more than this factor are shown on a log scale."""


class Endpoint(NamedTuple):
    name: str
    """Such as `DVID 2`. Empty if the fit has only one."""
    members: Integers
    """The indices of its samples."""


class Axis(NamedTuple):
    """What samples are plotted or binned against."""

    label: str
    values: Floats


class Measurements:
    """The samples: the fitted rows that have a `Y`. Arrays have an entry for each of them."""

    def __init__(self, fit: Fit) -> None:
        self.fit, table = fit, fit.sheets["table"]
        self.study = study = with_censoring(fit.model, fit.study)
        """The fit's study, with M3 and M4 rows of a `LIKELIHOOD` rewritten as censored rows."""
        kinds = row_kinds(fit.model, study, Options(), study.observed)
        if fit.model.outcomes:
            kinds = _with_continuous_families(fit.model, study, kinds)
        self.has_y = self._selected(kinds != Kind.LOGLIKELIHOOD)
        """An entry for each observed row of the study."""
        self.rows = rows = np.flatnonzero(study.observed)[self.has_y]
        self.logged = kinds[self.has_y] == Kind.LOGNORMAL
        self.subjects = np.searchsorted(study.starts, rows, side="right") - 1
        self.dv, self.censored = study.dv[rows], study.censored[rows]
        self.pred, self.ipred = table["PRED"][rows], table["IPRED"][rows]
        blank = np.full(len(study.records), np.nan)
        self.iwres, self.cwres = (table.get(name, blank)[rows] for name in ("IWRES", "CWRES"))
        self.rqr = table.get("RQR", blank)[rows] if fit.model.outcomes else blank[rows]
        self.time = Axis(
            labelled(fit.model, "TIME", self._header("TIME") or "Time"), study.records["time"][rows]
        )
        self.flag = next(iter(endpoint_columns(fit.model, study)), None)
        """The column that tells the endpoints apart."""
        self.has_etas = bool(fit.model.etas) and METHODS[fit.method].has_etas
        rewritten = study.censored != fit.study.censored
        if rewritten[rows].any():
            found = self.predictions(study, rewritten, np.arange(len(study.ids)))
            self.pred[rewritten[rows]], self.ipred[rewritten[rows]] = found

    def _selected(self, is_continuous: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return is_continuous

    def predictions(self, study: Study, wanted: NDArray[np.bool_], subjects: Integers) -> Floats:
        """PRED and IPRED at the wanted rows of a study that holds these subjects of the fit."""
        simulator = Simulator(self.fit.model, study, wanted)
        etas = np.zeros((len(subjects), simulator.job.etas.size))
        for k, name in enumerate(simulator.job.etas.names if self.has_etas else ()):
            etas[:, k] = np.nan_to_num(self.fit.sheets["etas"][name][subjects])
        everyone, parameters = np.arange(len(subjects)), parameter_vector(self.fit.model)
        classes = likeliest_classes(self.fit.model, self.fit.sheets["etas"], subjects)
        both = (with_classes(e, classes) for e in (0 * etas, etas))
        return np.array([simulator.solve(everyone, parameters, e).ipred for e in both])

    @cached_property
    def design_pred(self) -> Floats:
        """PRED as the design alone gives it. That of a mixture's table also follows the subject's
        data, through the likeliest class, so simulated values cannot be set against it."""
        model, study = self.fit.model, self.study
        if (classes := commonest_classes(model, study)) is None:
            return self.pred
        simulator = Simulator(model, study, study.observed)
        etas = with_classes(np.zeros((len(classes), simulator.job.etas.size)), classes)
        solved = simulator.solve(np.arange(len(classes)), parameter_vector(model), etas)
        return solved.ipred[self.has_y]

    def _header(self, column: str) -> str:
        """The data's own header if it says more, as `Time (h)` does."""
        header = self.fit.study.headers.get(column, column)
        return "" if header.upper() == column else header

    def unit(self, endpoint: Endpoint) -> str:
        """Of the endpoint's observations and predictions."""
        value = endpoint.name.partition(" ")[2]
        return unit_of(self.fit.model, "DV", value or only_endpoint(self.study, self.rows))

    def label(self, endpoint: Endpoint) -> str:
        """For an axis of the endpoint's observations."""
        header, unit = self._header("DV"), self.unit(endpoint)
        return with_unit(header, unit) if header else f"Observation ({unit or 'DV'})"

    def axis_label(self, label: str, endpoint: Endpoint) -> str:
        """Only the endpoint says which unit PRED has."""
        return with_unit(label, self.unit(endpoint) * (label == "PRED"))

    @cached_property
    def endpoints(self) -> list[Endpoint]:
        if self.flag is None or not len(self.rows):
            return [Endpoint("", np.arange(len(self.rows)))] if len(self.rows) else []
        groups = levels(self.study.column(self.flag)[self.rows])
        return [Endpoint(f"{self.flag} {level}", members) for level, members in groups]

    def chosen(self, endpoint: object) -> list[Endpoint]:
        """The one with this `DVID` or `CMT`, or all of them for None."""
        if not self.endpoints:
            raise UsageError(
                "this needs a continuous Y, and the fit has only categories, counts or events"
                if self.fit.model.outcomes
                else "every observation of this fit is a LIKELIHOOD, so there is no Y to compare it"
                " with"
            )
        if endpoint is None:
            return self.endpoints
        if found := self.named(endpoint):
            return found
        text = level_text(endpoint)
        names = ", ".join(known.name for known in self.endpoints) or "only one: leave it out"
        raise UsageError(f"there is no endpoint {text} with a Y; the fit has {names}")

    def named(self, endpoint: object) -> list[Endpoint]:
        text = level_text(endpoint).upper()
        names = ((known, known.name.upper()) for known in self.endpoints)
        return [known for known, name in names if text in (name, name.partition(" ")[2])][:1]

    @cached_property
    def after_dose(self) -> Axis:
        values = time_after_dose(self.fit.model, self.study)[self.rows]
        return Axis(labelled(self.fit.model, "TAD", "Time after dose"), values.round(9))

    def is_redosed(self, endpoint: Endpoint) -> bool:
        """Whether the time after dose says something that the time does not."""
        time, after_dose = (axis.values[endpoint.members] for axis in (self.time, self.after_dose))
        return bool(np.ptp(after_dose) > 0 and np.ptp(time - after_dose) > 1e-6)

    def axes(self, endpoint: Endpoint) -> list[Axis]:
        """Time if it varies, time after dose if that says more, and PRED."""
        found = [self.time] if np.ptp(self.time.values[endpoint.members]) > 0 else []
        return [*found, *[self.after_dose] * self.is_redosed(endpoint), self.axis("PRED")]

    def axis(self, name: str) -> Axis:
        """`TIME`, `PRED`, a numeric column of the data, or `TAD` if the data have none."""
        key = name.upper()
        if key == "TIME":
            return self.time
        if key == "PRED":
            return Axis("PRED", self.design_pred)
        if key == "TAD" and "TAD" not in map(str.upper, self.fit.study.columns):
            return self.after_dose
        values = self.study.column(name)[self.rows] if key == "TAD" else self.column(name)
        if key == "TAD" and values.dtype != object:
            values = np.where(np.isnan(values), self.after_dose.values, values)
        if values.dtype == object or not np.isfinite(values).all():
            raise UsageError(f"{name} cannot be an axis: it is not a number at every observation")
        return Axis(labelled(self.fit.model, name), values)

    def column(self, name: str, at_baseline: bool = False) -> np.ndarray:
        """A column of the data. A gap takes the subject's value before it, or else after it."""
        refuse_grouping_by_class(self.fit.model, name)
        return filled_column(self.fit.study, name, at_baseline)[self.rows]

    def log_unit(self, endpoint: Endpoint) -> float:
        """If the data are logarithms, how much a factor of e adds to them; otherwise 0."""
        if self.logged[endpoint.members].all():
            return 0.0
        return log_unit(self.fit.model, self.study, self.rows[endpoint.members])

    def suits_log(self, endpoint: Endpoint) -> bool:
        if self.logged[endpoint.members].all():
            return True
        if self.log_unit(endpoint):
            return False
        lowest, highest = np.quantile(self.dv[endpoint.members], [0.02, 0.98])
        return bool(0 < WIDE_RANGE * lowest < highest)


def _with_continuous_families(model: Model, study: Study, kinds: Floats) -> Floats:
    """Such rows are shown as those of a `Y =` or a `LOG(Y) =` are."""
    outcomes, kinds = row_outcomes(model, study)[study.observed], kinds.copy()
    for k in has_scale(model, Scale.CONTINUOUS):
        kinds[outcomes == k] = Kind.LOGNORMAL if model.outcomes[k].is_logged else Kind.NORMAL
    return kinds


@lru_cache(maxsize=1)
def measurements_of(fit: Fit) -> Measurements:
    if not isinstance(fit, Fit):
        raise UsageError(f"expected a fit, not a {type(fit).__name__}; for a folder, use load_fit")
    return Measurements(fit)


def levels(values: np.ndarray | pd.Categorical) -> Iterator[tuple[str, Integers]]:
    """Each distinct value in order, as text, with the indices at which it stands."""
    codes, distinct = pd.factorize(values, sort=True, use_na_sentinel=False)
    return ((level_text(value), np.flatnonzero(codes == k)) for k, value in enumerate(distinct))


def level_text(value: object) -> str:
    if pd.isna(value):
        return "missing"
    return number_cell(float(value)) if isinstance(value, Real) else str(value)
