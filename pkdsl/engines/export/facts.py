"""What a model lacks, as the conditions of the runtime that it thereby decides.

A fact only lets code be left out. If the runtime comes to spell a condition otherwise, its exports
grow, and stay right.
"""

from sympy import Add, Expr, S, Symbol

from pkdsl.engines.export.source import Listing
from pkdsl.engines.portable.system import CLOCK_NAMES
from pkdsl.engines.tables import dosing_tables
from pkdsl.model.functions import Less, symbol
from pkdsl.model.ir import Kind, Model
from pkdsl.model.stages.program import Program

FactsByFile = dict[str, dict[str, bool]]
"""By the end of a module's name, which is empty for all modules."""

Features = dict[str, dict[str, object]]
"""The same, with for each condition the feature of the model without which it is decided."""


def facts_of(model: Model, listing: Listing, target: str) -> FactsByFile:
    facts: FactsByFile = {}
    for false, true in _solving(model, listing, target), _dosing(listing), _data(model, listing):
        for features, truth in (false, False), (true, True):
            for file, own in features.items():
                decided = (condition for condition, feature in own.items() if not feature)
                facts.setdefault(file, {}).update(dict.fromkeys(decided, truth))
    return facts


def _solving(model: Model, listing: Listing, target: str) -> tuple[Features, Features]:
    """The conditions that are false without a feature, and those that are true."""
    program, tables = listing.program, listing.tables()
    stages = [listing.rates, *listing.per_dose.values()]
    clocks = CLOCK_NAMES.intersection(name for stage in stages for name in stage.arguments)
    step_tests = program.too_long or program.too_long_for_dose
    is_timed = clocks or tables["flags"] or program.per_dose or step_tests
    of_subject = {*tables["amounts"], *tables["statics"], *listing.networks}
    of_records = set(listing.output.arguments) - of_subject
    may_regrow = any(_may_hold(model, listing, test) for test in program.regrowing_if)
    regrows = may_regrow or any(program.regrowing)
    functions = [*listing.differentiated, *listing.step_tests, *filter(None, [listing.decay])]
    is_guarded = any(function.guarded for function in functions)
    activations = {network.activation for network in model.networks}
    second = any(network.second for network in model.networks)
    # Autograd differentiates a torch module, whose jets only serve the solver's own derivatives.
    has_jets = target != "torch"
    false: Features = {
        "": {
            "system.tests": program.switches,
            "system.per_dose": program.per_dose,
            "system.decay": program.decay,
            "system.clocks": clocks,
            "system.is_timed": is_timed,
            "system.reads_records": of_records,
            "system.has_baselines": max(tables["initial"], default=-1) >= 0,
            "system.has_traces": regrows or any(program.logged),
            "system.may_regrow": may_regrow,
            "len(system.timers)": program.timers,
            "any(self.equations.system.logged)": any(program.logged),
            "interval.regrowing.any()": regrows,
            "stage.partials": listing.order,
            "order == 2": False,
            "stage.guarded": is_guarded,
            "system.singular": tables["singular"],
            "any((other.guarded for other in self.system.calls))": is_guarded,
            "form.second": second,
            "form.activation == 'relu'": "relu" in activations,
            "form.activation == 'tanh'": "tanh" in activations,
        },
        "portable.system": {
            "partials.calls": model.networks,
            "self.is_timed": is_timed,
            "self.reads_records": of_records,
            "self.covariate_columns": program.columns,
        },
        "portable.networks": {"self.second": second},
        "solving.stops": dict.fromkeys(["system.too_long", "system.too_long_for_dose"], step_tests),
        "torch.backend": {"any(segment.equations.system.regrowing)": regrows},
        "solving.plans": {"jets.order": has_jets},
        "solving.steady": {"conserving.any()": _may_conserve(program)},
        "solving.walk": dict.fromkeys(
            ["any(system.passive)", "any(self.walk.equations.system.passive)"], any(program.passive)
        ),
        "solving.cohort": {"equations.jets.order": has_jets},
        "torch.density": {"is_logged.any()": model.kind != int(Kind.NORMAL)},
        "torch.interface": {"zeros": any(b.zeros for b in (*model.omegas, *model.sigmas))},
    }
    true: Features = {
        "": {"noisy": not model.networks},
        "solving.segments": {"self._is_length_fixed": has_jets or program.switches},
        "solving.crossings": {"backend.batched": has_jets},
        "torch.backend": {"math.isfinite(points.detach().sum())": is_guarded or tables["singular"]},
        "solving.walk": {"system.amounts": not model.compartments},
        "engines.overshoot": {"has_networks": not model.networks},
        "interface.predictor": {"errors is None": has_jets},
    }
    return false, true


