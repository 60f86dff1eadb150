"""`pkdsl fit --prior FIT`: an earlier fit's estimates and covariance, as a model's priors.

The thetas get one normal prior, with a positive one on the log scale. A variance gets the inverse
Wishart whose degrees of freedom give its standard error: that is the likelihood of as many subjects
whose etas were seen exactly. The covariances between thetas and variances are left out.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pkdsl.data.study import Study
from pkdsl.errors import UsageError
from pkdsl.estimation import Options, estimate
from pkdsl.inputs.arguments import FitLike, read_fit
from pkdsl.language.edits.priors import with_priors
from pkdsl.language.lowering.declarations.priors import is_definite
from pkdsl.model.ir import Block, Model
from pkdsl.model.parameters import covariance_matrix, named_parameters
from pkdsl.model.priors import Prior, Quantity
from pkdsl.results.assembly import assemble
from pkdsl.results.fit import Fit


def with_prior_from(given: FitLike, model: Model, study: Study) -> tuple[Model, list[str]]:
    """The model with the priors in its text, and what the user should know of them."""
    fit = read_fit(given)
    label = "the earlier fit" if isinstance(given, Fit) else str(given)
    if fit.covariance is None or not fit.converged:
        cause = "has no covariance" if fit.converged else "did not converge"
        raise UsageError(
            f"--prior needs estimates with their covariance, and {label} {cause}\n"
            "help: fit it without --no-cov and --maxeval 0, and put right what its warnings say"
        )
    earlier = _Earlier(_with_observed_information(fit))
    priors = [*earlier.of_thetas(model, label)]
    for blocks, own in ((model.omegas, fit.model.omegas), (model.sigmas, fit.model.sigmas)):
        priors += [p for block in blocks if not block.fixed for p in earlier.of_block(block, own)]
    if not priors:
        raise UsageError(
            f"{model.source} estimates no parameter that has a standard error in {label}\n"
            "help: --prior matches parameters by their names"
        )
    covered = {name for prior in priors for name in prior.names}
    replaced = _replaced(model, priors, covered)
    notes = []
    if replaced:
        names = ", ".join(dict.fromkeys(name for prior in replaced for name in prior.names))
        notes.append(f"the prior from {label} replaces the model's own for {names}")
    free = [p.name for p in named_parameters(model) if not p.fixed and "," not in p.name]
    if left := [name for name in free if name not in covered] + [n.name for n in model.networks]:
        notes.append(f"the prior from {label} leaves out {', '.join(left)}")
    if np.array_equal(study.dv[study.observed], fit.study.dv[fit.study.observed]):
        notes.append(f"the observations are those of {label}, and so count twice")
    return with_priors(model, priors, "from an earlier fit", replaced), notes


def _with_observed_information(fit: Fit) -> Fit:
    """A prior stands for the earlier likelihood, whose curvature is the R matrix. A sandwich
    estimate would weigh that study by chance."""
    settings = fit.model.settings
    if settings.covariance == "R" or fit.model.priors or fit.model.networks:
        return fit
    model = replace(fit.model, settings=replace(settings, covariance="R"))
    options = Options(fit.method, local=True)
    found = replace(estimate(model, fit.study, options), model=fit.model)
    again = assemble(found, fit.study, options)
    return fit if again.covariance is None else again


def _replaced(model: Model, priors: list[Prior], covered: set[str]) -> list[Prior]:
    """The model's own priors of the same parameters."""
    blocks = [prior.names for prior in priors if prior.distribution == "INVWISHART"]
    replaced = [
        prior
        for prior in model.priors
        if (prior.names in blocks if prior.distribution == "LKJ" else covered & {*prior.names})
    ]
    for prior in replaced:
        if rest := [name for name in prior.names if name not in covered]:
            raise UsageError(
                f"{model.source}: --prior would replace only a part of the {prior.distribution}"
                f" prior, and leave {', '.join(rest)} with none\nhelp: remove that line of $PRIOR"
            )
    return replaced


class _Earlier:
    def __init__(self, fit: Fit) -> None:
        sheet = fit.sheets["covariance"]
        self.places = {name.upper(): k for k, name in enumerate(sheet[""])}
        self.covariance = np.array([sheet[name] for name in sheet[""]])
        self.thetas = {theta.name.upper(): theta.value for theta in fit.model.thetas}
        self.is_sampled = "draws" in fit.sheets
        """Its estimates are then means, which lie above the centres of these skewed priors."""

    def of_thetas(self, model: Model, label: str) -> Iterator[Prior]:
        known = self.thetas.keys() & self.places.keys()
        thetas = [t for t in model.thetas if not t.fixed and t.name.upper() in known]
        if not thetas:
            return
        values = np.array([self.thetas[theta.name.upper()] for theta in thetas])
        is_logged = np.array([t.lower >= 0 and t.value > 0 for t in thetas]) & (values > 0)
        units = np.where(is_logged, values, 1.0)
        places = [self.places[theta.name.upper()] for theta in thetas]
        covariance = self.covariance[np.ix_(places, places)] / np.outer(units, units)
        logs = np.log(units) - self.is_sampled * np.log1p(covariance.diagonal()) / 2
        means, triangle = np.where(is_logged, logs, values), _triangle(covariance)
        if not is_definite(triangle):
            raise UsageError(f"the covariance of {label} is singular, and so can be no prior")
        quantities = tuple(
            Quantity(theta.name, "LOG" if logged else None)
            for theta, logged in zip(thetas, is_logged, strict=True)
        )
        if len(thetas) == 1:
            yield Prior("NORMAL", quantities, (_short(means[0]), _short(math.sqrt(triangle[0]))))
        else:
            yield Prior("MVNORMAL", quantities, (*map(_short, means), *triangle))

    def of_block(self, block: Block, own: tuple[Block, ...]) -> Iterator[Prior]:
        """For the whole block if one of the earlier fit holds it, and else for each variance."""
        keys = [name.upper() for name in block.names]
        for earlier in own:
            places = {n.upper(): k for k, n in enumerate(earlier.names) if n.upper() in self.places}
            shared, matrix = [key for key in keys if key in places], covariance_matrix(earlier)
            if not shared:
                continue
            rows, errors = [places[key] for key in shared], [self.places[key] for key in shared]
            matrix = matrix[np.ix_(rows, rows)]
            degrees = 2 * matrix.diagonal() ** 2 / self.covariance.diagonal()[errors]
            quantities = tuple(Quantity(block.names[keys.index(key)]) for key in shared)
            is_whole = shared == keys and not block.zeros and is_definite(_triangle(matrix))
            if is_whole and (self.is_sampled or _short(degrees.min()) > len(keys) - 1):
                yield self._inverse_wishart(quantities, degrees.min(), matrix)
                continue
            for k in np.flatnonzero(matrix.diagonal()):
                yield self._inverse_wishart((quantities[k],), degrees[k], matrix[np.ix_([k], [k])])

    def _inverse_wishart(
        self, quantities: tuple[Quantity, ...], degrees: float, matrix: np.ndarray
    ) -> Prior:
        """For a sampled fit, the one whose mean and variance are the posterior's."""
        if self.is_sampled:
            degrees, matrix = degrees + len(matrix) + 3, matrix * (degrees + 2)
            matrix /= degrees
        return Prior("INVWISHART", quantities, (_short(degrees), *_triangle(matrix)))


def _triangle(matrix: np.ndarray) -> list[float]:
    return list(map(_short, matrix[np.tril_indices(len(matrix))]))


def _short(value: float) -> float:
    """Eight digits keep even a matrix of closely correlated estimates as it is."""
    return float(f"{value:.8g}")
