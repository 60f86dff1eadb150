"""The model's functions, and how to call them on jets."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pkdsl.engines.portable.backend import Array
from pkdsl.engines.portable.jets import Jets

CLOCK_NAMES = {"T", "TAD", "dose_age"}


class Partials(NamedTuple):
    """A function's results, with their derivatives keyed by result number and argument name."""

    values: Sequence[Array]
    slopes: Mapping[tuple[int, str], Array]
    curvatures: Mapping[tuple[int, str, str], Array] = {}
    calls: Mapping[str, tuple[int, Sequence[int]]] = {}
    """Each use of a network counts as one more argument. These are its network's number and those
    of its inputs, which are appended to `values`."""


class Stage(NamedTuple):
    function: Callable[..., Sequence[Array]]
    partials: Any = None
    """The same function, returning `Partials`. Without it, the backend differentiates."""
    guarded: bool = False
    """Whether it has a condition, so that some of what it computes may be NaN and go unused."""


@dataclass(frozen=True, kw_only=True)
class System:
    """The model's functions, the names of what they read, and its dosing."""

    individual: Stage
    """From `parameters`, `etas` and covariates to the `statics`."""
    rates: Stage
    """Each DADT, then the level of each switch."""
    per_dose: Mapping[int, Stage] = field(default_factory=dict)
    """By dosed compartment, what one dose adds to each DADT."""
    decay: Stage | None = None
    """The factors of the per-dose terms that change with a dose's age, if they are known."""
    too_long: Stage | None = None
    """Whether a step may miss something that the clocks do to the rates, if any step can."""
    too_long_for_dose: Stage | None = None
    """The same for one dose's terms."""
    output: Stage
    amounts: Sequence[str]
    parameters: Sequence[str]
    etas: Sequence[str]
    errors: Sequence[str]
    column_names: Sequence[str]
    covariate_columns: Sequence[int]
    """Which of the columns."""
    locf: Sequence[bool]
    """For the covariates and then the occasions, whether the last value holds between records."""
    statics: Sequence[str]
    flags: Sequence[str] = ()
    """Of the timers, then of the switches."""
    networks: Sequence[str] = ()
    routes: np.ndarray
    own_doses: bool
    initial: Sequence[int]
    """For each compartment, the static that is its initial amount, or -1 for zero."""
    passive: Sequence[bool]
    paces: Sequence[float]
    """For each compartment, its DADT if that is a number, which makes it a clock. Otherwise 0."""
    regrowing: Sequence[bool]
    """For each compartment, whether its amount can grow back from however little."""
    regrowing_if: Sequence[int]
    """For each compartment, a static that is positive where its amount can, or -1."""
    fading: Sequence[bool]
    """For each compartment, whether its amount still has correct digits when it is tiny."""
    logged: Sequence[bool]
    """For each compartment, whether it is `fading` and is read under a logarithm."""
    singular: bool
    """Whether a static or an output may be NaN or infinite, or have such a slope."""
    timers: np.ndarray
    tests: Sequence[int] = ()
    """For each switch, whether its flag is `level > 0` (0), `level >= 0` (1) or the floor (2)."""

    @cached_property
    def is_timed(self) -> bool:
        """Whether the DADTs follow anything but the amounts and the statics."""
        reads_clock = CLOCK_NAMES.intersection(inspect.signature(self.rates.function).parameters)
        return bool(reads_clock or self.flags or self.per_dose or self.too_long)

    @cached_property
    def reads_records(self) -> bool:
        """Whether the outputs read a record's time, columns or errors."""
        read = inspect.signature(self.output.function).parameters
        return not {*self.amounts, *self.statics, *self.networks}.issuperset(read)

    @cached_property
    def has_baselines(self) -> bool:
        return any(static >= 0 for static in self.initial)

    @cached_property
    def may_regrow(self) -> bool:
        return any(static >= 0 for static in self.regrowing_if)

    @cached_property
    def has_traces(self) -> bool:
        """Whether an amount needs relative accuracy, however small it is."""
        return any(self.regrowing) or any(self.logged)

    @cached_property
    def calls(self) -> dict[Stage, "Call"]:
        """Each stage takes its arguments from a *pool*, laid out as here."""
        pools = {self.individual: [*self.parameters, *self.etas]}
        pools[self.rates] = pools[self.output] = [*self.amounts, *self.statics]
        if self.covariate_columns:
            pools[self.individual] += [self.column_names[k] for k in self.covariate_columns]
        if self.reads_records:
            pools[self.output] = [*pools[self.output], "T", "TAD", *self.column_names, *self.errors]
        if self.is_timed:
            solver = [*self.amounts, "T", "TAD", *self.flags, *self.statics]
            solver += ["dose_age", "dose_amount"]
            stages = self.rates, self.decay, *self.per_dose.values()
            pools |= dict.fromkeys(filter(None, stages), solver)
            for stage in filter(None, [self.too_long, self.too_long_for_dose]):
                pools[stage] = [*solver, "time_step", "tad_step"]
        return {stage: _call_of(stage, pool, self.networks) for stage, pool in pools.items()}

    @cached_property
    def clocks(self) -> set[str]:
        """Those that the DADTs read."""
        read = (self.calls[stage].places for stage in (self.rates, *self.per_dose.values()))
        return CLOCK_NAMES.intersection(name for names in read for name in names)


