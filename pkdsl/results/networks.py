"""What a fit's networks have learned: their curves, and each amount's derivative against itself."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sympy import Expr

from pkdsl.data.study import Study
from pkdsl.engines.contract import TOLERANCE, Floats, Integers, Job, open_engine
from pkdsl.engines.networks.learned import Learned
from pkdsl.engines.networks.network_inputs import at_probes, network_inputs
from pkdsl.engines.ranges import Probes, probe
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model, Network
from pkdsl.model.parameters import parameter_vector
from pkdsl.results.network_views import View, view_of
from pkdsl.results.summary import Z_95

Columns = dict[str, np.ndarray]

POINTS = 201

MOST_TRAJECTORIES = 48
TRAJECTORY_SHARES = np.linspace(0, 0.999, 80) ** 2
"""Of the time from one dose to the next."""
NUDGE = 1e-4
"""A derivative is a difference over this share of the way to the next point. The solver takes so
short a step almost exactly, and it includes the per-dose terms and infusions."""


def weight_names(network: Network) -> list[str]:
    return [f"{network.name}[{k + 1}]" for k in range(network.size)]


class Fitted(NamedTuple):
    """The parts of a fit that the curves come from."""

    model: Model
    study: Study
    engine: str
    etas: Columns
    covariance: Columns | None
    """By the names of the estimates and by `weight_names`. Column "" names the rows."""

    def evaluate(self, name: str, inputs: ArrayLike) -> Columns:
        """A network's `output` at the inputs, with its `se` and 95% band by the delta method."""
        learned = Learned(self.model, name)
        output, slopes, own = learned(inputs), learned.by_weights(inputs), learned.network
        se = np.full(len(output), np.nan)
        if self.covariance is not None:
            names, known = weight_names(own), list(self.covariance[""])
            first = known.index(names[0])
            matrix = np.array([self.covariance[n][first : first + own.size] for n in names])
            se = np.sqrt(np.maximum(((slopes @ matrix) * slopes).sum(axis=1), 0))
        sign = learned.weights.sign
        least, most = 0.0 if sign > 0 else -np.inf, 0.0 if sign < 0 else np.inf
        return {
            "output": output,
            "se": se,
            "lower": np.clip(output - Z_95 * se, least, most),
            "upper": np.clip(output + Z_95 * se, least, most),
        }

    def curves(self) -> dict[str, Columns]:
        """For each network, each input's curve in turn, with the others at their medians."""
        curves = {}
        for network, met in zip(self.model.networks, self._inputs_met(), strict=True):
            assert network.weights
            pairs = zip(met, network.weights.anchor, strict=True)
            typical = [np.median(values) if len(values) else anchor for values, anchor in pairs]
            parts = [self._curve(network, k, typical, values) for k, values in enumerate(met)]
            curves[network.name] = _joined(parts)
        return curves

    def views(self) -> dict[str, View]:
        pairs = zip(self.model.networks, self._inputs_met(), strict=True)
        return {
            network.name: view_of(self.model, network, met, partial(self.evaluate, network.name))
            for network, met in pairs
        }

    def _curve(self, network: Network, which: int, typical: list[float], met: Floats) -> Columns:
        assert network.weights
        grid = np.linspace(*network.weights.ranges[which], POINTS)
        points = np.tile(typical, (POINTS, 1))
        points[:, which] = grid
        nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, met)
        return {
            "input": np.full(POINTS, network.input_texts[which], object),
            "value": grid,
            **self.evaluate(network.name, points),
            "observations": np.bincount(nearest, minlength=POINTS).astype(float),
        }

    def _inputs_met(self) -> list[list[Floats]]:
        """By network and input, its values at the observations."""
        study = self.study
        probes = probe(study.records, study.starts, len(self.model.compartments), np.zeros(0))
        wanted = probes.original & study.observed[probes.rows]
        inputs, _, values = self._solved(probes, wanted, np.arange(len(study.ids)))

        def met(network: int, which: int) -> Floats:
            own = values[:, [k for k, pair in enumerate(inputs) if pair == (network, which)]]
            return own[np.isfinite(own)]

        counts = (len(network.inputs) for network in self.model.networks)
        return [[met(k, which) for which in range(count)] for k, count in enumerate(counts)]

    def derivatives(self) -> Columns:
        """Along the trajectories of up to `MOST_TRAJECTORIES` subjects, no two of them alike."""
        names = self.model.compartments
        subjects = distinct_subjects(self.study, self.etas, MOST_TRAJECTORIES)
        study = self.study.select(subjects)
        plain = probe(study.records, study.starts, len(names), TRAJECTORY_SHARES)
        probes, nudged = _with_nudges(plain)
        etas = {name: column[subjects] for name, column in self.etas.items()}
        everywhere = np.ones(len(probes.records), bool)
        chosen = self._replace(study=study, etas=etas)
        _, amounts, _ = chosen._solved(probes, everywhere, np.arange(len(subjects)))
        times = probes.records["time"]
        slopes = (amounts[nudged] - amounts[nudged - 1]).T / (times[nudged] - times[nudged - 1])
        ids = study.ids[np.searchsorted(probes.starts, nudged, side="right") - 1]
        return {
            "compartment": np.array(names, object).repeat(len(nudged)),
            "ID": np.tile(ids, len(names)),
            "TIME": np.tile(times[nudged - 1], len(names)),
            "amount": amounts[nudged - 1].T.ravel(),
            "derivative": slopes.ravel(),
        }

    def _solved(
        self, probes: Probes, wanted: NDArray[np.bool_], subjects: Integers
    ) -> tuple[Sequence[tuple[int, int]], Floats, Floats]:
        """`NetworkInputs.inputs`; then, by wanted probe, the amounts and those inputs' values."""
        model, watched = self.model, network_inputs(self.model, as_observed=True)
        outputs: list[Expr] = [*map(symbol, model.compartments), *watched.outputs]
        study, tolerance = at_probes(model, self.study, probes), model.settings.tol or TOLERANCE
        engine = open_engine(self.engine, Job(watched.model, study, outputs, wanted, tolerance))
        etas = np.zeros((len(subjects), engine.job.etas.size))
        for k, name in enumerate(engine.job.etas.names):
            etas[:, k] = np.nan_to_num(self.etas.get(name, 0.0))
        jets, starts, status = engine.solve(subjects, parameter_vector(model), etas)
        values = np.where(np.repeat(status, np.diff(starts))[:, None], np.nan, jets[:, :, 0, 0])
        count = len(model.compartments)
        return watched.inputs, values[:, :count], values[:, count:]


