"""Estimates drawn from a fit's covariance, for `pkdsl simulate --uncertainty`.

The draws are normal in the estimator's own coordinates, to which the covariance is carried by the
delta method. So a theta stays within its bounds, and a block stays positive definite. A sampled
fit has draws of its own.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from pkdsl.engines.networks.shapes import mended_draw
from pkdsl.engines.tables import EtaLayout
from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import is_fit, read_fit
from pkdsl.likelihood.transform import Transform
from pkdsl.model.ir import Model
from pkdsl.model.parameters import cholesky, parameter_vector, with_parameters
from pkdsl.results.networks import weight_names
from pkdsl.results.posterior import drawn_vectors
from pkdsl.simulation.regimens.design import apply_settings

log = logging.getLogger("pkdsl")

WIDE = 1.0
"""A standard error of a logarithm beyond which the draws span more than a factor of 50."""


def drawn_models(
    given: Any, settings: Mapping[str, Any], stream: np.random.Generator, count: int
) -> Iterator[Model]:
    """`count` models from a fit or its folder. What `settings` name keeps its set value."""
    if not is_fit(given):
        raise UsageError("--uncertainty needs a fit or its folder: a model has no standard errors")
    fit = read_fit(given)
    if "draws" in fit.sheets:
        _warn(count, [], [])
        vectors = drawn_vectors(fit.model, fit.sheets["draws"])
        order = np.resize(stream.permutation(len(vectors)), count)  # none twice before all once
        return (apply_settings(with_parameters(fit.model, vectors[k]), settings)[0] for k in order)
    sheet = fit.sheets.get("weights_covariance", fit.sheets.get("covariance"))
    if sheet is None:
        raise UsageError(
            "--uncertainty needs the covariance of the estimates, and this fit has none; fit"
            " without --no-cov, or put right what its warnings say"
        )
    transform = Transform(fit.model, EtaLayout(fit.model, fit.study))
    weights = {network.name: weight_names(network) for network in fit.model.networks}
    free = {
        transform.named[k].name: c
        for c, k in enumerate(transform.owners[: transform.of_weights.start])
    }
    held = [name for name in free if name not in sheet]
    held += [network for network, own in weights.items() if own[0] not in sheet]
    every_weight = list(chain(*weights.values()))
    first = len(parameter_vector(fit.model)) - len(every_weight)
    free |= {every_weight[k - first]: c for c, k in enumerate(transform.owners) if k >= first}
    places = [k for k, name in enumerate(sheet[""]) if name in free]
    names = list(sheet[""][places])
    moved = np.array([free[name] for name in names], int)
    slopes = transform.at(transform.start).slopes[np.ix_(transform.owners[moved], moved)]
    factor = np.linalg.solve(slopes, cholesky(np.array([sheet[name][places] for name in names])))

    unbounded = {t.name for t in fit.model.thetas if np.isinf([t.lower, t.upper]).all()}
    unbounded.update(every_weight)
    errors = dict(zip(names, np.linalg.norm(factor, axis=1), strict=True))
    _warn(count, held, [name for name in names if errors[name] > WIDE and name not in unbounded])

    def draw() -> Model:
        x = transform.start.copy()
        x[moved] += factor @ stream.standard_normal(len(moved))
        model = with_parameters(fit.model, transform.at(x).parameters)
        pairs = zip(fit.model.networks, model.networks, strict=True)
        model = replace(model, networks=tuple(mended_draw(fit.model, *pair) for pair in pairs))
        return apply_settings(model, settings)[0]

    return (draw() for _ in range(count))


def _warn(count: int, held: list[str], wide: list[str]) -> None:
    if count == 1:
        log.warning("the estimates are drawn once for each replicate: add, say, --replicates 200")
    if held:
        log.warning(f"the uncertainty leaves out {', '.join(held)}: there is no standard error")
    if wide:
        log.warning(f"the data say little about {', '.join(wide)}, so some draws are extreme")
