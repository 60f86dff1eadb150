"""`Y ~ FAMILY(...)`: an outcome of the model, and the log likelihood of its rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sympy import Expr, S, Symbol, log

from pkdsl.language.diagnostics import Fault, suggestion
from pkdsl.language.lowering.code.values import CodeTranslator
from pkdsl.language.lowering.scope import Role
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import Call, Entry, Expression, Name
from pkdsl.model.families import FAMILIES
from pkdsl.model.families.contract import Family, Scale
from pkdsl.model.families.stable import Complement, all_of, complement
from pkdsl.model.functions import Select, symbol
from pkdsl.model.ir import CLOCK, HISTORY, Outcome, hazard_integrals, roots_of, trace_roots
from pkdsl.model.outcomes import DV, response, support
from pkdsl.model.symbols import DENSITY, PART

_FLAGS = ("REPEATED", "TERMINAL")
_OF_ONE_ROW = ("DV", "DVID", "CMT", "AMT", "EVID", "MDV", "CENS")


class Distributions:
    def __init__(self, translator: CodeTranslator) -> None:
        self.translator, self.flow, self.scope = translator, translator.flow, translator.scope
        self.outcomes: list[Outcome] = []
        self._places: list[Expression] = []

    def add(self, form: str, target: Expression, call: Expression) -> None:
        """`form` is `Y` or `LOG(Y)`."""
        family = _family(call)
        assert isinstance(call, Call)
        if form == "LOG(Y)" and not family.takes_log:
            raise Fault(
                target, f"{family.name} describes Y itself", f"write Y ~ {family.name}(...)"
            )
        arguments, options = self._arguments(family, call)
        if family.scale is Scale.EVENT:
            self._check_hazard(arguments[0], call)
            arguments += hazard_integrals(len(self.outcomes))
        self.scope.numeric_column(Name("DV", "DV", start=target.start, end=target.end))
        outcome = Outcome(family.name, tuple(arguments), is_logged=form == "LOG(Y)", **options)
        for rule in family.requirements(*arguments):
            if rule.holds == 0:
                raise Fault(call, rule.text)
        density = self.flow.emit(DENSITY, self._log_likelihood(family, outcome))
        self.translator.observation.distribute(density, len(self.outcomes))
        self.outcomes.append(replace(outcome, density=density, line=self.flow.line))
        self._places.append(target)

    def chosen(self) -> Expr:
        """The number of each row's outcome. The data must decide it, for they are checked by it."""
        chosen = self.translator.observation.outcome
        if self.outcomes and not self.translator.report.faults:
            columns = {symbol(column.name) for column in self.scope.columns.values()} - {DV}
            if culprit := _first(self._roots(chosen) - columns - {CLOCK, *HISTORY}):
                message = f"which distribution a row has cannot depend on {culprit}"
                remedy = "let the IF choose the arguments, and write one Y ~ after it"
                self.translator.report.add(self._places[0], message, remedy)
        return chosen

    def _log_likelihood(self, family: Family, outcome: Outcome) -> Expr:
        """NaN where the arguments make no distribution, which a search then steps back from."""
        density = family.log_density(response(outcome), *outcome.arguments)
        if outcome.is_logged:
            density -= log(DV)
        if complements := density.atoms(Complement):
            definitions = {assignment.target: assignment.value for assignment in self.flow.code}
            density = density.xreplace({c: complement(c.args[0], definitions) for c in complements})
        rules = [support(outcome), *family.requirements(*outcome.arguments)]
        return Select(all_of(*(rule.holds for rule in rules)), density, S.NaN)

    def _arguments(self, family: Family, call: Call) -> tuple[list[Expr], dict[str, Any]]:
        arguments, options = [], {}
        for position, node in enumerate(call.operands):
            is_flag = node.word in _FLAGS and position > 0 and family.scale is Scale.EVENT
            if isinstance(node, Entry) or is_flag:
                field, value = self._option(family, node)
                if field in options:
                    raise Fault(node, "this option is given twice")
                options[field] = value
            else:
                arguments.append(self._argument(family, node))
        needed = len(family.parameters)
        if len(arguments) < needed or (len(arguments) > needed and not family.takes_more):
            form = ", ".join([*family.parameters, *["..."] * family.takes_more])
            count = f"{needed}{' or more' * family.takes_more} argument{'s' * (needed > 1)}"
            message = f"{family.name} takes {count}, not {len(arguments)}"
            raise Fault(call, message, f"write {family.name}({form})")
        if options.get("is_repeated") and options.get("is_terminal"):
            raise Fault(call, "a terminal event cannot be repeated", "leave out one of the two")
        return arguments, options

    def _argument(self, family: Family, node: Expression) -> Expr:
        value, what = self.translator.operand(node), f"an argument of {family.name}"
        if errors := _first(self.flow.reads(value, self.flow.guard) & self.translator.errors):
            raise Fault(node, f"{what} cannot depend on {errors}", "the family gives the scatter")
        if DV in self._roots(value):
            raise Fault(node, f"{what} cannot depend on DV", "for an earlier one, write PREVIOUS")
        return self.flow.emit(PART, value) if not value.is_Atom else value

    def _option(self, family: Family, node: Expression) -> tuple[str, Any]:
        name = node.name if isinstance(node, Entry) else node
        if name.word.lower() not in family.options:
            remedy = suggestion(one_line(name), family.options) if family.options else "it has none"
            raise Fault(name, f"{one_line(name)} is not an option of {family.name}", remedy)
        if not isinstance(node, Entry):
            return f"is_{name.word.lower()}", True
        if name.word in _FLAGS:
            raise Fault(node, f"{one_line(name)} takes no value", f"write {one_line(name)} alone")
        if name.word == "FIRST":
            first = self.translator.value(node.value)
            if not first.is_Integer:
                raise Fault(node.value, "first must be a whole number")
            return "first", int(first)
        if self.scope.role(node.value) is not Role.COLUMN or node.value.word == "TIME":
            remedy = "name the column with each subject's time of entry, and list it in $INPUT"
            raise Fault(
                node.value, f"{one_line(node.value)} is not a column of entry times", remedy
            )
        return "entry", self.scope.numeric_column(node.value)

    def _check_hazard(self, hazard: Expr, call: Call) -> None:
        """It is integrated between the rows, so it must have a value there."""
        roots, place = self._roots(hazard), call.operands[0]
        if symbol("TIME") in roots:
            remedy = "write T, the running clock: TIME is that of a row"
            raise Fault(place, "a hazard cannot depend on TIME", remedy)
        if culprit := _first(roots & {*map(symbol, _OF_ONE_ROW), *HISTORY}):
            remedy = "it holds between the rows too; give each endpoint a Y ~ EVENT of its own"
            raise Fault(place, f"a hazard cannot depend on {culprit}", remedy)
        if culprit := _first(self._roots(self.flow.guard) & {CLOCK, symbol("TIME"), *HISTORY}):
            remedy = "let the IF choose the hazard, and write one Y ~ EVENT after it"
            raise Fault(call, f"whether a row is an EVENT cannot depend on {culprit}", remedy)

    def _roots(self, value: Expr) -> frozenset[Symbol]:
        return roots_of([value], trace_roots(self.flow.code))


def _family(call: Expression) -> Family:
    if isinstance(call, Call) and call.function in FAMILIES:
        return FAMILIES[call.function]
    written = call.spelling if isinstance(call, Call) else one_line(call)
    if written.upper() in ("NORMAL", "LOGNORMAL"):
        remedy = "write Y = C + ERR or LOG(Y) = LOG(C) + ERR, with ERR in $SIGMA"
    else:
        remedy = f"the distributions are {', '.join(FAMILIES)}, as in Y ~ POISSON(MEAN)"
    raise Fault(call, f"{written or one_line(call)} is not a distribution", remedy)


def _first(symbols: Iterable[Symbol]) -> str:
    return min(("PREVIOUS" if s in HISTORY else s.name for s in symbols), default="")
