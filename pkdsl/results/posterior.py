"""A sampled fit's draws: `draws.csv`, and what is read from it."""

import math
from typing import TYPE_CHECKING

import numpy as np

from pkdsl.data.study import Columns
from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import PosteriorDraws
from pkdsl.estimation.sampling.checks import rectangle
from pkdsl.estimation.sampling.libraries import optional
from pkdsl.model.ir import Model
from pkdsl.model.parameters import named_parameters, parameter_vector
from pkdsl.results.result import Result

if TYPE_CHECKING:
    import xarray

NUMBERING = ("chain", "draw")


def drawn_places(model: Model) -> dict[str, int]:
    """By its column, the place in the parameter vector of each free parameter and each weight."""
    from pkdsl.results.networks import weight_names

    places = {p.name: k for k, p in enumerate(named_parameters(model)) if not p.fixed}
    weights = [name for network in model.networks for name in weight_names(network)]
    first = len(parameter_vector(model)) - len(weights)
    places |= {name: first + k for k, name in enumerate(weights)}
    return {f"{name}_MODEL" if name in NUMBERING else name: k for name, k in places.items()}


def draws_sheet(model: Model, draws: PosteriorDraws) -> Columns:
    lengths, vectors = list(map(len, draws.chains)), np.concatenate(draws.chains)
    return {
        "chain": np.repeat(np.arange(1.0, len(lengths) + 1), lengths),
        "draw": np.concatenate([np.arange(1.0, length + 1) for length in lengths]),
        **{name: vectors[:, k] for name, k in drawn_places(model).items()},
    }


def add_posterior(result: Result, model: Model, draws: PosteriorDraws) -> None:
    """The sampler's figures, and each free parameter's interval and checks."""
    vectors = np.concatenate(draws.chains)
    result["sampling"] = {
        "chains": len(draws.chains),
        "draws": max(map(len, draws.chains)),
        "divergences": draws.divergences,
    }
    for k, parameter in enumerate(named_parameters(model)):
        if not parameter.fixed:
            entry, (rhat, ess) = (
                result[parameter.group][parameter.name],
                draws.checks[parameter.name],
            )
            entry["lower"], entry["upper"] = np.quantile(vectors[:, k], [0.025, 0.975]).tolist()
            entry["rhat"], entry["ess"] = rhat if math.isfinite(rhat) else None, ess


def drawn_vectors(model: Model, sheet: Columns) -> Floats:
    """A parameter vector for each draw."""
    vectors = np.tile(parameter_vector(model), (len(sheet["chain"]), 1))
    for name, k in drawn_places(model).items():
        vectors[:, k] = sheet[name]
    return vectors


def by_chain(sheet: Columns, name: str) -> list[Floats]:
    return np.split(sheet[name], np.flatnonzero(np.diff(sheet["chain"])) + 1)


def as_dataset(sheet: Columns) -> "xarray.Dataset":
    arrays = {name: rectangle(by_chain(sheet, name)) for name in sheet if name not in NUMBERING}
    shape = next(iter(arrays.values())).shape
    return optional("xarray").Dataset(
        {name: (NUMBERING, values) for name, values in arrays.items()},
        {name: np.arange(1, size + 1) for name, size in zip(NUMBERING, shape, strict=True)},
    )
