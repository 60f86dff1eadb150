"""The right-hand side at one moment, for a solver of the user's own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pkdsl.engines.events.plan import AVERAGED, ON_CLOCK, ON_EACH_DOSE, ON_LATEST, PACES, PIECES
from pkdsl.engines.portable.backend import Array, Backend
from pkdsl.engines.portable.interface.columns import as_numbers
from pkdsl.engines.portable.interface.population import by_name
from pkdsl.engines.portable.interface.predictor import Named, Predictor
from pkdsl.engines.portable.solving.segments import flag_of
from pkdsl.engines.portable.system import Stage

Doses = Sequence[tuple[Any, Any, str] | tuple[Any, Any, str, Any]]
"""For each dose: when it began to enter, its `F * AMT`, its compartment, and any duration."""


class Moment:
    """The values that the model's functions read, by name. It calls them directly, for speed."""

    def __init__(
        self,
        predictor: Predictor,
        backend: Backend,
        t: Array,
        amounts: Sequence[Array],
        parameters: Named,
        etas: Named,
        covariates: Named,
        doses: Doses,
    ) -> None:
        system, population, rules = predictor.system, predictor.population, predictor.rules
        values, etas = population.values(parameters), by_name(etas, population.etas)
        covariates = by_name(covariates, [column.name for column in rules.declared])
        self.system, self.backend = system, backend
        self.networks = population.perceptrons(backend, values)
        numbers = [*population.numbers(values), *(etas.get(name, 0.0) for name in population.etas)]
        known = dict(zip([*system.parameters, *system.etas], numbers, strict=True))
        for k in system.covariate_columns:
            column, value = rules.declared[k], covariates.get(rules.declared[k].name, np.nan)
            if column.in_rates and column.name not in covariates:
                raise ValueError(f"the rates depend on {column.name}; give it among the covariates")
            if column.levels:
                value = as_numbers(column, np.ravel(value)).reshape(np.shape(value))
            known[system.column_names[k]] = value
        statics = self.call(system.individual, known)
        known |= zip([*system.statics, *system.amounts], [*statics, *amounts], strict=True)
        if system.is_timed:
            given = [(t - dose[0], *dose[1:]) for dose in doses if dose[0] <= t]
            known |= {"T": t, "TAD": min((dose[0] for dose in given), default=0.0)}
        if len(system.timers):
            known |= self._timed(
                statics, {ON_CLOCK: t, ON_LATEST: known["TAD"], ON_EACH_DOSE: -np.inf}
            )
        if system.tests:
            self._settle(known)
        self.parts = [(system.rates, known)]
        """The stages whose results add up to the DADTs, each with what it reads."""
        if system.per_dose:
            averaged = system.routes["target"][system.routes["term"] == AVERAGED]
            for age, amount, name, *lasts in given:
                source = list(rules.compartments).index(min(by_name({name: 0}, rules.compartments)))
                boluses = [(age, amount)]
                if lasts and lasts[0] > 0 and source in averaged:
                    run = min(age, lasts[0])
                    boluses = [
                        (age - (1 - pace) * run, amount * piece * run / lasts[0])
                        for pace, piece in zip(PACES.tolist(), PIECES.tolist(), strict=True)
                    ]
                for own_age, part in boluses if source in system.per_dose else ():
                    flags = self._timed(statics, {ON_EACH_DOSE: own_age})
                    own = {"dose_age": own_age, "dose_amount": part} | flags
                    self.parts.append((system.per_dose[source], known | own))

    def rates(self, tasks: int) -> Array:
        """Tasks by compartments."""
        size = len(self.system.amounts)
        parts = [self.backend.table(self.call(*term)[:size], tasks) for term in self.parts]
        return sum(parts[1:], parts[0])

    def call(self, stage: Stage, known: dict[str, Any], function: Callable | None = None) -> Any:
        """The results of a stage, or of another `function` with the same arguments."""
        call, function = self.system.calls[stage], function or stage.function
        arguments = [self.backend.array(known[name]) for name in call.places]
        arguments += [self.networks[k] for k in call.networks]
        if any(other.guarded for other in self.system.calls):
            return self.backend.guarded(function, arguments)
        return function(*arguments)

    def _timed(self, statics: Sequence[Array], clocks: dict[int, Any]) -> dict[str, Array]:
        """The flags of the timers that run on these clocks."""
        array, timers = self.backend.array, self.system.timers.tolist()
        return {
            flag: array(clocks[clock]) >= array(statics[threshold])
            for flag, (clock, threshold) in zip(self.system.flags, timers, strict=False)
            if clock in clocks
        }

    def _settle(self, known: dict[str, Any]) -> None:
        """Set the switches' flags. A level may read earlier flags."""
        system, backend = self.system, self.backend
        names = system.flags[len(system.timers) :]
        known |= dict.fromkeys(names, 0.0)
        for _ in names:
            with backend.untracked():
                levels = self.call(system.rates, known)[len(system.amounts) :]
            flags = map(flag_of, system.tests, map(backend.numpy, levels))
            known |= zip(names, flags, strict=True)
