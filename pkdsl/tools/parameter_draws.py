"""Draws of a fit's estimates, for `simulate --uncertainty`, `derive` and `dose`.

Those from the covariance are normal in the estimator's own coordinates, to which it is carried by
the delta method. So a theta stays within its bounds, and a block stays positive definite.
"""

import csv
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.shapes import mended_draw
from pkdsl.engines.tables import EtaLayout
from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import is_fit, read_fit
from pkdsl.likelihood.transform import Transform
from pkdsl.model.ir import Model
from pkdsl.model.parameters import cholesky, parameter_vector, with_parameters
from pkdsl.output.messages import show_notes
from pkdsl.output.swap import settle
from pkdsl.results.analyses.intervals import stored_intervals
from pkdsl.results.analyses.samples import QUANTILES, estimated_places
from pkdsl.results.fit import Fit
from pkdsl.results.networks import weight_names
from pkdsl.results.posterior import drawn_vectors
from pkdsl.simulation.random_effects import quasi_random_normals
from pkdsl.simulation.regimens.design import apply_settings
from pkdsl.tools.ridge import Ridge, has_neural_rates
from pkdsl.tools.sampling import FEW_SUBJECTS

log = logging.getLogger("pkdsl")

WIDE = 1.0
"""A standard error of a logarithm beyond which the draws span more than a factor of 50."""

NO_COVARIANCE = "fit without --no-cov, or put right what its warnings say"

TRIALS = 40
"""Draws that show whether a neural ODE's covariance can serve. Half of them must fit the data."""


class NoDrawsError(UsageError):
    """The covariance says too little of the estimates that fit the data."""


class Draws(NamedTuple):
    source: str
    """To follow "from"."""
    vectors: Floats
    """Of the parameters."""


def drawn_models(
    given: Any, settings: Mapping[str, Any], stream: np.random.Generator, count: int
) -> Iterator[Model]:
    """`count` models from a fit or its folder. What `settings` name keeps its set value."""
    if not is_fit(given):
        raise UsageError("--uncertainty needs a fit or its folder: a model has no standard errors")
    fit = read_fit(given)
    if "draws" in fit.sheets:
        drawn = drawn_vectors(fit.model, fit.sheets["draws"])
        order = np.resize(stream.permutation(len(drawn)), count)  # none twice before all once
        vectors: Iterator[Floats] = (drawn[k] for k in order)
    elif normal := _Normal.of(fit):
        tried = map(normal.fitting(), map(stream.standard_normal, repeat(normal.size)))
        vectors = islice((vector for vector in tried if vector is not None), count)
    else:
        raise UsageError(
            "--uncertainty needs the covariance of the estimates, and this fit has none;"
            f" {NO_COVARIANCE}"
        )
    if count == 1:
        log.warning("the estimates are drawn once for each replicate: add, say, --replicates 200")
    return (apply_settings(with_parameters(fit.model, v), settings)[0] for v in vectors)


def best_draws(fit: Fit, folder: Path | None, count: int, seed: int, solved: bool) -> Draws | None:
    """Up to `count` from the posterior, else the bootstrap or SIR, else the covariance.

    `solved` is whether the model's equations will be solved with them.
    """
    stream = np.random.default_rng(seed)

    def some(source: str, vectors: Floats) -> Draws:
        chosen = stream.permutation(vectors)[:count]
        return Draws(f"{len(chosen):,} {source}", chosen)

    if "draws" in fit.sheets:
        return some("draws of the posterior", drawn_vectors(fit.model, fit.sheets["draws"]))
    runs = [("bootstrap", "refits of the bootstrap"), ("sir", "samples of SIR")]
    for name, source in runs[:: -1 if fit.result["subjects"] < FEW_SUBJECTS else 1]:
        # Their samples hold no weights, and the other parameters mean nothing without them.
        if folder and not fit.model.networks and len(stored := _stored(fit, folder / name)) > 1:
            return some(source, stored)
    if not (normal := _Normal.of(fit)):
        return None
    normals = quasi_random_normals(count, stream.random(normal.size))
    tried = map(normal.fitting() if solved else normal.vector, normals)
    vectors = np.array([vector for vector in tried if vector is not None])
    return Draws("the covariance of the estimates", vectors.reshape(-1, len(normal.estimates)))


