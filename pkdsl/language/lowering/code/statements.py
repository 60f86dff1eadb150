"""`$PK`, `$DES` and `$ERROR`."""

from typing import Literal

from sympy import Expr, S

from pkdsl.language import hints
from pkdsl.language.diagnostics import Fault, Span
from pkdsl.language.lowering.code.distributions import Distributions
from pkdsl.language.lowering.code.observation import KINDS
from pkdsl.language.lowering.code.values import CodeTranslator
from pkdsl.language.lowering.scope import Role, Scope
from pkdsl.language.syntax.dataflow import assignments
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Assign,
    Block,
    Body,
    Call,
    Chain,
    Entry,
    Expression,
    File,
    If,
    Name,
    is_call,
    nodes,
    parts,
)
from pkdsl.model.ir import Kind
from pkdsl.model.symbols import applied

_HOMES = {"A_0": "PK", "DADT": "DES", **dict.fromkeys(KINDS, "ERROR")}


def declare_variables(blocks: list[Block], scope: Scope) -> None:
    seen = set(KINDS)
    for statement, _ in assignments(s for block in blocks for s in block.body):
        target = statement.left
        if isinstance(target, Name) and target.key not in seen:
            seen.add(target.key)
            scope.declare(target, Role.VARIABLE)


class Statements:
    def __init__(self, translator: CodeTranslator) -> None:
        self.translator = translator
        self.flow = translator.flow
        self.scope = translator.scope
        self.report = translator.report
        self.distributions = Distributions(translator)
        self._targets: dict[str, Expression] = {}
        """The latest assignment of each `DADT`, and of the observation under a random condition."""
        for compartment in translator.compartments:
            self.flow.values[applied("A_0", compartment)] = S.Zero

    def run(self, name: Literal["PK", "DES", "ERROR"], file: File) -> None:
        self.flow.block = name
        for block in file.named(name):
            self._body(block.body)
        self.translator.network_stem = None

    def initial_amounts(self) -> tuple[Expr, ...]:
        return tuple(
            self.flow.values[applied("A_0", name)] for name in self.translator.compartments
        )

    def rates(self) -> tuple[Expr, ...]:
        rates = []
        for name in self.translator.compartments:
            stem = applied("DADT", name)
            rate = self.flow.values.get(stem)
            rates.append(S.Zero if rate is None else rate)
            if rate is not None or "DADT" in self.report.excused:
                continue
            if stem in self._targets:
                message = f"DADT({name}) is not assigned on every path"
                remedy = "give it a value before the IF, or add an ELSE"
                self.report.add(self._targets[stem], message, remedy)
            elif declared := self.scope.names.get(name.upper()):
                remedy = f"write DADT({name}) = ... in $DES"
                self.report.add(declared.place, f"{name} has no equation", remedy)
        return tuple(rates)

    def kind(self) -> Expr:
        kind = self.translator.observation.kind
        if self.flow.reads(kind) & self.translator.errors:
            message = "whether this line gives the observation depends on a residual error"
            remedy = "write the condition with the prediction or the data"
            self.report.add(self._targets["Y"], message, remedy)
        return kind

    def check_numbered_variables(self) -> None:
        """`S2 = V` does nothing here, so a model that counts on it would give wrong numbers."""
        for key, name in self.scope.names.items():
            unused = key not in self.translator.used and key not in self.report.excused
            remedy = hints.numbered_variable(name.spelling, self.translator.compartments)
            if name.role is Role.VARIABLE and unused and remedy:
                message = f"{name.spelling} is never read, and has no meaning of its own"
                self.report.add(name.place, message, remedy)

    def _body(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, Assign):
                self.flow.line = statement.line
                with self.report.catching():
                    lower = self._distribute if statement.sign == "~" else self._assign
                    if isinstance(statement.left, Chain):
                        self._check_outputs(statement.left, statement.value)
                    for single in statement.singly():
                        lower(single.left, single.value)
            elif isinstance(statement, If):
                self._if(statement)

    def _check_outputs(self, outputs: Chain, value: Expression) -> None:
        """`A, B = NN(...)` must mean the same as one statement for each output."""
        inside = list(nodes(value))[1:]
        fault = None
        if not is_call(value, "NN"):
            remedy = "write A, B = NN(...), or assign each name on a line of its own"
            fault = Fault(value, "only a network can give several values", remedy)
        elif inner := [node for node in inside if is_call(node, "NN")]:
            message = "a network with several outputs cannot have another written inside it"
            fault = Fault(inner[0], message, "assign the inner one to a variable")
        inputs = [n for x in parts(value) if not isinstance(x, Entry) for n in nodes(x)]
        for k, target in enumerate(outputs.operands):
            if not fault and (target in outputs.operands[:k] or target in inputs):
                also = "an input" if target in inputs else "an earlier output"
                message = f"{one_line(target)} is also {also} of this network"
                fault = Fault(target, message, "give each output a name of its own")
        if fault:
            self.report.excuse(one_line(outputs))
            raise fault

    def _if(self, statement: If) -> None:
        self.flow.begin_if()
        for index, branch in enumerate(statement.branches):
            self.flow.line = self.report.line(branch)
            if index:
                self.flow.end_branch()
            self.translator.network_stem = "condition"
            self.flow.begin_branch(branch.condition and self.translator.condition(branch.condition))
            self._body(branch.body)
        if statement.layout.after is not None:  # The branches are merged at END IF.
            self.flow.line = self.report.line(Span(statement.end, statement.end))
        self.flow.end_if()

    def _assign(self, target: Expression, expression: Expression) -> None:
        form = _form(target)
        if form in _HOMES and _HOMES[form] != self.flow.block:
            self.report.add(target, f"{form} is assigned in ${_HOMES[form]}", "move the line there")
        if form in KINDS:
            self._assign_observation(form, target, expression)
        elif form in _HOMES and isinstance(target, Call):
            self._assign_compartment(form, target, expression)
        elif isinstance(target, Call):
            if form in hints.CALLS:
                raise self.translator.not_a_function(target)
            remedy = "assign a name, DADT(name), A_0(name) or LOG(Y)"
            raise Fault(target, f"{one_line(target)} cannot be assigned", remedy)
        else:
            self._assign_variable(target, expression)

    def _distribute(self, target: Expression, expression: Expression) -> None:
        form = _form(target)
        try:
            if form not in ("Y", "LOG(Y)"):
                remedy = "write = to assign it; random effects are declared in $OMEGA"
                raise Fault(target, "only Y or LOG(Y) can have a distribution", remedy)
            if self.flow.block != "ERROR":
                raise Fault(
                    target, f"{form} gets its distribution in $ERROR", "move the line there"
                )
            self.translator.network_stem = "Y"
            self._targets.setdefault("Y", target)
            self.distributions.add(form, target, expression)
        except Fault:
            self.report.excuse(f"Y {one_line(target)}")
            raise

    def _value(self, expression: Expression, network_stem: str) -> Expr:
        self.translator.network_stem = network_stem
        return self.translator.value(expression)

    def _assign_variable(self, target: Expression, expression: Expression) -> None:
        name = self.scope.names.get(target.word)
        stem = name.spelling if name else one_line(target)
        if isinstance(expression, Call) and expression.function == "NN":
            self.translator.network_stem = stem
            value = self.translator.unknown()
            with self.report.catching():
                value = self.translator.networks.add(expression, stem, alone=True)
        else:
            value = self.flow.emit(stem, self._value(expression, stem))
        self.flow.values[stem] = value

    def _assign_compartment(self, form: str, target: Call, expression: Expression) -> None:
        compartment = None
        with self.report.catching():
            compartment = self.translator.compartment_of(target)
        value = self._value(expression, compartment or form)
        if compartment is None:
            self.report.excuse(form)
            return
        check = self.translator.check_rate if form == "DADT" else self.translator.check_at_record
        check(value, target, f"{form}({compartment})")
        stem = applied(form, compartment)
        self._targets[stem] = target
        self.flow.values[stem] = self.flow.emit(stem, value)

    def _assign_observation(self, form: str, target: Expression, expression: Expression) -> None:
        value = self._value(expression, "Y" if form == "LOG(Y)" else form)
        self.translator.check_output(value, target, form)
        if KINDS[form] is Kind.LOGLIKELIHOOD:
            self.translator.check_likelihood(value, target, form)
        if self.flow.reads(self.flow.guard) & self.translator.errors:
            self._targets["Y"] = target
        self._targets.setdefault("Y", target)
        self.translator.observation.assign(form, value)


def _form(target: Expression) -> str:
    """`DADT`, `A_0`, `LOG(Y)`, `Y` and so on, for the left side of an assignment."""
    if not isinstance(target, Call):
        return target.word if target.word in KINDS else ""
    if target.function == "LOG" and [operand.word for operand in target.operands] == ["Y"]:
        return "LOG(Y)"
    return "" if target.function in KINDS else target.function
