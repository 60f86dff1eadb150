"""A design's rows as profiles over time, from which exposure and percentile bands are taken."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pkdsl.data import Study
from pkdsl.data.endpoints import endpoint_columns, only_endpoint
from pkdsl.data.reading.sources import cell_text
from pkdsl.data.shares import refuse_grouping_by_class
from pkdsl.data.strata import strata
from pkdsl.data.timeline import ROUNDING, dose_times, periods, time_after_dose
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import UsageError
from pkdsl.model.ir import Model
from pkdsl.simulation.simulator import Batch


class Points(NamedTuple):
    """Values of simulated profiles, with an entry a point."""

    tasks: Integers
    numbers: Integers
    """The profile, by its first row."""
    times: Floats
    since_dose: Floats
    troughs: NDArray[np.bool_]
    """The trough is the lowest of these."""
    values: Floats

    @classmethod
    def joined(cls, parts: Sequence["Points"]) -> "Points":
        return (
            parts[0]
            if len(parts) == 1
            else cls._make(map(np.concatenate, zip(*parts, strict=True)))
        )


class Profile(NamedTuple):
    rows: Integers
    dose_rows: Integers
    doses: Floats
    """The times of all the period's doses."""
    trough: tuple[float, float]
    """The trough lies after the first of these times, and by the second."""

    def points(self, tasks: Integers, times: Floats) -> Points:
        """Points at times between the profile's rows. Their values are still to be solved."""
        since = times
        if len(self.doses):
            slack = ROUNDING * np.abs(self.doses).max()
            latest = np.searchsorted(self.doses, times + slack, side="right") - 1
            since = (times - self.doses[latest.clip(min=0)]).round(12)
        within = (times > self.trough[0]) & (times <= self.trough[1])
        numbers, values = np.full(len(times), self.rows[0]), np.empty(len(times))
        return Points(tasks, numbers, times, since, within, values)


class Profiles:
    """A profile is one subject's IPRED in one group, from a reset to the next.

    A group is an endpoint, with a value of each column of `by`. The profile runs from its first
    sample to its last, and takes in the dose rows between them, which hold the value just after
    the dose. Arrays have an entry for each row of the study.

    The column `cut` groups them too, by its `strata`. If those are thirds, a subject's first value
    decides, since a covariate that drifts would otherwise cut its profile in two.
    """

    def __init__(
        self, model: Model, study: Study, by: Sequence[str], cut: str | None = None
    ) -> None:
        evid, self.times = study.records["evid"], study.records["time"]
        self.sampled = (evid == 0) | (evid == 2)
        self.endpoints = endpoint_columns(model, study)
        self._only_endpoint = only_endpoint(study, self.sampled)
        names = list({name.upper(): name for name in (*self.endpoints, *by)}.values())
        for name in filter(None, (*by, cut)):
            refuse_grouping_by_class(model, name)
        keys = pd.DataFrame({name: study.column(name) for name in names}, index=range(len(evid)))
        if cut and not any(study.column(cut) is study.column(name) for name in names):
            groups = strata(study, cut)
            keys[cut] = groups if isinstance(groups, np.ndarray) else strata(study, cut, True)
            names.append(cut)
        self.groups = np.zeros(len(evid), np.int64)
        if names:
            self.groups = keys.groupby(names, dropna=False, observed=True).ngroup().to_numpy()
        self.labels = keys.iloc[np.unique(self.groups, return_index=True)[1]].reset_index(drop=True)
        """A row for each group. The columns of `endpoints` come first."""

        self.numbers = np.full(len(evid), -1)
        """The row's profile, by its first row, or -1."""
        self.troughs = np.zeros(len(evid), bool)
        self.since_dose = time_after_dose(model, study)
        self.by_subject: dict[int, list[Profile]] = {}
        self.misses_doses = bool(study.records["addl"].any())
        """Whether some profile lacks a row just before, or just after, a dose."""
        for period in periods(study):
            records = study.records[period]
            doses, dose_rows = (
                dose_times(records),
                period.start + np.flatnonzero(records["amount"] > 0),
            )
            order = period.start + np.argsort(self.times[period], kind="stable")
            own = self.by_subject.setdefault(study.subject_of(period.start), [])
            for group in np.unique(self.groups[order[self.sampled[order]]]):
                own.append(self._add(order[self.groups[order] == group], dose_rows, doses))
        if self.numbers.max() < 0:
            raise UsageError(f"{study.source} has no samples to summarise or plot, only doses")

    def _add(self, rows: Integers, dose_rows: Integers, doses: Floats) -> Profile:
        samples = np.flatnonzero(self.sampled[rows])
        rows = rows[samples[0] : samples[-1] + 1]
        times = self.times[rows]
        self.numbers[rows] = rows[0]
        inner = dose_rows[(dose_rows > rows[0]) & (dose_rows < rows[-1])]
        follows_sample = (self.numbers[inner - 1] == rows[0]) & (
            self.times[inner - 1] == self.times[inner]
        )
        self.misses_doses |= not np.all(follows_sample & (self.numbers[inner] == rows[0]))
        trough = (np.inf, np.inf)
        if len(doses) < 2:
            self.troughs[rows[-1]] = True
        else:
            ends = np.append(doses, 2 * doses[-1] - doses[-2])
            slack = ROUNDING * np.abs(ends).max()
            complete = np.searchsorted(ends, times[-1] + slack, side="right")
            if complete >= 2:
                start, end = ends[complete - 2 : complete]
                trough = ((start + end) / 2, end + slack)
                self.troughs[rows] = (times > trough[0]) & (times <= trough[1]) & self.sampled[rows]
        return Profile(rows, dose_rows, doses, trough)

    def endpoint_of(self, group: int) -> str:
        """The group's value of the first column that tells endpoints apart, or else of `DVID`."""
        if not self.endpoints:
            return self._only_endpoint
        return cell_text(self.labels.iat[group, 0]) or ""

    def points(self, batch: Batch) -> Points:
        """The points at the design's own rows."""
        used = self.numbers[batch.rows] >= 0
        rows = batch.rows[used]
        tasks = np.repeat(np.arange(len(batch.tasks)), np.diff(batch.starts))[used]
        by_row = self.numbers, self.times, self.since_dose, self.troughs
        return Points._make([tasks, *(array[rows] for array in by_row), batch.ipred[used]])