def _may_hold(model: Model, listing: Listing, tests: Expr) -> bool:
    """Whether one of a sum of tests for negative values can hold within the thetas' bounds."""
    steps = {step.target: step.value for step in listing.program.individual.steps}
    ruled_out = {Less(symbol(theta.name), S.Zero) for theta in model.thetas if theta.lower >= 0}
    terms = (steps.get(term, term) for term in Add.make_args(steps.get(tests, tests)))
    return tests != 0 and not ruled_out.issuperset(terms)


def _may_conserve(program: Program) -> bool:
    """Whether a total of amounts may be conserved. It is not if they form a chain without a way
    back, in which each DADT reads its own amount, and no term of it reads two amounts."""
    reads = {amount: {amount} for amount in program.amounts}

    def read_by(value: Expr) -> set[Symbol]:
        return set().union(*(reads.get(s, ()) for s in value.free_symbols))

    values = {step.target: step.value for step in program.rates.steps}
    for target, value in values.items():
        reads[target] = read_by(value)
    compartments = zip(program.amounts, program.rates.outputs, program.passive, strict=False)
    left = {amount: values.get(rate, rate) for amount, rate, passive in compartments if not passive}
    is_coupled = any(len(read_by(x)) > 1 for rate in left.values() for x in Add.make_args(rate))
    while heads := [x for x, rate in left.items() if read_by(rate) & left.keys() == {x}]:
        left = {amount: rate for amount, rate in left.items() if amount not in heads}
    return bool(left or is_coupled or program.per_dose or program.switches)


def _dosing(listing: Listing) -> tuple[Features, Features]:
    program, locf = listing.program, listing.tables()["locf"]
    routes = dosing_tables(program).routes
    fraction, lag, rate, duration = (
        (routes[term] >= 0).any() for term in ("fraction", "lag", "rate", "duration")
    )
    statics = fraction or lag or rate or duration or program.timers
    shared = (routes["source"] != routes["target"]).any()
    false: Features = {
        "events.segments": {"len(subject.timers) > 0": program.timers},
        "events.doses": {
            "route['term']": program.per_dose,
            "route['term'] == AVERAGED": program.per_dose,
            "plan.queue[index]['role'] == TERM": program.per_dose,
            "head['horizon'] < math.inf": program.decay,
            "code == MODELLED_RATE": rate,
            "code == MODELLED_DURATION": duration,
        },
        "events.steady": {
            "record['rate'] < 0": rate,
            "route['term']": program.per_dose,
            "route['source'] != route['target']": shared,
        },
        "events.scheduler": {
            "route['term']": program.per_dose,
            "route['term'] == AVERAGED": program.per_dose,
            "context != head['context']": locf,
            "enter_context(plan, subject, subject.contexts[row, 0])": locf,
        },
        "solving.plans": {"len((chosen := np.flatnonzero(operation == STATIC)))": statics},
        "records.dosing": {"sources": rate or duration},
        "engines.failures": {
            "BAD_LAG": lag,
            "BAD_FRACTION": fraction,
            "ENDLESS_INFUSION": shared or program.per_dose,
        },
    }
    true: Features = {
        "events.writing": {"static < 0": statics},
        "events.doses": {
            "context == head['context']": locf,
            "route['bolus']": not routes["bolus"].all(),
            "subject.own_doses": not program.own_doses,
            "0 <= value_of(plan, fraction) < math.inf": fraction,
            "route['source'] == route['target']": shared,
        },
        "events.scheduler": {
            "0 <= value_of(plan, lag) < math.inf": lag,
            "subject.wanted[row]": False,
            "subject.wanted[rows - 1]": False,
        },
    }
    return false, true


def _data(model: Model, listing: Listing) -> tuple[Features, Features]:
    program, locf = listing.program, listing.tables()["locf"]
    false: Features = {
        "": {
            "system.covariate_columns": program.columns,
            "rules.declared": model.columns,
            "rules.ignored": model.ignore,
            "column.levels": any(column.levels for column in model.columns),
        },
        "engines.ranges": dict.fromkeys(
            ["is_untrained.any()", "self._dosed", "with_ages"], program.per_dose
        ),
        "interface.extrapolation": {"check.doubts": program.per_dose},
        "contexts": {"differs.any()": locf},
        "interface.columns": {
            "self.declared": model.columns,
            "self.ignored": model.ignore,
            "self.occasion_columns": model.occasion_columns,
        },
        "records.dosing": {"compartments": model.compartments},
    }
    true: Features = {
        "solving.cohort": {"self.is_uniform": locf},
        "interface.population": {"kind < 0": model.occasion_columns},
        "records.dosing": {"compartments": not model.compartments},
    }
    return false, true
