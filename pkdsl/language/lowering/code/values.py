"""Expressions in code: what their names stand for, and what each value may depend on."""

from collections.abc import Iterable

from sympy import Expr, Symbol

from pkdsl.language.diagnostics import Fault
from pkdsl.language.lowering.code.expressions import Translator
from pkdsl.language.lowering.code.flow import Flow
from pkdsl.language.lowering.code.networks import Networks
from pkdsl.language.lowering.code.observation import KINDS, Observation
from pkdsl.language.lowering.scope import STANDARD_COLUMNS, Role, Scope
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Call,
    Expression,
    Name,
    Number,
)
from pkdsl.model.functions import Select, number, symbol
from pkdsl.model.ir import (
    CLOCK,
    HAS_KEPT,
    HAS_PREVIOUS,
    PREVIOUS,
    SINCE_DOSE,
    Kept,
    dose_symbol,
    kept_symbol,
    variance_symbol,
)
from pkdsl.model.symbols import PART, applied

_PER_DOSE = "it must be a factor of a term of a DADT, as in DOSE(central)*NN(t, neg)"


class CodeTranslator(Translator):
    def __init__(self, scope: Scope, compartments: tuple[str, ...]) -> None:
        super().__init__(scope)
        self.compartments = compartments
        self.amounts = frozenset(map(symbol, compartments))
        self.doses = frozenset(map(dose_symbol, compartments))
        self.errors = frozenset(map(symbol, scope.spellings(Role.ERROR)))
        self.flow = Flow(self.amounts | self.doses | self.errors | {CLOCK, SINCE_DOSE})
        self.observation = Observation(self.flow)
        self.networks = Networks(self, self.flow, compartments)
        self.network_stem: str | None = None
        """What networks are named after here; None where there may be none."""
        self._kept: dict[str, Expression] = {}
        """The first argument of each `KEPT`, by its declared spelling."""
        self.used: set[str] = set()
        """The upper-case names of the variables that have been read."""

    def name(self, node: Expression) -> Expr:
        key, role = node.word, self.scope.role(node)
        if key in ("T", "TAD"):
            return CLOCK if key == "T" else SINCE_DOSE
        if key in KINDS:
            return self._assigned(node, self.observation.read(key), partly=False)
        if role is None:
            self.scope.report_undefined(node)
            return self.unknown()
        if role is Role.COLUMN:
            return self.scope.numeric_column(node)
        name = self.scope.names[key]
        if role is Role.MIXTURE:
            remedy = f"compare it with a class, in quotes: {', '.join(self.scope.classes)}"
            raise Fault(node, f"{name.spelling} is a class, and not a number", remedy)
        if role is not Role.VARIABLE:
            return name.symbol
        self.used.add(key)
        return self._variable(node, name.spelling)

    def is_column(self, node: Expression) -> bool:
        return self.scope.role(node) is Role.COLUMN

    def text_match(self, column: Expression, string: Expression) -> tuple[Expr, Expr]:
        if column.word in STANDARD_COLUMNS and column.word not in ("ID", "CMT", "DVID"):
            raise Fault(column, f"{one_line(column)} is a number", "compare it without quotes")
        if self.scope.role(column) is Role.MIXTURE:
            return self.scope.names[column.word].symbol, number(self.scope.class_of(string))
        return super().text_match(column, string)

    def model_call(self, node: Call) -> Expr:
        function = node.function
        if function == "NN":
            if self.network_stem is None:
                raise Fault(node, "a network cannot stand in $DOSE", "assign it in $PK")
            return self.networks.add(node, self.network_stem)
        if function == "PREVIOUS":
            return self._previous(node)
        if function == "KEPT":
            return self._keep(node)
        if function == "VARIANCE":
            argument = _only_argument(node)
            if self.scope.role(argument) not in (Role.ETA, Role.ERROR):
                raise Fault(argument, "VARIANCE takes the name of an eta or of a residual error")
            spelling = self.scope.names[argument.word].spelling
            return variance_symbol(spelling, spelling)
        compartment = self.compartment_of(node)
        if function == "DOSE":
            return dose_symbol(compartment)
        return self._variable(node, applied(function, compartment))

    def _previous(self, call: Call) -> Expr:
        if len(call.operands) != 2 or call.operands[0].word != "DV":
            remedy = "write PREVIOUS(DV, 0), with the value that stands before a subject's first"
            raise Fault(call, "PREVIOUS takes DV and a first value", remedy)
        if self.flow.block != "ERROR":
            raise Fault(call, "PREVIOUS belongs to an observation", "move the line to $ERROR")
        self.scope.numeric_column(call.operands[0])
        return self.flow.emit(PART, Select(HAS_PREVIOUS, PREVIOUS, self.operand(call.operands[1])))

    def _keep(self, call: Call) -> Expr:
        name = call.operands[0]
        if len(call.operands) != 2 or not isinstance(name, Name):
            remedy = "write KEPT(PEAK, 0), with the value that a subject's first record finds"
            raise Fault(call, "KEPT takes a name and a first value", remedy)
        declared = self.scope.names.get(name.word)
        spelling = declared.spelling if declared else name.word
        self._kept.setdefault(spelling, name)
        first = self.operand(call.operands[1])
        return self.flow.emit(PART, Select(HAS_KEPT, kept_symbol(spelling), first))

    def kept(self) -> tuple[Kept, ...]:
        """What each record leaves to the next, once all of its code has run."""
        found = [Kept(spelling, self.operand(name)) for spelling, name in self._kept.items()]
        for kept, name in zip(found, self._kept.values(), strict=True):
            remedy = "keep the prediction, or the residual DV - IPRED"
            self._forbid(kept.update, self.errors, name, f"KEPT({kept.name}, ...)", remedy)
        return tuple(found)

    def compartment_of(self, call: Call) -> str:
        return self.compartments[self.scope.compartment(_only_argument(call))]

    def set_apart(self, value: Expr) -> Expr:
        return value if value.is_Atom else self.flow.emit(PART, value)

    def operand(self, node: Expression) -> Expr:
        value = self.value(node)
        if dose := self._first(value, self.doses):
            self.report.add(node, f"{dose} cannot be used in this way", _PER_DOSE)
            return self.unknown()
        return value

    def check_factors(self, factors: list[Expr], node: Expression) -> None:
        if sum(bool(self._first(factor, self.doses)) for factor in factors) > 1:
            raise Fault(node, "a term can have only one DOSE(...) as a factor")

    def check_rate(self, value: Expr, place: Expression, what: str) -> None:
        remedy = "residual errors belong in Y; declare variability between subjects in $OMEGA"
        self._forbid(value, self.errors, place, what, remedy)

    def check_output(self, value: Expr, place: Expression, what: str) -> None:
        self._forbid(value, self.doses, place, what, _PER_DOSE)

    def check_likelihood(self, value: Expr, place: Expression, what: str) -> None:
        self._forbid(value, self.errors, place, what, "for its variance, write VARIANCE(name)")

    def check_at_record(self, value: Expr, place: Expression, what: str) -> None:
        """For `A_0` and the terms of `$DOSE`, which are settled before the solver runs."""
        self.check_rate(value, place, what)
        self.check_output(value, place, what)
        self._forbid(value, [CLOCK], place, what, "use TIME, the time of the record")
        remedy = "it is computed from thetas, etas and data columns alone"
        self._forbid(value, [SINCE_DOSE, *self.amounts], place, what, remedy)

    def _forbid(
        self, value: Expr, banned: Iterable[Symbol], place: Expression, what: str, remedy: str
    ) -> None:
        for expression in (value, self.flow.guard):
            if culprit := self._first(expression, banned):
                self.report.add(place, f"{what} cannot depend on {culprit}", remedy)
                return

    def _first(self, value: Expr, symbols: Iterable[Symbol]) -> str:
        """The name of one of the symbols that the value depends on, if there is any."""
        return min((s.name for s in self.flow.reads(value).intersection(symbols)), default="")

    def _variable(self, node: Expression, stem: str) -> Expr:
        return self._assigned(node, self.flow.values.get(stem), partly=stem in self.flow.values)

    def _assigned(self, node: Expression, value: Expr | None, partly: bool) -> Expr:
        if value is not None:
            return value
        if node.word in self.report.excused:
            return self.unknown()
        self.report.excuse(node.word)
        if partly:
            remedy = "give it a value before the IF, or add an ELSE"
            raise Fault(node, f"{one_line(node)} is not assigned on every path to here", remedy)
        name = self.scope.names.get(node.word)
        where = f"it is first assigned on line {self.report.line(name.place)}; " if name else ""
        remedy = f"{where}code runs from the top, in the order $PK, $DOSE, $DES, $ERROR"
        raise Fault(node, f"{one_line(node)} is read before it is assigned", remedy)


def _only_argument(call: Call) -> Expression:
    first, *rest = call.operands
    if rest or not isinstance(first, Name | Number):
        raise Fault(call, f"{call.function} takes one name")
    return first
