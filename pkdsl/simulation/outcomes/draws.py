"""New values for the rows of a `Y ~`, of a `LIKELIHOOD`, and of what reads an earlier `DV`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sympy import Expr, S, Symbol

from pkdsl.data.between import are_records
from pkdsl.data.outcomes import endpoint_codes, history, previous_rows, row_outcomes, subjects_of
from pkdsl.data.probe import data_inputs, probe
from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.kept.rows import KeptRows
from pkdsl.errors import ModelError
from pkdsl.model.functions import Select, symbol
from pkdsl.model.ir import HAS_KEPT, HAS_PREVIOUS, HISTORY, PREVIOUS, Kind, Model
from pkdsl.model.outcomes import DV, broken_requirement, draw, with_predictions
from pkdsl.model.stages.program import MEAN
from pkdsl.simulation.kept import following_draws
from pkdsl.simulation.outcomes import whole_numbers
from pkdsl.simulation.outcomes.deferred import Deferred

TRIAL_ROWS = 50
"""Of each endpoint, so many rows show whether its `LIKELIHOOD` can be drawn."""

OWN_DV = symbol("#own_dv")
"""The design's value at a row, which `KEPT(X, DV)` starts from whatever is drawn there."""

Outputs = Mapping[Expr, Floats]
Sources = dict[Symbol, ArrayLike]


class Drawn(NamedTuple):
    """With an entry for each row of a batch, and NaN on those that have a `Y =`."""

    ipred: Floats
    dv: Floats
    accrued: Floats
    """On the row of an `EVENT`, the hazard since that endpoint's previous row."""


def needs_row_draws(model: Model) -> bool:
    keeps_dv = DV in model.reads(kept.update for kept in model.kept)
    return bool(model.outcomes) or model.reads_previous or keeps_dv or _may_be_summed(model)


def _may_be_summed(model: Model) -> bool:
    """Whether `DV` is read by the observation, and by nothing that comes before it."""
    before = [*model.rates, *model.initial, *model.dose_terms]
    return DV in model.reads([model.observation]) - model.reads(before)


def reads_history(model: Model, study: Study) -> NDArray[np.bool_]:
    """The rows whose prediction may depend on an earlier `DV`."""
    past = {PREVIOUS, *(kept.symbol for kept in following_draws(model, study))}
    reads = [bool(past & model.reads([model.outcome, *o.arguments])) for o in model.outcomes]
    others = bool(past & model.reads([model.observation])) and not any(reads)
    return np.array([*reads, others])[row_outcomes(model, study)]


