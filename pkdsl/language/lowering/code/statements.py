"""`$PK`, `$DES` and `$ERROR`."""

import re
from typing import Literal

from sympy import Expr, S

from pkdsl.language import hints, limits
from pkdsl.language.diagnostics import Fault
from pkdsl.language.lowering.code.observation import KINDS
from pkdsl.language.lowering.code.values import CodeTranslator
from pkdsl.language.lowering.scope import Role, Scope
from pkdsl.language.syntax.parser import Node
from pkdsl.model.ir import Kind

_HOMES = {"A_0": "PK", "DADT": "DES", **dict.fromkeys(KINDS, "ERROR")}
_BROKEN_STRUCTURE = {
    "else_if": r"else\s*if\b",
    "otherwise": r"else\b",
    "end_if": r"end(\s*if\b|$)",
    "if_then": r"if\b(.*\bthen\b|(?!.*\)\s*\w+(\(\w+\))?\s*=).*\)$)",
}
"""What a line that was not understood does to the nesting, by the look of it."""


def declare_variables(statements: list[Node], scope: Scope) -> None:
    seen = set(KINDS)
    for statement in statements:
        assignment = statement.children[1] if statement.kind == "if_line" else statement
        target = assignment.children[0] if assignment.kind == "assignment" else assignment
        if target.kind == "NAME" and target.word not in seen:
            seen.add(target.word)
            scope.declare(target, Role.VARIABLE)


class Statements:
    def __init__(self, translator: CodeTranslator) -> None:
        self.translator = translator
        self.flow = translator.flow
        self.scope = translator.scope
        self.report = translator.report
        self._open: list[tuple[Node, bool]] = []
        """The IF blocks that are open, and whether each has reached its ELSE."""
        self._targets: dict[str, Node] = {}
        """The latest assignment of each `DADT`, and of the observation under a random condition."""
        for compartment in translator.compartments:
            self.flow.values[f"#A_0_{compartment}"] = S.Zero

    def run(self, block: Literal["PK", "DES", "ERROR"], statements: list[Node]) -> None:
        self.flow.block = block
        for statement in statements:
            self.flow.line = self.report.line(statement)
            with self.report.catching():
                self._statement(statement)
        while self._open:
            remedy = f"close it with END IF, within ${block}"
            self.report.add(self._open.pop()[0], "this IF is never closed", remedy)
            self.flow.end_if()
        self.translator.network_stem = None

    def initial_amounts(self) -> tuple[Expr, ...]:
        return tuple(self.flow.values[f"#A_0_{name}"] for name in self.translator.compartments)

    def rates(self) -> tuple[Expr, ...]:
        rates = []
        for name in self.translator.compartments:
            stem = f"#DADT_{name}"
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

    def _statement(self, node: Node) -> None:
        kind = _apparent_kind(node) if node.kind == "broken" else node.kind
        if kind == "assignment":
            self._assign(*node.children)
        elif kind in ("if_line", "if_then"):
            limits.NESTED_IFS.check(len(self._open) + 1, node)
            self.flow.begin_if()
            self._begin_branch(node)
            if kind == "if_then":
                self._open.append((node, False))
            else:
                with self.report.catching():
                    self._assign(*node.children[1].children)
                self.flow.end_if()
        elif kind != "broken":
            self._continue_if(node, kind)

    def _continue_if(self, node: Node, kind: str) -> None:
        if not self._open:
            if node.kind == "broken":
                return
            remedy = "an IF block starts with IF (condition) THEN, on a line of its own"
            raise Fault(node, "there is no open IF block here", remedy)
        opening, has_else = self._open[-1]
        if kind == "end_if":
            self._open.pop()
            self.flow.end_if()
            return
        if has_else:
            raise Fault(node, "this IF block already has its ELSE", "ELSE is the last branch")
        self.flow.end_branch()
        if kind == "otherwise":
            self._open[-1] = (opening, True)
            self.flow.begin_branch(None)
        else:
            self._begin_branch(node)

    def _begin_branch(self, node: Node) -> None:
        translator = self.translator
        translator.network_stem = "condition"
        condition = (
            translator.condition(node.children[0]) if node.children else translator.unknown()
        )
        self.flow.begin_branch(condition)

    def _assign(self, target: Node, expression: Node) -> None:
        form = _form(target)
        if form in _HOMES and _HOMES[form] != self.flow.block:
            self.report.add(target, f"{form} is assigned in ${_HOMES[form]}", "move the line there")
        if form in KINDS:
            self._assign_observation(form, target, expression)
        elif form in _HOMES and target.kind == "call":
            self._assign_compartment(form, target, expression)
        elif target.kind == "call":
            if form in hints.CALLS:
                raise self.translator.not_a_function(target)
            remedy = "assign a name, DADT(name), A_0(name) or LOG(Y)"
            raise Fault(target, f"{target.text} cannot be assigned", remedy)
        else:
            self._assign_variable(target, expression)

    def _value(self, expression: Node, network_stem: str) -> Expr:
        self.translator.network_stem = network_stem
        return self.translator.value(expression)

    def _assign_variable(self, target: Node, expression: Node) -> None:
        name = self.scope.names.get(target.word)
        stem = name.spelling if name else target.text
        if expression.kind == "call" and expression.children[0].word == "NN":
            self.translator.network_stem = stem
            value = self.translator.unknown()
            with self.report.catching():
                value = self.translator.networks.add(expression, stem, alone=True)
        else:
            value = self.flow.emit(stem, self._value(expression, stem))
        self.flow.values[stem] = value

    def _assign_compartment(self, form: str, target: Node, expression: Node) -> None:
        compartment = None
        with self.report.catching():
            compartment = self.translator.compartment_of(target)
        value = self._value(expression, compartment or form)
        if compartment is None:
            self.report.excuse(form)
            return
        check = self.translator.check_rate if form == "DADT" else self.translator.check_at_record
        check(value, target, f"{form}({compartment})")
        stem = f"#{form}_{compartment}"
        self._targets[stem] = target
        self.flow.values[stem] = self.flow.emit(stem, value)

    def _assign_observation(self, form: str, target: Node, expression: Node) -> None:
        value = self._value(expression, "Y" if form == "LOG(Y)" else form)
        self.translator.check_output(value, target, form)
        if KINDS[form] is Kind.LOGLIKELIHOOD:
            self.translator.check_likelihood(value, target, form)
        if self.flow.reads(self.flow.guard) & self.translator.errors:
            self._targets["Y"] = target
        self._targets.setdefault("Y", target)
        self.translator.observation.assign(form, value)


def _form(target: Node) -> str:
    """`DADT`, `A_0`, `LOG(Y)`, `Y` and so on, for the left side of an assignment."""
    if target.kind == "NAME":
        return target.word if target.word in KINDS else ""
    function, *arguments = target.children
    if function.word == "LOG" and [argument.word for argument in arguments] == ["Y"]:
        return "LOG(Y)"
    return "" if function.word in KINDS else function.word


def _apparent_kind(node: Node) -> str:
    looks = (k for k, form in _BROKEN_STRUCTURE.items() if re.match(form, node.text, re.IGNORECASE))
    return next(looks, "broken")