def _stored(fit: Fit, folder: Path) -> Floats:
    """The converged samples of a bootstrap or SIR, if they are this fit's and are as written."""
    settle(folder)
    vectors = np.zeros((0, 0))
    if not all((folder / name).is_file() for name in ("intervals.csv", "samples.csv")):
        return vectors
    bounds, warnings = stored_intervals(fit, folder) or ({}, [])
    places = estimated_places(fit)
    try:
        with (folder / "samples.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = [[float(cell or "nan") for cell in row] for row in [*csv.reader(file)][1:]]
        samples = np.array([row[3:] for row in rows if row[1]]).reshape(-1, len(places))
    except (ValueError, IndexError, csv.Error):
        samples, bounds = np.zeros((0, len(places))), {}
    vectors = np.tile(parameter_vector(fit.model), (len(samples), 1))
    is_own = bool(bounds)
    for (name, place), column in zip(places.items(), samples.T, strict=True):
        # A sample that says nothing of a parameter takes its value from another sample.
        if (known := column[~np.isnan(column)]).size:
            vectors[:, place] = np.where(np.isnan(column), np.resize(known, len(column)), column)
            ends = np.quantile(known, [QUANTILES["lower"], QUANTILES["upper"]])
            is_own &= bool(np.allclose(ends, bounds.get(name, ends), atol=0))
    if not is_own:
        log.warning(f"{folder} is not of this fit, or was edited, and is left out")
        return vectors[:0]
    show_notes(f"{folder}: {warning}" for warning in warnings)
    return vectors


class _Normal:
    """The normal distribution of the estimates that have a standard error."""

    @classmethod
    def of(cls, fit: Fit) -> "_Normal | None":
        sheet = fit.sheets.get("weights_covariance", fit.sheets.get("covariance"))
        return None if sheet is None else cls(fit, sheet)

    def __init__(self, fit: Fit, sheet: Mapping[str, np.ndarray]) -> None:
        self.fit, self.model, self.estimates = fit, fit.model, parameter_vector(fit.model)
        self.transform = transform = Transform(fit.model, EtaLayout(fit.model, fit.study))
        weights = {network.name: weight_names(network) for network in fit.model.networks}
        free = {
            transform.named[k].name: c
            for c, k in enumerate(transform.owners[: transform.of_weights.start])
        }
        held = [name for name in free if name not in sheet]
        held += [network for network, own in weights.items() if own[0] not in sheet]
        every_weight = list(chain(*weights.values()))
        first = len(self.estimates) - len(every_weight)
        free |= {every_weight[k - first]: c for c, k in enumerate(transform.owners) if k >= first}
        places = [k for k, name in enumerate(sheet[""]) if name in free]
        names = list(sheet[""][places])
        self.moved = moved = np.array([free[name] for name in names], int)
        self.size = len(moved)
        slopes = transform.at(transform.start).slopes[np.ix_(transform.owners[moved], moved)]
        covariance = np.array([sheet[name][places] for name in names])
        self.factor = np.linalg.solve(slopes, cholesky(covariance))

        unbounded = {t.name for t in fit.model.thetas if np.isinf([t.lower, t.upper]).all()}
        unbounded.update(every_weight)
        errors = dict(zip(names, np.linalg.norm(self.factor, axis=1), strict=True))
        self.wide = [name for name in names if errors[name] > WIDE and name not in unbounded]
        _warn(held, self.wide)

    def vector(self, normals: Floats, origin: Floats | None = None) -> Floats:
        """The parameters, so many standard errors from the estimates or from `origin`."""
        x = self.transform.start.copy() if origin is None else self.transform.coordinates(origin)
        x[self.moved] += self.factor @ normals
        vector = self.transform.at(x).parameters
        if not self.model.networks:
            return vector
        around = self.model if origin is None else with_parameters(self.model, origin)
        drawn = with_parameters(self.model, vector)
        pairs = zip(around.networks, drawn.networks, strict=True)
        networks = tuple(mended_draw(around, *pair) for pair in pairs)
        return parameter_vector(replace(drawn, networks=networks))

    def slopes(self, origin: Floats) -> Floats:
        """Of `vector`, by parameter and normal."""
        position = self.transform.at(self.transform.coordinates(origin))
        return position.slopes[:, self.moved] @ self.factor

    def fitting(self) -> Callable[[Floats], Floats | None]:
        """`vector`, but a neural ODE's draws fit the data, or else are None."""
        if not has_neural_rates(self.model):
            return self.vector
        ridge = Ridge(self.fit, self)
        trials = np.random.default_rng(0).standard_normal((TRIALS, self.size))
        lost = np.mean([ridge.vector(normals) is None for normals in trials])
        if lost > 0.5:
            remedy = "write what you know as a formula, such as a latent state's loss"
            if thetas := [theta.name for theta in self.model.thetas if theta.name in self.wide]:
                remedy = f"fix {', '.join(thetas)}, whose part a network can take, and fit again"
            raise NoDrawsError(
                f"{self.model.source}: the networks' weights are too uncertain to be drawn:"
                f" {lost:.0%} of the draws from their covariance no longer fit the data\n"
                f"help: {remedy}; or use the fit of a formula that pkdsl distill finds"
            )
        if lost > 0.1:
            log.warning(
                f"{lost:.0%} of the draws of the networks' weights no longer fit the data and are"
                " left out, so the intervals may be too narrow"
            )
        return ridge.vector


def _warn(held: list[str], wide: list[str]) -> None:
    if held:
        log.warning(f"the uncertainty leaves out {', '.join(held)}: there is no standard error")
    if wide:
        log.warning(f"the data say little about {', '.join(wide)}, so some draws are extreme")
