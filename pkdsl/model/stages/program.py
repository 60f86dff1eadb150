"""The model in stages, by how often each must run. Engines print or compile these.

`individual` runs once for each set of covariate values that a subject has, and gives the *statics*.
No other stage reads a parameter or an eta. `rates` and `per_dose` run at every step of the solver,
and `output` at each record.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from sympy import Add, Expr, Mul, S, Symbol, exp, log

from pkdsl.errors import ModelError
from pkdsl.model.functions import (
    Absolute,
    Expit,
    Less,
    Maximum,
    NetworkCall,
    Positive,
    Power,
    Select,
    symbol,
)
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, Route, dose_symbol, variance_symbol
from pkdsl.model.parameters import named_parameters, parameter_symbols, scaling_symbols
from pkdsl.model.stages.hoisting import hoisted
from pkdsl.model.stages.linear import LinearSystem, linear_system
from pkdsl.model.stages.overflow import without_overflow
from pkdsl.model.stages.regrowth import regrowth
from pkdsl.model.stages.resolution import SINCE_DOSE_STEP, STEP, hides_pulse, too_long
from pkdsl.model.stages.steps import BareNetwork, Graph, Stage, moving_symbols, replaced
from pkdsl.model.stages.switches import CLOCKS, DOSE_CLOCK, Switch, Timer, freeze
from pkdsl.model.stages.tails import with_exact_tails
from pkdsl.model.symbols import is_unnamed

MEAN = symbol("#mean")
VARIANCE = symbol("#variance")
"""Outputs that can be asked for: `Model.observation` without its errors, and its linearised
variance. Any expression of the model's symbols can be asked for too."""


def slope_symbol(error: str) -> Symbol:
    """The observation's derivative by a residual error. It can be asked for with `VARIANCE`."""
    return symbol(f"#slope_{error}")


DOSE_AMOUNT = symbol("#dose_amount")
"""In a per-dose term, that dose's `F * AMT`."""

AGE_RATIO = 1.4
"""`Program.decay` is for ages that are each this many times the one before."""

_NETWORK_CLOCK = symbol("#network_clock")
"""`T` as the input of a `neg` network: the dose's own clock in a per-dose term, else the clock."""


@dataclass(frozen=True, slots=True)
class Program:
    amounts: tuple[Symbol, ...]
    individual: Stage
    """Parameters, etas and `columns` to the statics, which other stages read by their symbols."""
    solver_statics: int
    """Dosing and the solver read only this many statics, the first ones."""
    columns: tuple[int, ...]
    """The columns of the model that `individual` reads."""
    routes: tuple[Route, ...]
    """Every route, the plain ones too. Their terms are statics, or the defaults of `Route`."""
    own_doses: bool
    """Whether F, rate and duration come from the dose's record, not from when it enters."""
    initial: tuple[Expr, ...]
    """Statics, or zero."""
    rates: Stage
    """Amounts, clocks, flags and statics to each DADT, then each switch's level."""
    per_dose: dict[int, Stage]
    """By dosed compartment: what one dose adds to each DADT. Also reads the dose's symbols."""
    averaged: frozenset[int]
    """The dosed compartments in whose terms an infusion counts as a train of small boluses."""
    decay: Stage | None
    """`DOSE_CLOCK` and statics to the factors of the per-dose terms that change with the dose's
    age. None where they cannot be told from the others, so that no dose can be dropped."""
    too_long: Stage | None
    """What `rates` reads, `STEP` and `SINCE_DOSE_STEP` to a number that is not zero if that step
    may miss something that the clocks do to the rates. None where no step can."""
    too_long_for_dose: Stage | None
    """The same for one dose's terms."""
    paces: tuple[float, ...]
    """For each compartment, its DADT if that is a number, which makes it a clock. Otherwise 0."""
    regrowing: tuple[bool, ...]
    """For each compartment, whether its amount can grow back from however little."""
    regrowing_if: tuple[Expr, ...]
    """For each compartment, zero, or a static that is positive where its amount can do so because
    of the sign of a covariate or a parameter."""
    fading: tuple[bool, ...]
    """For each compartment, whether its amount still has correct digits when it is tiny."""
    logged: tuple[bool, ...]
    """For each compartment, whether it is `fading` and is read by a logarithm in an output."""
    timers: tuple[Timer, ...]
    """Their thresholds are statics."""
    switches: tuple[Switch, ...]
    passive: tuple[bool, ...]
    """For each compartment, whether no DADT reads it, or it only keeps count of a hazard."""
    linear: LinearSystem | None
    output: Stage
    """Amounts, `CLOCK`, `SINCE_DOSE`, statics, a record's columns and errors to the outputs."""
    moving: frozenset[Symbol]
    """The statics that depend on a parameter, an eta or a weight."""

    @property
    def statics(self) -> tuple[Expr, ...]:
        return self.individual.outputs


