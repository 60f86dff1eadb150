"""The regimens that `derive` and `dose` measure: their route, and the stretch that counts."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.data.records.usage import default_compartment
from pkdsl.errors import UsageError
from pkdsl.model.ir import Model
from pkdsl.model.units import unit_of
from pkdsl.output.numbers import plain
from pkdsl.simulation.regimens.shorthand import Regimen, sample_times

log = logging.getLogger("pkdsl")

SAME_LENGTH = 0.02
"""Infusions whose lengths are this close, relatively, differ only by their rates' rounding."""


class Stretch(NamedTuple):
    regimen: Regimen
    """With one sample, at the end."""
    start: float


def measured_stretch(regimen: Regimen) -> Stretch:
    """An interval at steady state, the one after the last of `doses`, or `times` after one dose."""
    times = None if regimen.times is None else sample_times(regimen.times)
    if regimen.every is None:
        if regimen.ss or (regimen.doses or 1) > 1:
            raise UsageError("--doses and --ss need --every, the time between doses")
        if times is None or not 0 <= times[0] < times[-1]:
            raise UsageError("--times needs a start and an end, from 0 on, as in --times 0,24")
        return Stretch(replace(regimen, times=[times[-1]]), float(times[0]))
    if not 0 < regimen.every < np.inf:
        raise UsageError("--every must be positive")
    count = regimen.doses or 1
    start, end = regimen.every * (count - 1), regimen.every * count
    if times is not None and not np.allclose(times[[0, -1]], [start, end]):
        raise UsageError(
            f"the measures are of one dosing interval, from {start:g} to {end:g}: leave out --times"
        )
    is_steady = regimen.ss or regimen.doses is None
    return Stretch(replace(regimen, times=[end], ss=is_steady or None), start)


def with_usual_route(regimen: Regimen, model: Model, doses: np.ndarray, whose: str) -> Regimen:
    """Where the options do not say, doses are given as the records `doses` were."""
    if len(doses) and model.compartments:
        names = [model.compartments[k] for k in np.unique(doses["compartment"])]
        if regimen.cmt is None:
            regimen = replace(regimen, cmt=_usual_compartment(model, names, whose))
        chosen = _compartment(regimen, model)
        if regimen.duration is None and chosen in names:
            own = doses[doses["compartment"] == model.compartments.index(chosen)]
            regimen = replace(regimen, duration=_usual_duration(own, whose))
    return replace(regimen, duration=regimen.duration or None)


def _usual_compartment(model: Model, names: list[str], whose: str) -> str | None:
    number = default_compartment(model)
    default = None if number is None else model.compartments[number]
    if len(names) == 1:
        return None if names[0] == default else names[0]
    found = f"{whose} doses went into {' and '.join(names)}"
    if default not in names:
        raise UsageError(f"{found}; choose with --cmt")
    log.warning(f"{found}; these go into {default}, and --cmt chooses another")
    return None


def _usual_duration(doses: np.ndarray, whose: str) -> float | None:
    rates = np.where(doses["rate"] > 0, doses["rate"], np.inf)
    lengths = np.where(doses["duration"] > 0, doses["duration"], doses["amount"] / rates)
    if np.ptp(lengths) <= SAME_LENGTH * lengths.max():
        return float(f"{np.median(lengths):.3g}")
    if lengths.min() > 0:
        raise UsageError(
            f"{whose} doses were infusions that lasted from {lengths.min():.3g} to"
            f" {lengths.max():.3g}; say how long these last with --duration, or 0 for a bolus"
        )
    log.warning(f"some of {whose} doses were infusions; these are not, unless --duration says so")
    return None


def _compartment(regimen: Regimen, model: Model) -> str:
    default = default_compartment(model)
    given = str((default or 0) + 1 if regimen.cmt is None else regimen.cmt).upper()
    numbered = enumerate(model.compartments, 1)
    return next((name for k, name in numbered if given in (str(k), name.upper())), given)


def route_text(regimen: Regimen, model: Model) -> str:
    """As in `into central over 1 h`."""
    length = f" over {in_units(regimen.duration, model, 'TIME')}" if regimen.duration else ""
    return f"into {_compartment(regimen, model)}{length}"


def in_units(value: float, model: Model, name: str) -> str:
    return f"{plain(value)} {unit_of(model, name)}".rstrip()
