"""New values for the rows of a `Y ~`, of a `LIKELIHOOD`, and of anything that reads `PREVIOUS`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sympy import Expr, S, Symbol

from pkdsl.data.outcomes import endpoint_codes, history, previous_rows, row_outcomes
from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import ModelError
from pkdsl.model.functions import symbol
from pkdsl.model.ir import HAS_PREVIOUS, HISTORY, PREVIOUS, Kind, Model
from pkdsl.model.outcomes import DV, broken_requirement, draw, with_predictions
from pkdsl.model.stages.program import MEAN
from pkdsl.simulation.outcomes import whole_numbers
from pkdsl.simulation.outcomes.deferred import Deferred

TRIAL_ROWS = 50
"""Of each endpoint, so many rows show whether its `LIKELIHOOD` can be drawn."""

Outputs = Mapping[Expr, Floats]
Sources = dict[Symbol, ArrayLike]


class Drawn(NamedTuple):
    """With an entry for each row of a batch, and NaN on those that have a `Y =`."""

    ipred: Floats
    dv: Floats
    accrued: Floats
    """On the row of an `EVENT`, the hazard since that endpoint's previous row."""


def needs_row_draws(model: Model) -> bool:
    return bool(model.outcomes) or model.reads_previous or _may_be_summed(model)


def _may_be_summed(model: Model) -> bool:
    """Whether `DV` is read by the observation, and by nothing that comes before it."""
    before = [model.kind, *model.rates, *model.initial, *model.dose_terms]
    return DV in model.reads([model.observation]) - model.reads(before)


def reads_history(model: Model, study: Study) -> NDArray[np.bool_]:
    """The rows whose prediction may depend on `PREVIOUS`."""
    reads = [PREVIOUS in model.reads([model.outcome, *o.arguments]) for o in model.outcomes]
    in_densities = any(reads)
    others = PREVIOUS in model.reads([model.observation]) and not in_densities
    return np.array([*reads, others])[row_outcomes(model, study)]