def lower(model: Model, outputs: Sequence[Expr], *, hoist: bool = False) -> Program:
    """The program that computes `outputs` at the records. `hoist` makes it quicker, and less like
    what the user wrote."""
    code = _Code(model)
    graph, amounts = code.graph, code.amounts
    rates, terms = code.rates()
    decay_outputs = _decay(graph, [t for column in terms.values() for t in column], amounts)
    flat = [*rates, *(term for column in terms.values() for term in column)]
    flat, timers, switches = freeze(graph, flat, amounts, model.source)
    varying = {*amounts, *CLOCKS, STEP, SINCE_DOSE_STEP, DOSE_AMOUNT, *code.errors}
    varying |= {timer.flag for timer in timers} | {switch.flag for switch in switches}

    size, initial = len(amounts), tuple(map(code.value, model.initial))
    whole_rates = [Add(*flat[k::size]) for k in range(size)]
    signed = frozenset([CLOCK, *(symbol(theta.name) for theta in model.thetas if theta.value < 0)])
    regrows = regrowth(graph, whole_rates, amounts, varying, initial, signed)
    written = set(graph.values)
    paces = {a: r for a, r in zip(amounts, whole_rates, strict=True) if r.is_Number and r != 0}
    step_tests = (
        too_long(graph, flat[:size], switches, model.networks, paces),
        too_long(graph, flat[size:], (), model.networks, paces),
    )
    flat = without_overflow(graph, flat)
    levels = without_overflow(graph, [switch.level for switch in switches])
    if hoist:
        flat = hoisted(graph, flat, varying)

    def is_static(s: Symbol) -> bool:
        return graph.roots(s).isdisjoint(varying)

    rate_stage = graph.stage([*flat[:size], *levels], is_static)
    # These compute their own constants, which would otherwise be statics with derivatives.
    step_stages = [
        None if test == 0 else graph.stage([test], lambda s: s in written and is_static(s))
        for test in step_tests
    ]
    per_dose = {
        source: graph.stage(flat[size * k : size * (k + 1)], is_static)
        for k, source in enumerate(terms, start=1)
    }
    decay = None if decay_outputs is None else graph.stage(decay_outputs, is_static)
    routes = code.routes()
    entering = [e for r in routes for e in (r.fraction, r.rate, r.duration) if e is not None]

    solver_stages = [rate_stage, *per_dose.values(), *filter(None, [decay, *step_stages])]
    read = frozenset().union(*(stage.inputs for stage in solver_stages))
    statics = _in_order(read - varying)
    statics += [e for e in (*initial, *(route.lag for route in routes)) if e != 0]
    statics += [r.fraction for r in routes if r.fraction != 1]
    statics += [e for r in routes for e in (r.rate, r.duration) if e is not None]
    statics = list(dict.fromkeys([*statics, *(timer.threshold for timer in timers)]))
    solver_statics = len(statics)

    # A column that only $ERROR reads stays out of the statics, which then change less often.
    columns = [symbol(column.name) for column in model.columns]
    at_record = varying | (set(columns) - graph.roots(*statics))
    results = without_overflow(graph, code.outputs(outputs))
    output = graph.stage(results, lambda s: graph.roots(s).isdisjoint(at_record))
    statics = list(dict.fromkeys([*statics, *_in_order(output.inputs - varying - set(columns))]))
    statics += dict.fromkeys(c for c in regrows.conditions if c != 0 and c not in statics)
    individual = graph.stage(statics)
    in_logs = _under_logarithms(output)

    needed = graph.roots(*statics)
    steady = not (per_dose or timers or switches) and read.isdisjoint(CLOCKS)
    given = frozenset(statics[:solver_statics])
    estimated = [*(p.symbol for p in named_parameters(model)), *map(symbol, model.etas)]
    return Program(
        amounts=amounts,
        individual=individual,
        solver_statics=solver_statics,
        columns=tuple(k for k, column in enumerate(columns) if column in needed),
        routes=routes,
        own_doses=not _reads_carried_column(model, graph.roots(*entering)),
        initial=initial,
        rates=rate_stage,
        per_dose=per_dose,
        averaged=frozenset(k for k, stage in per_dose.items() if averages_infusions(model, stage)),
        decay=decay,
        too_long=step_stages[0],
        too_long_for_dose=step_stages[1],
        paces=tuple(float(paces.get(amount, 0)) for amount in amounts),
        regrowing=regrows.always,
        regrowing_if=regrows.conditions,
        fading=regrows.fading,
        logged=tuple(f and a in in_logs for a, f in zip(amounts, regrows.fading, strict=True)),
        timers=tuple(timers),
        switches=tuple(switches),
        passive=tuple(amount not in read or is_unnamed(amount.name) for amount in amounts),
        linear=linear_system(graph, flat[:size], amounts, given) if steady else None,
        output=output,
        moving=frozenset(moving_symbols(individual, estimated) & set(statics)),
    )


