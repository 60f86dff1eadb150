"""Sines and cosines of time. Their phases repeat, and their periods have many narrow minima."""

from collections.abc import Iterator

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.optimum.rates import RateMatrix
from pkdsl.estimation.optimum.scale import STEP, LogScale
from pkdsl.estimation.optimum.typical import TypicalCurve

MOST_FREQUENCIES = 400
"""Of a scan. They are half a cycle apart over the longest record, so this reaches 200 cycles."""

PEAKS = 2
"""The most promising frequencies of a scan that are followed up."""

TURNS = np.arange(4) / 4
"""The fractions of a period by which phases are shifted for further starts."""


class Waves:
    def __init__(self, rates: RateMatrix, scale: LogScale) -> None:
        self._rates, self._scale = rates, scale

    @property
    def has_free_period(self) -> bool:
        return bool(self._rates.angles) and bool(self._frequency_slopes(self._scale.initial).any())

    def starts(self, curve: TypicalCurve, parameters: Floats) -> Iterator[Floats]:
        """With each estimated period at the peaks of its periodogram, and with shifted phases."""
        if not self._rates.angles:
            return
        for peak in (parameters, *self._peaks(curve, parameters)):
            periods = self._periods(peak)
            yield from (self._shifted(peak, turn * periods) for turn in TURNS)

    def nearest_copy(self, parameters: Floats) -> Floats:
        """With each phase moved by whole periods towards its initial value."""
        if not self._rates.angles:
            return parameters
        periods, gaps = self._periods(parameters), self._scale.initial - parameters
        turns = np.round(gaps[self._scale.places] / np.where(periods > 0, periods, np.inf))
        return self._shifted(parameters, turns * periods)

    def _peaks(self, curve: TypicalCurve, parameters: Floats) -> Iterator[Floats]:
        slowest, fastest = self._rates.window
        cycles = np.arange(1, min(fastest / slowest, MOST_FREQUENCIES) + 1) * slowest / 2
        frequencies = self._rates.waves(parameters[None])[1][0]
        coordinates = self._scale.coordinates(parameters)
        for frequency, slopes in zip(frequencies, self._frequency_slopes(parameters), strict=True):
            if slopes.any():
                changes = np.log(2 * np.pi * cycles / abs(frequency))
                steps = np.outer(changes, slopes / (slopes @ slopes))
                scan = [self._scale.with_coordinates(parameters, coordinates + s) for s in steps]
                yield from sorted(scan, key=curve.promise)[:PEAKS]

    def _frequency_slopes(self, parameters: Floats) -> Floats:
        """By wave and theta, the slope of the frequency's logarithm by the theta's coordinate."""
        logs = np.log(abs(self._rates.waves(self._scale.stepped(parameters))[1]))
        slopes = (logs[1:] - logs[0]).T / STEP
        return np.where(np.isfinite(slopes) & (abs(slopes) > STEP), slopes, 0.0)

    def _periods(self, parameters: Floats) -> Floats:
        """For each theta that shifts waves and does not stretch them, the change that takes the
        slowest of those once around. For any other, 0."""
        vectors, places = self._scale.stepped(parameters), self._scale.places
        angles = self._rates.waves(vectors)[0]
        slopes = abs((angles[1:] - angles[0]).T / (vectors[1:] - vectors[0])[:, places].diagonal())
        slowest = np.where(slopes > 0, slopes, np.inf).min(axis=0)
        return np.where(self._frequency_slopes(parameters).any(axis=0), 0.0, 2 * np.pi / slowest)

    def _shifted(self, parameters: Floats, changes: Floats) -> Floats:
        """A theta that would pass a bound stays where it is."""
        moved, scale = parameters.copy(), self._scale
        values = parameters[scale.places] + changes
        moved[scale.places] += changes * ((scale.lower < values) & (values < scale.upper))
        return moved