class Call(NamedTuple):
    entries: np.ndarray
    places: dict[str, int]
    networks: list[int]


def _call_of(stage: Stage, pool: Sequence[str], networks: Sequence[str]) -> Call:
    names = list(inspect.signature(stage.function).parameters)
    entries = {name: k for k, name in enumerate(pool)}
    numbers = [name for name in names if name not in networks]
    return Call(
        np.array([entries[name] for name in numbers], np.int64),
        {name: k for k, name in enumerate(numbers)},
        [networks.index(name) for name in names if name in networks],
    )


class Equations(NamedTuple):
    """A system with its networks' weights, computed in one kind of jets."""

    system: System
    jets: Jets
    networks: Sequence[Any] = ()

    def along(self, directions: int) -> "Equations":
        """The same with first derivatives along so many new directions, or with none."""
        return self._replace(jets=Jets(self.jets.backend, min(directions, 1), np.ones(directions)))

    def evaluate(self, stage: Stage, pool: Array) -> Array:
        """A stage's results as `[task, result, jet]`, from its pool as `[task, entry, jet]`."""
        jets, backend = self.jets, self.jets.backend
        inputs = pool[:, self.system.calls[stage].entries]
        if not jets.order:
            return self.results(stage, backend.columns(inputs[..., 0]), len(pool))
        if stage.partials:
            return self._by_partials(stage, inputs)
        values, slopes = backend.linearised(partial(self._call, stage), inputs[..., 0])
        return jets.chain(values, slopes, None, inputs)

    def results(self, stage: Stage, inputs: Sequence[Array], tasks: int) -> Array:
        """As jets without derivatives, from a column for each of the stage's numbers."""
        return self.jets.backend.table(self._call(stage, inputs), tasks)[..., None]

    def _call(self, stage: Stage, inputs: Sequence[Array]) -> Sequence[Array]:
        """A static or an output may go unused too."""
        arguments = [*inputs, *(self.networks[k] for k in self.system.calls[stage].networks)]
        may_go_unused = stage in (self.system.individual, self.system.output)
        if stage.guarded or (self.system.singular and may_go_unused):
            return self.jets.backend.guarded(stage.function, arguments)
        return stage.function(*arguments)

    def _by_partials(self, stage: Stage, inputs: Array) -> Array:
        jets, backend, call = self.jets, self.jets.backend, self.system.calls[stage]
        arguments = [*backend.columns(inputs[..., 0]), *(self.networks[k] for k in call.networks)]
        partials, places, tasks = stage.partials(*arguments), call.places, len(inputs)
        if partials.calls:
            places = places | {name: len(places) + k for k, name in enumerate(partials.calls)}
        values = backend.table(partials.values, tasks)
        slopes, curvatures = backend.zeros(*values.shape, len(places)), None
        for (k, name), slope in partials.slopes.items():
            slopes[:, k, places[name]] = slope
        if jets.order == 2 and partials.curvatures:
            curvatures = backend.zeros(*slopes.shape, len(places))
            for (k, one, other), curvature in partials.curvatures.items():
                i, j = places[one], places[other]
                curvatures[:, k, i, j] = curvatures[:, k, j, i] = curvature
        if not partials.calls:
            return jets.chain(values, slopes, curvatures, inputs)
        inputs = backend.xp.concatenate(
            [inputs, self._weights(partials, values, slopes, inputs)], 1
        )
        count = len(partials.values) - sum(len(read) for _, read in partials.calls.values())
        return jets.chain(values, slopes, curvatures, inputs)[:, :count]

    def _weights(self, partials: Partials, values: Array, slopes: Array, inputs: Array) -> Array:
        """For each use of a network, how its output follows its own weights."""
        jets, backend, tasks = self.jets, self.jets.backend, len(values)
        result = backend.zeros(tasks, len(partials.calls), jets.width)
        if jets.first_weight is None:
            return result
        for k, (number, read) in enumerate(partials.calls.values()):
            network, scaled = self.networks[number], values[:, read]
            first = jets.first_weight + sum(other.form.size for other in self.networks[:number])
            own = slice(first, first + network.form.size)
            result[:, k, jets.first][:, own] = network.by_weights(scaled)
            if jets.order == 2:
                by_etas = slopes[:, read, : inputs.shape[1]] @ inputs[..., jets.by_etas]
                mixed = [network.by_weights(scaled, by) for by in range(len(read))]
                second = backend.zeros(tasks, jets.etas, len(jets.sizes))
                second[..., own] = by_etas.mT @ backend.xp.stack(mixed, 1)
                result[:, k, jets.second] = second.reshape(tasks, jets.etas * len(jets.sizes))
        return backend.xp.where(backend.xp.isfinite(result), result, 0.0)
