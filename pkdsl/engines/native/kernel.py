"""A program as one LLVM module, with the facts about it that the fixed code needs."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from sympy import Expr

from pkdsl.engines.native.assembly import DECLARATIONS
from pkdsl.engines.native.stages import Sites, Source, stage_function
from pkdsl.engines.tables import dosing_tables
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model
from pkdsl.model.parameters import parameter_symbols
from pkdsl.model.stages.linear import LENGTH, ClosedForm, LinearSystem
from pkdsl.model.stages.program import DOSE_AMOUNT, Program, lower
from pkdsl.model.stages.resolution import SINCE_DOSE_STEP, STEP
from pkdsl.model.stages.steps import Stage, moving_symbols
from pkdsl.model.stages.switches import CLOCKS

Sources = dict[Expr, Source]


def generate(
    model: Model, outputs: Sequence[Expr], derivatives: bool, infusions: bool
) -> tuple[str, dict[str, Any]]:
    """The module's assembly, and facts that can be stored as JSON."""
    program = lower(model, outputs, hoist=True)
    module = _Module(model, program, "jets" if derivatives else "values")
    module.add_records()
    if program.amounts:
        module.add_solver()
    linear, form = program.linear, program.linear and program.linear.closed_form
    if linear:
        module.add("coefficients", linear.coefficients, module.statics)
    if linear and form:
        module.add_closed_form(form, infusions or linear.produces)
    dosing = dosing_tables(program)
    solver_inputs = frozenset().union(
        *(s.inputs for s in (program.rates, *program.per_dose.values()))
    )
    facts = {
        "functions": list(module.functions),
        "routes": dosing.routes.tolist(),
        "timers": dosing.timers.tolist(),
        "initial": dosing.initial.tolist(),
        "columns": program.columns,
        "passive": program.passive,
        "regrowing": program.regrowing,
        "regrowing_if": dosing.regrowing_if.tolist(),
        "fading": program.fading,
        "logged": program.logged,
        "read": [amount in program.output.inputs for amount in program.amounts],
        "unread": [amount not in solver_inputs for amount in program.amounts],
        "tests": [switch.test for switch in program.switches],
        "matrix": _matrix(linear) if linear else [],
        "numbers": {
            "statics": len(program.statics),
            "solver_statics": program.solver_statics,
            "decomposition_size": len(form.decomposition.outputs) if form else 0,
            "is_linear": bool(linear),
            "produces": bool(linear and linear.produces),
            "shapes": len(program.decay.outputs) if program.decay else 0,
            "network_rows": module.sites.rows,
            "own_doses": program.own_doses,
            "timed": not solver_inputs.isdisjoint(CLOCKS),
            "aging": not solver_inputs.isdisjoint(CLOCKS[1:]),
            "dated": CLOCK in solver_inputs,
            "reads_clocks": not program.output.inputs.isdisjoint(CLOCKS),
        },
    }
    return "\n".join([DECLARATIONS, *module.functions.values()]), facts


def _matrix(linear: LinearSystem) -> list[tuple[int, int, int]]:
    """The row and column of each entry of K, and the first entry that is always equal to it."""
    firsts: dict[Expr, int] = {}
    entries = enumerate(zip(linear.places, linear.coefficients.outputs, strict=False))
    return [(i, j, firsts.setdefault(value, k)) for k, ((i, j), value) in entries]


def _bank(name: str, symbols: Iterable[Expr], moving: Iterable[Expr] = ()) -> Sources:
    moving = set(moving)
    return {s: Source(name, k, "stored" if s in moving else "none") for k, s in enumerate(symbols)}


def _jets(name: str, symbols: Sequence[Expr]) -> Sources:
    return _bank(name, symbols, symbols)


class _Module:
    def __init__(self, model: Model, program: Program, kind: Literal["values", "jets"]) -> None:
        self.model, self.program, self.kind = model, program, kind
        self.sites = Sites(model)
        self.functions: dict[str, str] = {}
        self.statics = _bank("statics", program.statics, program.moving)
        self.amounts = _jets("amounts", program.amounts)

    def add(self, name: str, stage: Stage, sources: Sources, kind: Any = None) -> None:
        exact = name in ("individual", "output")
        self.functions[name] = stage_function(
            name, stage, sources, self.sites, kind or self.kind, exact
        )

    def add_records(self) -> None:
        model, program = self.model, self.program
        columns = [symbol(column.name) for column in model.columns]
        seeded = [*parameter_symbols(model), *map(symbol, model.etas)]
        given = _bank("plain", [*seeded, *(columns[k] for k in program.columns)])
        given |= {s: Source("plain", k, "seeded") for k, s in enumerate(seeded) if s.name[0] != "#"}
        self.add("individual", program.individual, given)
        record = _bank("plain", [*columns, *map(symbol, model.errors)])
        clocks = _bank("extras", [CLOCK, SINCE_DOSE], [SINCE_DOSE])
        self.add("output", program.output, self.statics | self.amounts | clocks | record)

    def add_solver(self) -> None:
        program = self.program
        flags = _bank(
            "plain", [t.flag for t in program.timers] + [s.flag for s in program.switches]
        )
        sources = self.statics | self.amounts | _jets("extras", [*CLOCKS, DOSE_AMOUNT]) | flags
        by_amounts = {
            s: Source(source.bank, source.index, "own" if source.bank == "amounts" else "none")
            for s, source in sources.items()
        }
        terms = {f"term{compartment}": stage for compartment, stage in program.per_dose.items()}
        for name, stage in {"rates": program.rates, **terms}.items():
            self.add(name, stage, sources)
            if not program.linear:
                self.add(f"{name}_jacobian", stage, by_amounts, "jacobian")
        sources |= _bank("extras", [*CLOCKS, DOSE_AMOUNT, STEP, SINCE_DOSE_STEP])
        for name in ("decay", "too_long", "too_long_for_dose"):
            if stage := getattr(program, name):
                self.add(name, stage, sources, "values")

    def add_closed_form(self, form: ClosedForm, forced: bool) -> None:
        self.add("decompose", form.decomposition, self.statics)
        moving = moving_symbols(form.decomposition, self.program.moving)
        sources = (
            self.statics
            | _bank("extras", form.decomposition.outputs, moving)
            | _bank("plain", [LENGTH])
        )
        self.add("free", form.free, sources | self.amounts)
        if forced:
            self.add("forced", form.forced, sources | _jets("amounts", form.inflows))
