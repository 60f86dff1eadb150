"""What a model lacks, as the conditions of the runtime that it thereby decides.

A fact only lets code be left out. If the runtime comes to spell a condition otherwise, its exports
grow, and stay right.
"""

from pkdsl.engines.export.source import Listing
from pkdsl.engines.portable.system import CLOCK_NAMES
from pkdsl.model.ir import Model

FactsByFile = dict[str, dict[str, bool]]
"""By the end of a module's name, which is empty for all modules."""


def facts_of(model: Model, listing: Listing, target: str) -> FactsByFile:
    program, tables = listing.program, listing.tables()
    stages = [listing.rates, *listing.per_dose.values()]
    clocks = CLOCK_NAMES.intersection(name for stage in stages for name in stage.arguments)
    step_tests = program.too_long or program.too_long_for_dose
    activations = {network.activation for network in model.networks}
    absent: dict[str, dict[str, object]] = {
        "": {
            "system.tests": program.switches,
            "system.per_dose": program.per_dose,
            "system.decay": program.decay,
            "system.clocks": clocks,
            "system.covariates": program.columns,
            "len(system.timers)": program.timers,
            "any(self.equations.system.logged)": any(program.logged),
            "form.second": any(network.second for network in model.networks),
            "rules.columns": model.columns,
            "column.levels": any(column.levels for column in model.columns),
            "stage.partials": listing.order,
            "order == 2": False,
        },
        "solving.stops": dict.fromkeys(["system.too_long", "system.too_long_for_dose"], step_tests),
        "events.segments": {"len(subject.timers) > 0": program.timers},
        "events.doses": {
            "route['term']": program.per_dose,
            "route['term'] == AVERAGED": program.per_dose,
            "plan.queue[index]['role'] == TERM": program.per_dose,
            "head['horizon'] < math.inf": program.decay,
        },
        "events.scheduler": {"context != head['context']": tables["locf"]},
        "engines.ranges": {"is_untrained.any()": program.per_dose, "self._dosed": program.per_dose},
        "interface.extrapolation": {"check.doubts": program.per_dose},
        "contexts": {"differs.any()": tables["locf"]},
        "interface.columns": {
            "self.columns": model.columns,
            "self.ignored": model.ignore,
            "self.occasions": model.occasion_columns,
        },
        "portable.networks": {
            "form.activation == 'relu'": "relu" in activations,
            "form.activation == 'tanh'": "tanh" in activations,
        },
        "portable.system": {"partials.calls": model.networks},
    }
    facts = {file: {k: False for k, v in own.items() if not v} for file, own in absent.items()}
    if not tables["locf"]:
        facts["events.doses"]["context == head['context']"] = True
    facts["records.dosing"] = {"compartments": bool(model.compartments)}
    if target == "torch":
        facts["portable.networks"]["order == 0"] = True
    return facts
