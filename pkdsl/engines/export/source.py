"""A model's program as the functions and tables of a generated module."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
from sympy import Add, Expr, Mul, Symbol, exp, preorder_traversal

from pkdsl.engines.export.names import FUNCTIONS, Names
from pkdsl.engines.export.partials import differentiate
from pkdsl.engines.export.printer import Printer, literal, wrapped
from pkdsl.engines.tables import dosing_tables
from pkdsl.model.functions import Less, Select, symbol
from pkdsl.model.ir import Model
from pkdsl.model.parameters import named_parameters, parameter_symbols
from pkdsl.model.stages.program import DOSE_AMOUNT, lower
from pkdsl.model.stages.resolution import SINCE_DOSE_STEP, STEP
from pkdsl.model.stages.steps import BareNetwork, Stage
from pkdsl.model.stages.switches import CLOCKS


class Body(NamedTuple):
    assignments: list[tuple[str, str]]
    values: list[str]


class Function(NamedTuple):
    """A stage, printed twice: plainly, and with its partial derivatives."""

    name: str
    arguments: list[str]
    guarded: bool
    plain: Body
    derived: Body
    partials: dict[str, list[str]]
    """The entries of each table of `Partials`."""


class Listing:
    """What the templates lay out. `order` is that of the partial derivatives, or 0 for none."""

    def __init__(self, model: Model, outputs: Sequence[Expr], order: int) -> None:
        self.model, self.order = model, order
        self.program = program = lower(model, outputs)
        self._etas, self._errors = list(map(symbol, model.etas)), list(map(symbol, model.errors))
        self._columns = [symbol(column.name) for column in model.columns]
        self._parameters = parameter_symbols(model)
        self._flags = [t.flag for t in program.timers] + [s.flag for s in program.switches]
        declared = [*self._parameters, *self._etas, *self._columns, *self._errors]
        self._order = [*program.amounts, *CLOCKS, DOSE_AMOUNT, *self._flags, *declared]
        self._order += [*program.statics, STEP, SINCE_DOSE_STEP]
        self.names = Names([*program.amounts, *declared])
        self.networks = [self.names.claim(k, f"nn_{n.name}") for k, n in enumerate(model.networks)]

        estimated = {*(p.symbol for p in named_parameters(model)), *self._etas}
        moving = {*program.amounts, *CLOCKS, DOSE_AMOUNT, *program.moving}
        self.individual = self._function("individual", program.individual, estimated)
        self.rates = self._function("rates", program.rates, moving)
        self.per_dose = {
            k: self._function(f"per_dose_{self.names(program.amounts[k])}", stage, moving)
            for k, stage in program.per_dose.items()
        }
        self.decay = self.plain("decay", program.decay) if program.decay else None
        self.step_tests = [
            self.plain(name, stage)
            for name in ("too_long", "too_long_for_dose")
            if (stage := getattr(program, name))
        ]
        self.output = self._function("output", program.output, moving)
        self.differentiated = [self.individual, self.rates, *self.per_dose.values(), self.output]

    def plain(self, name: str, stage: Stage) -> Function:
        """A further function of the model's symbols, which needs no derivatives."""
        return self._function(name, stage, set())

    def tables(self) -> dict[str, Any]:
        """The plain fields of `System`."""
        model, program, dosing = self.model, self.program, dosing_tables(self.program)
        carried = [*(model.columns[k].name for k in program.columns), *model.occasion_columns]
        locf = {column.name for column in model.columns if column.carry == "LOCF"}
        return {
            "amounts": self._named(program.amounts),
            "parameters": self._named(self._parameters),
            "etas": self._named(self._etas),
            "errors": self._named(self._errors),
            "column_names": self._named(self._columns),
            "covariate_columns": list(program.columns),
            "locf": [name in locf for name in carried],
            "statics": self._named(program.statics),
            "flags": self._named(self._flags),
            "networks": self.networks,
            "own_doses": program.own_doses,
            "initial": dosing.initial.tolist(),
            "passive": list(program.passive),
            "paces": list(program.paces),
            "regrowing": list(program.regrowing),
            "regrowing_if": dosing.regrowing_if.tolist(),
            "fading": list(program.fading),
            "logged": list(program.logged),
            "singular": self._is_singular(),
            "tests": [int(switch.test) for switch in program.switches],
        }

    def _is_singular(self) -> bool:
        """Not if there are no covariates to be missing, and the statics and outputs are sums,
        products and exponentials whose divisors are the same at all records."""
        program, varying = self.program, {*self.program.amounts, *CLOCKS}
        for step in (*program.individual.steps, *program.output.steps):
            if step.value.free_symbols & varying:
                varying.add(step.target)
            for node in preorder_traversal(step.value):
                if node.is_Pow and node.exp.is_Integer:
                    if node.exp < 0 and node.base.free_symbols & varying:
                        return True
                elif not (node.is_Atom or isinstance(node, Add | Mul | exp | Less | BareNetwork)):
                    return True
        return not {*self._columns}.isdisjoint(program.individual.inputs | program.output.inputs)

    def _named(self, symbols: Iterable[Expr]) -> list[str]:
        return [self.names(s) if s.is_Symbol else "" for s in symbols]

    def _function(self, name: str, stage: Stage, moving: set[Symbol]) -> Function:
        inputs = stage.inputs
        arguments = self._named(s for s in dict.fromkeys(self._order) if s in inputs)
        used = {step.value.args[0] for step in stage.steps if isinstance(step.value, BareNetwork)}
        arguments += [self.networks[k] for k in sorted(used)]
        guarded = any(isinstance(step.value, Select) for step in stage.steps)
        # Other functions take the statics by name, so none may be inlined.
        named = stage.outputs * (2 if stage is self.program.individual else 1)
        plain = Printer(self.names, self.networks, stage.steps, named)

        body = Body(plain.assignments, list(map(plain, stage.outputs)))
        if not self.order:
            return Function(name, arguments, guarded, body, body, {})

        found = differentiate(stage, moving, self.order)
        results = [*found.values, *found.slopes.values(), *found.curvatures.values()]
        derived = Printer(self.names, self.networks, found.steps, results)
        partials = {
            table: [f"{literal((k, *self._named(by)))}: {derived(d)}" for (k, *by), d in entries]
            for table, entries in (
                ("slopes", found.slopes.items()),
                ("curvatures", found.curvatures.items()),
            )
        }
        partials["calls"] = [
            f"{literal(self.names(call))}: {literal(read)}" for call, read in found.calls.items()
        ]
        return Function(
            name,
            arguments,
            guarded,
            body,
            Body(derived.assignments, list(map(derived, found.values))),
            partials,
        )


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pkdsl.engines", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": literal, "items_of": lambda value: literal(value)[1:-1]}
    environment.globals |= {"wrapped": wrapped, "functions": FUNCTIONS}
    return environment


def template(name: str) -> jinja2.Template:
    return _templates().get_template(name)


def render(name: str, listing: Listing, target: str, **context: Any) -> str:
    dosing, model = dosing_tables(listing.program), listing.model
    text = template(name).render(
        listing=listing, model=model, target=target, dosing=dosing, **context
    )
    return re.sub(r"\n{4,}", "\n\n\n", text)


def equations_source(model: Model, outputs: Sequence[Expr], target: str, order: int) -> str:
    """The part of a module that an engine runs. It defines `SYSTEM`."""
    return render("export/equations.py.j2", Listing(model, outputs, order), target)