def distinct_subjects(study: Study, etas: Columns, most: int) -> Integers:
    """Subjects from all over the study, no two of them alike in design and etas."""
    firsts = dict[bytes, int]()
    columns = [column for name, column in etas.items() if name not in ("ID", "OBJ")]
    for subject, (first, end) in enumerate(pairwise(study.starts.tolist())):
        own = study.records[first:end], study.values[first:end], *(c[subject] for c in columns)
        firsts.setdefault(b"".join(part.tobytes() for part in own), subject)
    distinct = np.array(list(firsts.values()))
    return distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), most)).astype(int)]


def _with_nudges(probes: Probes) -> tuple[Probes, Integers]:
    """A further probe just after each one that time runs on from, and where the new ones are."""
    times = probes.records["time"]
    gaps = np.diff(times, append=times[-1])
    gaps[probes.starts[1:] - 1] = 0
    sizes = 1 + (gaps > 1e-7 * abs(times))
    source, ends = np.repeat(np.arange(len(times)), sizes), np.cumsum(sizes)
    nudged = ends[sizes == 2] - 1
    records, rows = probes.records[source], probes.rows[source]
    records[nudged] = 0
    records["time"][nudged], records["evid"][nudged] = (times + NUDGE * gaps)[sizes == 2], 2
    rows[nudged] = rows[nudged + 1]
    others = (field[source] for field in (probes.earlier, probes.original, probes.ages))
    return Probes(records, np.append(0, ends)[probes.starts], rows, *others), nudged


def _joined(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def as_sheet(curves: dict[str, Columns]) -> Columns:
    """All the networks' curves as one table."""
    return _joined(
        [{"network": np.full(len(c["value"]), name, object)} | c for name, c in curves.items()]
    )
