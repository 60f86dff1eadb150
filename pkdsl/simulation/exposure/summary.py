"""Simulated profiles by group: their exposure, and their percentiles over time."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from pkdsl.engines.classes import with_classes
from pkdsl.engines.contract import Floats, Integers
from pkdsl.model.parameters import parameter_vector
from pkdsl.model.units import unit_of
from pkdsl.simulation.exposure.between import Between
from pkdsl.simulation.exposure.profiles import Points, Profiles
from pkdsl.simulation.exposure.scales import Scales
from pkdsl.simulation.simulator import Batch, Simulator

PERCENTILES = (5, 25, 50, 75, 95)
METRICS = ("AUC", "Cmax", "Tmax", "Trough")
COARSE = 0.01
"""If the samples miss a typical subject's AUC or Cmax by this fraction, points are added."""
TRIAL_SUBJECTS = 16
PIECES = (8, 16, 32, 64, 128)
BINS = 15
"""For bands over subjects that do not share their times."""


class Exposure:
    """Gathers `METRICS` for each simulated profile."""

    def __init__(self, profiles: Profiles, simulator: Simulator, engine: str) -> None:
        self.profiles, self.parts = profiles, list[pd.DataFrame]()
        self.model = simulator.job.model
        self.scales = Scales(simulator.job.model, simulator.study, profiles)
        has_doses = simulator.job.model.compartments
        self.between = Between(profiles, simulator, engine) if has_doses else None
        self.pieces = self._pieces(simulator) if self.between and self.between.can_divide() else 1

    def _pieces(self, simulator: Simulator) -> int:
        """How many pieces each gap between samples needs, judged on some typical subjects."""
        count, model = len(simulator.study.ids), simulator.job.model
        subjects = np.unique(np.linspace(0, count - 1, TRIAL_SUBJECTS).astype(np.int64))
        etas = np.zeros((len(subjects), simulator.job.etas.size))
        if count := len(model.shares):  # each of them in every class
            classes = np.arange(count).repeat(len(subjects))
            subjects, etas = (
                np.tile(subjects, count),
                with_classes(np.tile(etas, (count, 1)), classes),
            )
        batch = simulator.solve(subjects, parameter_vector(model), etas)
        if not (self.profiles.numbers[batch.rows] >= 0).any():
            return 1

        @cache
        def figures(pieces: int) -> Floats:
            return self._metrics(batch, pieces)[["AUC", "Cmax"]].to_numpy()

        def suffices(pieces: int, allowed: float) -> bool:
            finer = figures(max(16, 2 * pieces))
            return np.allclose(figures(pieces), finer, rtol=allowed, atol=0, equal_nan=True)

        if suffices(1, COARSE):
            return 1
        return next((pieces for pieces in PIECES if suffices(pieces, COARSE / 5)), PIECES[-1])

    def add(self, batch: Batch) -> None:
        self.parts.append(self._metrics(batch, self.pieces))

    def _metrics(self, batch: Batch, pieces: int) -> pd.DataFrame:
        added = self.between.points(batch, pieces) if self.between else ()
        points = self.scales.linear(Points.joined([self.profiles.points(batch), *added]))
        keys = points.tasks * len(self.profiles.numbers) + points.numbers
        order = np.lexsort((points.times, keys))
        _, _, times, since_dose, troughs, values = (field[order] for field in points)
        opens = np.diff(keys[order], prepend=-1) != 0
        firsts = np.flatnonzero(opens)
        areas = np.diff(times, prepend=0) * (values + np.roll(values, 1)) / 2
        peaks = np.fmax.reduceat(values, firsts)
        at_peak = values == peaks[np.cumsum(opens) - 1]
        metrics = (
            np.add.reduceat(np.where(opens, 0, areas), firsts),
            peaks,
            np.fmin.reduceat(np.where(at_peak, since_dose, np.nan), firsts),
            np.fmin.reduceat(np.where(troughs, values, np.nan), firsts),
        )
        groups = self.profiles.groups[points.numbers[order[firsts]]]
        return pd.DataFrame(dict(zip(METRICS, metrics, strict=True)), index=groups)

    def table(self, percentiles: Sequence[float] = PERCENTILES) -> pd.DataFrame:
        """A row for each group and metric: its count, mean and percentiles over the profiles."""
        rows = []
        for group, profiles in pd.concat(self.parts).groupby(level=0):
            label = self.profiles.labels.loc[group].to_dict()
            for metric, values in profiles.items():
                spread = {f"P{p:g}": values.quantile(p / 100) for p in percentiles}
                figures = {"METRIC": metric, "N": values.count(), "MEAN": values.mean(), **spread}
                rows.append(label | figures | self._unit(group, str(metric)))
        return pd.DataFrame(rows)

    def _unit(self, group: Any, metric: str) -> dict[str, str]:
        """Where the data are logarithms, the unit of `DV` is not that of the measures."""
        if not self.model.units:
            return {}
        is_known = metric == "Tmax" or not self.scales.units[group]
        return {"UNIT": unit_of(self.model, metric, self.profiles.endpoint_of(group)) * is_known}


class Bands:
    """Gathers IPRED by group and time, or by bins where subjects have times of their own."""

    def __init__(self, profiles: Profiles) -> None:
        self.profiles = profiles
        self.parts: list[tuple[np.ndarray, np.ndarray]] = []
        self.cells = np.full(len(profiles.times), -1, np.int32)
        self.places: list[tuple[int, float]] = []
        """For each cell, its group and its time."""
        used = profiles.numbers >= 0
        for group in np.unique(profiles.groups[used]):
            self._divide(group, np.flatnonzero(used & (profiles.groups == group)))

    def _divide(self, group: int, rows: Integers) -> None:
        profiles = self.profiles
        times, sampled = profiles.times[rows], profiles.sampled[rows]
        shared, counts = np.unique(times[sampled], return_counts=True)
        if np.median(counts) > len(np.unique(profiles.numbers[rows])) / 2:
            kept = np.isin(times, shared)
            rows, times = rows[kept], times[kept]
            keys = 2 * np.searchsorted(shared, times) + ~sampled[kept]
        else:
            rows, times = rows[sampled], times[sampled]
            keys = np.searchsorted(np.quantile(times, np.arange(1, BINS) / BINS), times)
        cells = np.unique(keys, return_inverse=True)[1]
        self.cells[rows] = len(self.places) + cells
        self.places += [(group, time) for time in np.bincount(cells, times) / np.bincount(cells)]

    def add(self, batch: Batch) -> None:
        cells = self.cells[batch.rows]
        used = (cells >= 0) & np.isfinite(batch.ipred)
        self.parts.append((cells[used], batch.ipred[used].astype(np.float32)))

    def curves(self, percentiles: Sequence[float]) -> dict[int, Floats]:
        """By group, a row for each time: the time, the median, and then the `percentiles`."""
        cells, values = map(np.concatenate, zip(*self.parts, strict=True))
        counts = np.bincount(cells, minlength=len(self.places))
        pieces = np.split(values[np.argsort(cells)], np.cumsum(counts)[:-1])
        curves: dict[int, list[list[float]]] = {}
        for (group, time), piece in zip(self.places, pieces, strict=True):
            if piece.size:
                curves.setdefault(group, []).append(
                    [time, *np.percentile(piece, [50, *percentiles])]
                )
        return {group: np.array(rows) for group, rows in curves.items()}