class RowDraws:
    def __init__(self, model: Model, study: Study, extras: Sequence[Expr]) -> None:
        self.model, self.study = model, study
        self._errors = [symbol(name) for name in model.errors]
        self._prediction = with_predictions(model, S.NaN)
        self.kept = following_draws(model, study)
        self.follows_draws = model.reads_previous or bool(self.kept)
        past = {PREVIOUS, *(kept.symbol for kept in self.kept)}
        self._follows = [e for e in (model.kind, *extras) if past & model.reads([e])]
        expressions = [model.outcome, model.kind, self._prediction, *self._follows]
        expressions += [argument for outcome in model.outcomes for argument in outcome.arguments]
        self.is_undecided = _may_be_summed(model) and (
            (study.observed & (row_outcomes(model, study) < 0)).any()
        )
        expressions += [model.observation] * bool(self.is_undecided or self.follows_draws)
        sources = [DV, OWN_DV, *HISTORY, *past, *self._errors]
        self._started = _starting_from_design(model)
        self._code = Deferred(self._started, expressions, sources)
        self.outputs = list(self._code.outputs)
        self.lowest = np.full(len(study.records), -1.0)
        """On a row whose `LIKELIHOOD` can be drawn, its lowest value."""
        self._passed_over: list[tuple[NDArray[np.bool_], Floats]] = []
        """The rows of an endpoint, and the whole numbers without which its sum is 1."""
        self._given = history(model, study) if model.reads_previous else {}
        if model.kept:
            self._given[OWN_DV] = study.dv
        if self.kept:
            self._design = KeptRows(model, study, [], study.observed)
            inputs = data_inputs(self._design.model, self._design.study, np.arange(len(study.dv)))
            self._given |= {kept.symbol: inputs[kept.symbol] for kept in self.kept}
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
        asked, given = [model.outcome, model.kind], sources | {DV: study.dv[rows]}
        outcomes, kinds = self._code.values(asked, outputs, entries, given)
        is_written_out = study.observed[rows] & (outcomes < 0) & (kinds == Kind.LOGLIKELIHOOD)
        endpoints = endpoint_codes(model, study)[rows]
        for endpoint in np.unique(endpoints[is_written_out]):
            own = np.flatnonzero(is_written_out & (endpoints == endpoint))
            tried, seen = own[:: 1 + len(own) // TRIAL_ROWS], study.dv[rows[own]]
            seen = seen[~np.isnan(seen)]
            probabilities = self._probabilities(rows, outputs, tried, _at(sources, tried))
            lowest = whole_numbers.lowest_value(probabilities, len(tried), seen)
            if lowest < 0 and (unused := whole_numbers.unused_values(seen)).size:
                members = np.isin(np.arange(len(study.records)), rows[own])
                self._passed_over.append((members, unused))
                lowest = whole_numbers.lowest_value(probabilities, len(tried), seen)
            self.lowest[rows[own]] = lowest
        self.is_undecided = False

    def draw(
        self,
        rows: Integers,
        outputs: Outputs,
        errors: Floats | None,
        random: np.random.Generator | None,
    ) -> Drawn:
        """The `outputs` that follow draws, through `PREVIOUS` or `KEPT`, are corrected in place.

        Without `random` nothing is drawn, and both read the study's own values.
        """
        drawn = Drawn(*np.full((3, len(rows)), np.nan))
        if random is None or not self.follows_draws:
            entries = np.arange(len(rows))
            self._fill(drawn, rows, entries, outputs, self._as_given(rows), random)
            return drawn
        if self.kept:
            self._draw_with_kept(drawn, rows, outputs, errors, random)
            return drawn
        chain, depths = np.zeros(len(rows)), self._depths[rows]
        # A batch holds whole subjects in turn, so rows lie as far apart as among the distinct ones.
        distinct = np.unique(rows)
        back = distinct.searchsorted(rows) - distinct.searchsorted(self._earlier[rows])
        for depth in range(depths.max(initial=0) + 1):
            entries = np.flatnonzero(depths == depth)
            previous = chain[entries - back[entries]] if depth else np.zeros(len(entries))
            sources: Sources = {PREVIOUS: previous, HAS_PREVIOUS: np.full(len(entries), depth > 0)}
            given = sources | {DV: self.study.dv[rows[entries]]}
            chain[entries] = self._follow(entries, outputs, given, errors)
            self._fill(drawn, rows, entries, outputs, sources, random)
            chain[entries] = np.where(
                np.isnan(drawn.dv[entries]), chain[entries], drawn.dv[entries]
            )
        return drawn

    def _draw_with_kept(
        self,
        drawn: Drawn,
        rows: Integers,
        outputs: Outputs,
        errors: Floats | None,
        random: np.random.Generator,
    ) -> None:
        """Takes every subject's first record at once, then every second, wanted or not."""
        study, design, subjects = self.study, self._design, subjects_of(self.study)[rows]
        is_new = (np.diff(rows, prepend=len(study.dv)) <= 0) | (np.diff(subjects, prepend=-1) != 0)
        tasks, firsts = np.cumsum(is_new) - 1, study.starts[subjects[is_new]]
        sizes, places = np.diff(study.starts)[subjects[is_new]], rows - study.starts[subjects]
        held = {kept.symbol: np.zeros(len(firsts)) for kept in self.kept}
        is_record = are_records(study.records)
        for place in range(places.max(initial=-1) + 1):
            at, entries = firsts + np.minimum(place, sizes - 1), np.flatnonzero(places == place)
            own, inputs = tasks[entries], data_inputs(design.model, design.study, at) | held
            dv, is_drawn = np.array(inputs[DV]), study.observed[rows[entries]]
            sources = _at(held, own) | {OWN_DV: dv[own]}
            y = self._follow(entries, outputs, sources | {DV: dv[own]}, errors)
            self._fill(drawn, rows, entries, outputs, sources, random)
            y = np.where(np.isnan(drawn.dv[entries]), y, drawn.dv[entries])
            dv[own[is_drawn]] = y[is_drawn]
            inputs |= {OWN_DV: inputs[DV], DV: dv}
            left = probe(self._started, [kept.update for kept in self.kept], inputs)
            for name, values in zip(held, left, strict=True):
                held[name] = np.where(is_record[at], values, held[name])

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
        y = np.where(kinds == Kind.LOGLIKELIHOOD, np.nan, y)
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
            probabilities = self._probabilities(rows, outputs, at, _at(sources, own))
            levels = 1 - random.random(len(at))
            drawn.dv[at] = whole_numbers.quantiles(probabilities, self.lowest[rows[at]], levels)
            for row in rows[at[np.isnan(drawn.dv[at])]][:1]:
                raise ModelError(
                    f"{self.study.place(row)}: for a simulated subject, the LIKELIHOOD does not sum"
                    " to 1 over whole numbers\nhelp: is a probability below 0 or above 1?"
                )

    def _probabilities(
        self, rows: Integers, outputs: Outputs, entries: Integers, sources: Sources
    ) -> whole_numbers.Probabilities:
        def probabilities(chosen: Integers, values: Floats) -> Floats:
            known = _at(sources, chosen) | {DV: values}
            asked = [self.model.observation, self.model.kind]
            logs, kinds = self._code.values(asked, outputs, entries[chosen], known)
            for members, unused in self._passed_over:
                is_unused = members[rows[entries[chosen]]] & np.isin(values, unused)
                kinds = np.where(is_unused, Kind.NONE, kinds)
            # A value that reaches no LIKELIHOOD is impossible. One that reaches a Y is censoring.
            otherwise = np.where(kinds == Kind.NONE, 0.0, np.nan)
            with np.errstate(over="ignore"):
                return np.where(kinds == Kind.LOGLIKELIHOOD, np.exp(logs), otherwise)

        return probabilities


def _starting_from_design(model: Model) -> Model:
    def is_start(value: Expr) -> bool:
        return isinstance(value, Select) and value.args[0] == HAS_KEPT

    if not model.kept:
        return model
    code = (
        replace(line, value=line.value.xreplace({DV: OWN_DV})) if is_start(line.value) else line
        for line in model.code
    )
    return replace(model, code=tuple(code))


def _at(sources: Mapping[Symbol, ArrayLike], entries: Integers) -> Sources:
    return {name: np.asarray(values)[entries] for name, values in sources.items()}