class RowDraws:
    def __init__(self, model: Model, study: Study, extras: Sequence[Expr]) -> None:
        self.model, self.study = model, study
        self._errors = [symbol(name) for name in model.errors]
        self._prediction = with_predictions(model, S.NaN)
        self._follows = [e for e in (model.kind, *extras) if PREVIOUS in model.reads([e])]
        expressions = [model.outcome, model.kind, self._prediction, *self._follows]
        expressions += [argument for outcome in model.outcomes for argument in outcome.arguments]
        self.is_undecided = _may_be_summed(model) and (
            (study.observed & (row_outcomes(model, study) < 0)).any()
        )
        expressions += [model.observation] * bool(self.is_undecided or model.reads_previous)
        self._code = Deferred(model, expressions, [DV, *HISTORY, *self._errors])
        self.outputs = list(self._code.outputs)
        self.lowest = np.full(len(study.records), -1.0)
        """On a row whose `LIKELIHOOD` can be drawn, its lowest value."""
        self._given = history(model, study) if model.reads_previous else {}
        self._earlier = np.full(len(study.records), -1)
        self._depths = np.zeros(len(study.records), np.int64)
        """How many draws must come before each row's own."""
        if model.reads_previous:
            self._earlier = previous_rows(model, study, study.observed)
            for row in np.flatnonzero(self._earlier >= 0):
                self._depths[row] = self._depths[self._earlier[row]] + 1

    def find_whole_numbers(self, rows: Integers, outputs: Outputs) -> None:
        """Settles `lowest`, from the outputs of a typical solution at these rows."""
        model, study = self.model, self.study
        entries, sources = np.arange(len(rows)), self._as_given(rows)
        outcomes, kinds = self._code.values([model.outcome, model.kind], outputs, entries, sources)
        is_written_out = study.observed[rows] & (outcomes < 0) & (kinds == Kind.LOGLIKELIHOOD)
        endpoints = endpoint_codes(model, study)[rows]
        for endpoint in np.unique(endpoints[is_written_out]):
            own = np.flatnonzero(is_written_out & (endpoints == endpoint))
            tried, seen = own[:: 1 + len(own) // TRIAL_ROWS], study.dv[rows[own]]
            probabilities = self._probabilities(outputs, tried, _at(sources, tried))
            lowest = whole_numbers.lowest_value(probabilities, len(tried), seen[~np.isnan(seen)])
            self.lowest[rows[own]] = lowest
        self.is_undecided = False

    def draw(
        self,
        rows: Integers,
        outputs: Outputs,
        errors: Floats | None,
        random: np.random.Generator | None,
    ) -> Drawn:
        """The `outputs` that follow drawn values through `PREVIOUS` are corrected in place.

        Without `random` nothing is drawn, and `PREVIOUS` reads the study's own values.
        """
        drawn = Drawn(*np.full((3, len(rows)), np.nan))
        if random is None or not self.model.reads_previous:
            entries = np.arange(len(rows))
            self._fill(drawn, rows, entries, outputs, self._as_given(rows), random)
            return drawn
        chain, depths = np.zeros(len(rows)), self._depths[rows]
        # A batch holds whole subjects in turn, so rows lie as far apart as among the distinct ones.
        distinct = np.unique(rows)
        back = distinct.searchsorted(rows) - distinct.searchsorted(self._earlier[rows])
        for depth in range(depths.max(initial=0) + 1):
            entries = np.flatnonzero(depths == depth)
            previous = chain[entries - back[entries]] if depth else np.zeros(len(entries))
            sources: Sources = {PREVIOUS: previous, HAS_PREVIOUS: np.full(len(entries), depth > 0)}
            chain[entries] = self._follow(entries, outputs, sources, errors)
            self._fill(drawn, rows, entries, outputs, sources, random)
            chain[entries] = np.where(
                np.isnan(drawn.dv[entries]), chain[entries], drawn.dv[entries]
            )
        return drawn

    def _as_given(self, rows: Integers) -> Sources:
        return _at(self._given, rows)

    def _follow(
        self, entries: Integers, outputs: Outputs, sources: Sources, errors: Floats | None
    ) -> Floats:
        """Computes again what the engine gave for the study's own past. Returns the `Y =` rows."""
        model, quiet = self.model, dict.fromkeys(self._errors, 0.0)
        noisy = quiet if errors is None else dict(zip(self._errors, errors[entries].T, strict=True))
        (mean,) = self._code.values([model.observation], outputs, entries, sources | quiet)
        changed = [model.kind, model.observation, *self._follows]
        kinds, y, *others = self._code.values(changed, outputs, entries, sources | noisy)
        results = zip([MEAN, model.observation, *self._follows], [mean, y, *others], strict=True)
        for output, values in results:
            outputs[output][entries] = values
        with np.errstate(over="ignore"):
            return np.where(kinds == Kind.LOGNORMAL, np.exp(y), y)

    def _fill(
        self,
        drawn: Drawn,
        rows: Integers,
        entries: Integers,
        outputs: Outputs,
        sources: Sources,
        random: np.random.Generator | None,
    ) -> None:
        model, observed = self.model, self.study.observed[rows[entries]]
        asked = [model.outcome, self._prediction]
        outcomes, predictions = self._code.values(asked, outputs, entries, sources)
        drawn.ipred[entries] = np.where(np.isfinite(predictions), predictions, np.nan)
        for k, outcome in enumerate(model.outcomes):
            own = np.flatnonzero(observed & (outcomes == k))
            at = entries[own]
            arguments = self._code.values(outcome.arguments, outputs, at, _at(sources, own))
            if broken := broken_requirement(outcome, arguments):
                remedy = "\nhelp: a network of PREVIOUS cannot be simulated" * bool(
                    model.networks and model.reads_previous
                )
                raise ModelError(f"{self.study.place(rows[at[broken[0]]])}: {broken[1]}{remedy}")
            if k in model.events:
                drawn.accrued[at] = arguments[1]
            elif random:
                drawn.dv[at] = draw(outcome, random, arguments)
        own = np.flatnonzero(self.lowest[rows[entries]] >= 0)
        if random and own.size:
            at = entries[own]
            probabilities = self._probabilities(outputs, at, _at(sources, own))
            levels = 1 - random.random(len(at))
            drawn.dv[at] = whole_numbers.quantiles(probabilities, self.lowest[rows[at]], levels)
            for row in rows[at[np.isnan(drawn.dv[at])]][:1]:
                raise ModelError(
                    f"{self.study.place(row)}: for a simulated subject, the LIKELIHOOD does not sum"
                    " to 1 over whole numbers\nhelp: is a probability below 0 or above 1?"
                )

    def _probabilities(
        self, outputs: Outputs, entries: Integers, sources: Sources
    ) -> whole_numbers.Probabilities:
        def probabilities(chosen: Integers, values: Floats) -> Floats:
            known = _at(sources, chosen) | {DV: values}
            (logs,) = self._code.values([self.model.observation], outputs, entries[chosen], known)
            with np.errstate(over="ignore"):
                return np.exp(logs)

        return probabilities


def _at(sources: Mapping[Symbol, ArrayLike], entries: Integers) -> Sources:
    return {name: np.asarray(values)[entries] for name, values in sources.items()}