def averages_infusions(model: Model, terms: Stage) -> bool:
    calls = (step.value for step in terms.steps if isinstance(step.value, BareNetwork))
    weights = (model.networks[int(call.args[0])].weights for call in calls)
    return any(own and own.averages_infusions for own in weights)


def plain_equations(
    model: Model, outputs: Sequence[Expr]
) -> tuple[Graph, list[Expr], dict[int, list[Expr]], list[Expr], list[Expr]]:
    """With their conditions as written: the steps, the DADTs, the per-dose terms by dosed
    compartment, the initial amounts and the outputs."""
    code = _Code(model)
    safe = partial(without_overflow, code.graph)
    rates, terms = code.rates()
    terms = {source: safe(column) for source, column in terms.items()}
    initial = list(map(code.value, model.initial))
    return code.graph, safe(rates), terms, initial, safe(code.outputs(outputs))


def _under_logarithms(stage: Stage) -> set[Symbol]:
    """The symbols whose relative error matters to a logarithm, however small they are.

    An exponential, as in a hazard or a logit, passes on only its argument's absolute error.
    """
    found: set[Symbol] = set()
    for step in reversed(stage.steps):
        passes_on = step.target in found and not isinstance(step.value, exp | Expit)
        if passes_on or isinstance(step.value, log):
            found |= step.value.free_symbols
    return found


def _in_order(symbols: frozenset[Symbol]) -> list[Expr]:
    return sorted(symbols, key=lambda s: s.name)


def _reads_carried_column(model: Model, roots: frozenset[Symbol]) -> bool:
    occasions = {b.per for b in model.omegas if not roots.isdisjoint(map(symbol, b.names))}
    return any(c.carry and (symbol(c.name) in roots or c.name in occasions) for c in model.columns)


def _decay(graph: Graph, terms: list[Expr], amounts: Sequence[Symbol]) -> list[Expr] | None:
    """For each summand of the per-dose terms, the product of its factors that read the age.

    One more tells of a pulse so narrow that it would show at none of the ages.
    """
    others = {*amounts, CLOCK}
    shapes, waiting = [], graph.substitute([t for t in terms if t != 0], {DOSE_AMOUNT: S.One})
    while waiting:
        term = waiting.pop()
        roots = graph.roots(term)
        if DOSE_CLOCK not in roots:
            return None
        if roots.isdisjoint(others):
            shapes.append(graph.define(term))
            continue
        value = graph.values.get(term, term)
        aging = Mul(*(f for f in Mul.make_args(value) if DOSE_CLOCK in graph.roots(f)))
        if value.is_Add:
            waiting += value.args
        elif aging != value:
            waiting.append(aging)
        else:
            return None
    pulses = hides_pulse(graph, shapes, AGE_RATIO)
    return [*without_overflow(graph, shapes), *([pulses] if pulses != 0 else [])] or None


