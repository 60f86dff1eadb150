"""The model's parameters by the names that users give them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from pkdsl.engines.portable.backend import Array, Backend
from pkdsl.engines.portable.networks import Architecture


class Trained(NamedTuple):
    """A network. Its inputs are scaled as `(input - anchor) / scale`."""

    form: Architecture
    inputs: Sequence[str]
    anchor: Sequence[float]
    scale: Sequence[float]
    output_scale: float
    weights: Sequence[float]


class Population(NamedTuple):
    parameters: Mapping[str, float]
    """The thetas, then the variances and covariances of the etas and of the residual errors."""
    thetas: Sequence[str]
    fixed: Sequence[str]
    etas: Mapping[str, int]
    """For each eta, its kind of occasion, or -1."""
    errors: Sequence[str]
    networks: Sequence[Trained] = ()

    def values(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """Every parameter, and each network's weights under its name."""
        weights = {network.form.name: network.weights for network in self.networks}
        return {**self.parameters, **weights} | by_name(given, [*self.parameters, *weights])

    def numbers(self, values: Mapping[str, Any]) -> list[Any]:
        """What `System.parameters` names."""
        scaling = (x for n in self.networks for x in (*n.anchor, *n.scale, n.output_scale))
        return [*(values[name] for name in self.parameters), *scaling]

    def table(self, backend: Backend, values: Mapping[str, Any], subjects: int) -> Array:
        """The `numbers` of each subject."""
        columns = [backend.array(number).squeeze() for number in self.numbers(values)]
        for name, column in zip(self.parameters, columns, strict=False):
            if column.shape not in ((), (subjects,)):
                raise ValueError(f"{name} needs one value, or one for each of {subjects} subjects")
        return backend.table(columns, subjects)

    def perceptrons(self, backend: Backend, values: Mapping[str, Any]) -> list[Any]:
        """A network's entry in `values` is its weights, or else the network itself."""
        return [backend.network(values[n.form.name], n.form) for n in self.networks]

    def eta_table(
        self,
        backend: Backend,
        given: Mapping[str, Any] | None,
        subjects: int,
        occasions: np.ndarray,
    ) -> tuple[Array, np.ndarray]:
        """Each subject's eta vector, and its `Cohort.slots`."""
        named, parts, slots = by_name(given, self.etas), [backend.zeros(subjects, 0)], []
        for name, kind in self.etas.items():
            count = 1 if kind < 0 else int(occasions[:, kind].max()) + 1
            values = backend.array(named.get(name, 0.0))
            values = values.reshape(-1, 1) if values.ndim < 2 else values
            if values.ndim > 2 or len(values) not in (1, subjects) or 1 < values.shape[1] < count:
                raise ValueError(
                    f"{name} needs one value, one for each of the {subjects} subjects,"
                    " or a table of subjects by occasions"
                )
            slots.append((sum(part.shape[1] for part in parts), 1, kind))
            parts.append(backend.xp.broadcast_to(values[:, :count], (subjects, count)))
        return backend.xp.concatenate(parts, 1), np.array(slots, np.int64).reshape(-1, 3)


def by_name(given: Mapping[str, Any] | None, names: Iterable[str]) -> dict[str, Any]:
    """The given values under the model's spellings. A name that it lacks is an error."""
    spellings, found = {name.upper(): name for name in names}, {}
    for name, value in () if given is None else given.items():
        if str(name).upper() not in spellings:
            known = ", ".join(spellings.values()) or "none"
            raise ValueError(f"{name!r} is not a name to be given here; the model has {known}")
        found[spellings[str(name).upper()]] = value
    return found


def draw_normal(
    random: np.random.Generator, names: Sequence[str], values: Mapping[str, Any], *shape: int
) -> np.ndarray:
    """Draws of the named etas or residual errors, along the first axis."""
    covariance = np.diag([float(values[name]) for name in names])
    for j, i in combinations(range(len(names)), 2):
        covariance[i, j] = covariance[j, i] = values.get(f"{names[i]},{names[j]}", 0.0)
    if not names:
        return np.zeros((0, *shape))
    draws = random.multivariate_normal(np.zeros(len(names)), covariance, shape, "raise")
    return np.moveaxis(draws, -1, 0)
