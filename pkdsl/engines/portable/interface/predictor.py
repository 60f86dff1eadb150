"""What an exported module's `predict` and its relatives do."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from pkdsl.engines.failures import CAUSES
from pkdsl.engines.overshoot import dosed_compartments, lowest_amounts
from pkdsl.engines.portable.backend import STIFF, Array, Backend
from pkdsl.engines.portable.interface.columns import PROBES, DataRules, Rows
from pkdsl.engines.portable.interface.population import Population
from pkdsl.engines.portable.jets import Jets
from pkdsl.engines.portable.solving.cohort import Cohort
from pkdsl.engines.portable.system import Equations, System

PREDICTION, RESIDUAL, KIND, FIRST_AMOUNT = range(4)
"""The first of the system's outputs. RESIDUAL is where the residual errors come in: for SciPy
it is an observation, and for torch its variance, or else the row's own log likelihood."""
LOGGED, OWN_LIKELIHOOD = 2, 3
"""The kinds of row that have `LOG(Y)`, and that have a log likelihood in place of a variance."""
BATCH = 1024
"""How many subjects are solved together."""
AGREEMENT = 1e-6
"""How near the self-check must come to the stored predictions, as a fraction of the largest."""

Named = Mapping[str, Any] | None

_STIFFNESS = "the model is stiff, and torchdiffeq has no solver for that; export it to SciPy"


class Predictor(NamedTuple):
    system: System
    rules: DataRules
    population: Population
    extrapolation: Callable[..., None] | None = None
    """Raises if a network is driven outside its trained range."""

    def predict(
        self, backend: Backend, records: Any, parameters: Named, etas: Named, extrapolate: bool
    ) -> Array:
        rows = self.rules.read(backend, records)
        outputs = self.outputs(Jets(backend), rows, parameters, etas, extrapolate)
        return outputs[:, PREDICTION, 0]

    def outputs(
        self,
        jets: Jets,
        rows: Rows,
        parameters: Named,
        etas: Named,
        extrapolate: bool,
        errors: np.ndarray | None = None,
    ) -> Array:
        """`[record, output, jet]`. Directions are the named parameters and then the weights."""
        backend = jets.backend
        outputs, status = self.solved(jets, rows, parameters, etas, errors)
        for subject in np.flatnonzero(status)[:1]:
            cause = _STIFFNESS if status[subject] == STIFF else CAUSES[status[subject]]
            if self.rules.declared and self._gaps(rows)[slice(*rows.starts[subject:][:2])].any():
                cause += f" ({self._missing(self._gaps(rows))})"
            raise rows.error(rows.starts[subject], f"this subject cannot be solved: {cause}")
        if self.extrapolation and not extrapolate:
            self.extrapolation(self, backend, rows, parameters, etas)
        if not extrapolate:
            self._check_drug(rows, jets.values(outputs)[:, FIRST_AMOUNT:])
        if self.rules.declared and (gaps := self._gaps(rows)).any():
            unknown = self._unknown(backend, rows, parameters, etas, jets.values(outputs))
            for row in np.flatnonzero(unknown & rows.sampled)[:1]:
                raise rows.error(row, f"the prediction is not known: {self._missing(gaps)}")
            outputs = backend.replaced(outputs, np.flatnonzero(unknown), np.nan)
        if not self.rules.ignored:
            return outputs
        blank = backend.zeros(len(rows.kept), *outputs.shape[1:]) + np.nan
        return backend.replaced(blank, np.flatnonzero(rows.kept), outputs)

    def check(self, backend: Backend, records: Any, etas: Named, stored: Sequence[float]) -> int:
        """The exit status of the self-check."""
        predictor = self._replace(rules=self.rules._replace(ignored=()))
        found = backend.numpy(predictor.predict(backend, records, None, etas, True))
        known = np.isfinite(stored)
        expected = np.array(stored)[known]
        error = abs(found[known] - expected).max() / (abs(expected).max() or 1.0)
        verdict = "agree with" if error <= AGREEMENT else "DIFFER from"
        print(f"{known.sum()} predictions {verdict} the stored ones, by {error:.1e} of the largest")
        return 0 if error <= AGREEMENT else 1

    def solved(
        self, jets: Jets, rows: Rows, parameters: Named, etas: Named, errors: np.ndarray | None
    ) -> tuple[Array, np.ndarray]:
        """The outputs at the rows, and each subject's status, with nothing checked."""
        backend, population, count = jets.backend, self.population, len(rows.starts) - 1
        values = population.values(parameters)
        equations = Equations(self.system, jets, population.perceptrons(backend, values))
        numbers = population.table(backend, values, count)
        seeded = jets.seeded(numbers, np.arange(len(population.parameters)))
        table, slots = population.eta_table(backend, etas, count, rows.occasions)
        # The system's last columns are doses' ages, which only the check of ranges gives and reads.
        ages = np.zeros((len(rows.values), len(self.system.column_names) - rows.values.shape[1]))
        cohort = Cohort(
            system=self.system,
            records=rows.records,
            starts=rows.starts,
            wanted=np.ones(len(rows.records), bool),
            column_values=np.hstack([rows.values, ages]),
            occasion_numbers=rows.occasions,
            slots=slots,
        )
        parts = []
        for batch in np.split(np.arange(count), range(BATCH, count, BATCH)):
            own = None if errors is None else errors[rows.starts[batch[0]] :]
            given = seeded[batch], jets.constant(table[batch]), own, rows.doses
            parts.append(cohort.solve(equations, batch, *given))
        outputs, statuses = zip(*parts, strict=True)
        return backend.xp.concatenate(outputs), np.concatenate(statuses)

    def _check_drug(self, rows: Rows, amounts: np.ndarray) -> None:
        lowest = lowest_amounts(rows.records, rows.starts, bool(self.population.networks))
        floors = lowest.repeat(np.diff(rows.starts))
        for k in sorted({k for c in dosed_compartments(rows.records) for k in self.rules.fed[c]}):
            for row in np.flatnonzero(amounts[:, k] < floors * self.rules.overshoot_factors[k])[:1]:
                name, amount = self.rules.compartments[k], amounts[row, k]
                raise rows.error(row, f"the model makes the drug in {name} negative ({amount:.4g})")

    def _gaps(self, rows: Rows) -> np.ndarray:
        """Rows by columns: the missing values that a prediction might read."""
        needed = [column.needed and column.name != "DV" for column in self.rules.declared]
        return np.isnan(rows.values) & np.array(needed, bool)

    def _missing(self, gaps: np.ndarray) -> str:
        names = [column.header for column in compress(self.rules.declared, gaps.sum(0))]
        return f"{' or '.join(names)} is missing; give it, since the model reads it"

    def _unknown(
        self, backend: Backend, rows: Rows, parameters: Named, etas: Named, outputs: np.ndarray
    ) -> np.ndarray:
        """The rows whose prediction depends on a missing value, if only through a condition."""
        gaps = self._gaps(rows)
        if not (gaps[rows.sampled].any() or gaps[:, list(self.system.covariate_columns)].any()):
            return gaps.sum(1) > 0
        known = np.ones(len(gaps), bool)
        for probe in PROBES:
            filled = rows._replace(values=np.where(gaps, probe, rows.values))
            with backend.untracked():
                others, _ = self.solved(Jets(backend), filled, parameters, etas, None)
            pair = backend.numpy(others)[:, PREDICTION, 0], outputs[:, PREDICTION]
            floor = backend.tolerance * np.nan_to_num(abs(pair[1]), posinf=0).max()
            known &= np.isclose(*pair, rtol=100 * backend.tolerance, atol=floor, equal_nan=True)
        return ~known