class _Code:
    """The model's code as a graph of steps, with networks and guarded powers spelled out."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.amounts = tuple(map(symbol, model.compartments))
        self.errors = tuple(map(symbol, model.errors))
        inputs = map(symbol, (*model.etas, *(column.name for column in model.columns)))
        self.graph = Graph([*parameter_symbols(model), *self.amounts, *self.errors, *inputs])
        self.defined: dict[Symbol, Expr] = {}
        for assignment in model.code:
            name, in_rates = assignment.target.name, assignment.block == "DES"
            self.defined[assignment.target] = self.value(assignment.value, name, in_rates)

    def value(self, expression: Expr, name: str = "#value", in_rates: bool = False) -> Expr:
        # In the rates, a new condition would be one more switch for the solver to locate.
        expression = with_exact_tails(self.graph, replaced(expression, self.defined), not in_rates)
        if isinstance(expression, NetworkCall):
            expression = self._network(int(expression.args[0]), expression.args[1:])
        if expression.has(Power):
            expression = self._clipped(expression)
        return self.graph.define(expression, name)

    def _follows_amounts(self, expression: Expr) -> bool:
        return not self.graph.roots(expression).isdisjoint(self.amounts)

    def _clipped(self, expression: Expr) -> Expr:
        if expression.is_Atom:
            return expression
        arguments = [self._clipped(argument) for argument in expression.args]
        if isinstance(expression, Power) and self._follows_amounts(arguments[0]):
            arguments[0] = Positive(arguments[0])
        elif isinstance(expression, Power) and self.graph.roots(arguments[0]) & set(CLOCKS):
            factors = Mul.make_args(self.graph.values.get(arguments[0], arguments[0]))
            if any(map(self._is_rectified, factors)):
                arguments[0] = Mul(*(Positive(x) if self._is_rectified(x) else x for x in factors))
        return expression.func(*arguments)

    def _is_rectified(self, value: Expr) -> bool:
        """Whether it is `ABS(x)` or `MAX(0, x)`, which is negative only in a step past its kink."""
        step = self.graph.values.get(self.graph.define(value))
        if not isinstance(step, Select):
            return False
        condition = self.graph.values.get(step.args[0])
        if not (isinstance(condition, Less) and S.Zero in condition.args):
            return False
        x = Add(*condition.args)
        return step in (
            self.graph.values.get(self.graph.define(form))
            for form in (Absolute(x), Maximum(x, S.Zero), Maximum(S.Zero, x))
        )

    def _network(self, index: int, inputs: Sequence[Expr]) -> Expr:
        network = self.model.networks[index]
        anchors, scales, output_scale = scaling_symbols(network)
        if network.negative:
            inputs = self.graph.substitute(inputs, {CLOCK: _NETWORK_CLOCK})
        scaled = [(x - a) / s for x, a, s in zip(inputs, anchors, scales, strict=True)]
        bare = BareNetwork(index, *scaled)
        if not (network.bias or network.negative):
            on_amounts = any(map(self._follows_amounts, scaled))
            anchored = [u if on_amounts and not self._follows_amounts(u) else 0 for u in scaled]
            bare -= BareNetwork(index, *anchored)
        sign = network.weights.sign if network.weights else 0
        return sign * Positive(sign * output_scale * bare) if sign else output_scale * bare

    def _on_clock(self, values: Sequence[Expr]) -> list[Expr]:
        doses = dict.fromkeys(map(dose_symbol, self.model.compartments), S.Zero)
        return self.graph.substitute(values, {_NETWORK_CLOCK: CLOCK, **doses})

    def rates(self) -> tuple[list[Expr], dict[int, list[Expr]]]:
        """The DADTs without their per-dose terms, and those terms by dosed compartment."""
        graph, terms = self.graph, {}
        rates = [self.value(rate, "#rate", in_rates=True) for rate in self.model.rates]
        for source, dose in enumerate(map(dose_symbol, self.model.compartments)):
            if dose in graph.roots(*rates):
                clocks = {_NETWORK_CLOCK: DOSE_CLOCK, SINCE_DOSE: DOSE_CLOCK}
                slopes = graph.substitute(graph.derivative(rates, dose), clocks)
                terms[source] = [graph.define(DOSE_AMOUNT * slope, "#term") for slope in slopes]
        return self._on_clock(rates), terms

    def routes(self) -> tuple[Route, ...]:
        def term(expression: Expr | None) -> Expr | None:
            return None if expression is None else self.value(expression)

        declared = self.model.routes
        own = {route.source for route in declared if route.source == route.target}
        plain = (Route(k, k) for k in range(len(self.amounts)) if k not in own)
        return tuple(
            Route(r.source, r.target, r.bolus, *map(term, (r.fraction, r.lag, r.rate, r.duration)))
            for r in (*plain, *declared)
        )

    def outputs(self, outputs: Sequence[Expr]) -> list[Expr]:
        graph, no_errors = self.graph, dict.fromkeys(self.errors, S.Zero)
        # An unnamed one carries a kept value, and is no noise.
        no_errors = {e: zero for e, zero in no_errors.items() if not is_unnamed(e.name)}
        observation = self.value(self.model.observation)
        (self.defined[MEAN],) = graph.substitute([observation], no_errors)
        if any(VARIANCE in output.free_symbols for output in outputs):
            if graph.has_network([observation], self.errors):
                raise ModelError(f"{self.model.source}: a residual error is a network's input")
            slopes = [graph.derivative([observation], error)[0] for error in self.errors]
            slope = dict(zip(self.model.errors, graph.substitute(slopes, no_errors), strict=True))
            self.defined |= {slope_symbol(name): value for name, value in slope.items()}
            pairs = (
                (block.names[i], block.names[j])
                for block in self.model.sigmas
                for i, j in block.entries()
                if not is_unnamed(block.names[i])
            )
            terms = ((1 + (a != b)) * slope[a] * slope[b] * variance_symbol(a, b) for a, b in pairs)
            self.defined[VARIANCE] = graph.define(Add(*terms), "#variance")
        return self._on_clock([self.value(output) for output in outputs])
