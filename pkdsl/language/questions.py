"""Expressions that a user asks of a finished model, such as `LOG(2)*V/CL` or `Trough > 10`.

They have the grammar of the model's code. They read its names, and measures of exposure.
"""

from dataclasses import replace
from typing import NamedTuple

from sympy import Expr, S, Symbol

from pkdsl.errors import PlacedError, UsageError
from pkdsl.language.diagnostics import Fault, Report, nearest, suggestion
from pkdsl.language.editable import parse
from pkdsl.language.lowering.code.expressions import Translator
from pkdsl.language.lowering.scope import STANDARD_COLUMNS, Scope
from pkdsl.language.syntax.parser import parse_expression, parse_file
from pkdsl.language.syntax.printer import one_line, print_file
from pkdsl.language.syntax.tree import Call, Expression, Name
from pkdsl.model.functions import BUILT_IN, number, symbol
from pkdsl.model.ir import CLOCK, HISTORY, SINCE_DOSE, Model, variance_symbol
from pkdsl.model.symbols import variable_name

IPRED = symbol("#ipred")
"""The prediction on the data's scale."""

OF_CURVE = ("AUC", "AUC24", "Cavg", "Cmax", "Cmin", "Ctau", "Tmax", "Trough")
OF_LEVEL = ("TimeAbove", "FractionAbove")
INTERVAL = "II"
_MEASURES = {name.upper(): name for name in (*OF_CURVE, *OF_LEVEL)}
_OF_SUBJECT = ("ID", "DVID", "CMT")
"""The standard columns that are the same on all of a regimen's samples."""


class Measure(NamedTuple):
    kind: str
    curve: Expr = IPRED
    level: Expr = S.NaN


class Questions:
    """Each expression is read into one of `measures` and `constants`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.measures: dict[Measure, Symbol] = {}
        self.constants: list[Symbol] = []
        """The model's symbols that are read outside a measure's curve."""
        self.labels: dict[Symbol, str] = {}
        """Each measure and variable, as it was typed."""
        self.named: dict[str, Expr] = {}
        """The quantities, by their names as typed."""
        self.notes: list[str] = []

    def condition(self, text: str, option: str) -> Expr:
        return self._read(text, text, option, is_condition=True)

    def add_quantity(self, text: str) -> None:
        """`NAME = expression`, or an expression that is its own name. Later ones may read it."""
        name, _, rest = (part.strip() for part in text.partition("="))
        if not (name.isidentifier() and rest and not rest.startswith("=")):
            name = rest = text.strip()
        if name.upper() in map(str.upper, self.named):
            raise UsageError(f"there are two quantities called {name}")
        self.named[name] = self._read(rest, text, "the quantity", is_condition=False)

    @property
    def curves(self) -> list[Expr]:
        return list(dict.fromkeys(m.curve for m in self.measures if m.kind != INTERVAL))

    def roots(self) -> list[Expr]:
        """What the answers depend on."""
        model, read = self.model, {s for curve in self.curves for s in curve.free_symbols}
        dynamics = [*model.rates, *model.initial, *model.dose_terms] * bool(read)
        return [*self.constants, *read, *dynamics, *[model.observation] * (IPRED in read)]

    def asking(self) -> Model:
        """The model whose `$TABLE` is what is asked, so that its columns count as needed."""
        read = {s for curve in self.curves for s in curve.free_symbols} | {*self.constants}
        table = sorted((s.name, s) for s in read - {IPRED})
        return replace(self.model, table=tuple(table))

    def _read(self, text: str, whole: str, option: str, is_condition: bool) -> Expr:
        text = " ".join(text.split())
        try:
            if ";" in text or not text:  # a semicolon would hide the rest as a comment
                raise PlacedError("", 1, "write one expression, and join conditions with AND or OR")
            node = parse_expression(text)
        except PlacedError as error:
            example = "Trough > 10 AND Cmax < 30" if is_condition else "THALF = LOG(2)*V/CL"
            remedy = f'write it in quotes, as in "{example}"'
            if "%" in text:
                remedy = 'write a share as a fraction, as in "FractionAbove(4) > 0.7"'
            elif text.count("<") + text.count(">") > 1 and error.cause.startswith(("<", ">")):
                remedy = 'a range is two conditions, as in "Trough > 10 AND Trough < 20"'
            raise UsageError(f'{option} "{whole}": {error.cause}\nhelp: {remedy}') from None
        reader = _Reader(self, Scope(Report(text, option)))
        value = reader.condition(node) if is_condition else reader.value(node)
        for fault in reader.report.faults[:1]:
            remedy = f"\nhelp: {fault.remedy}" * bool(fault.remedy)
            raise UsageError(f'{option} "{whole}": {fault.message}{remedy}')
        return value


def changes_with_time(model: Model, value: Expr) -> bool:
    of_rows = (c.name for c in model.columns if c.name in {*STANDARD_COLUMNS} - {*_OF_SUBJECT})
    moving = {IPRED, CLOCK, SINCE_DOSE, *HISTORY, *map(symbol, (*model.compartments, *of_rows))}
    moving |= {kept.symbol for kept in model.kept}
    return not moving.isdisjoint(model.reads([value]))


def _last_value(text: str, variable: str) -> Expr:
    """The symbol that a variable is left with, which is the one that `$TABLE` would show."""
    file = parse_file(text)
    without_table = replace(file, blocks=tuple(b for b in file.blocks if b.name != "TABLE"))
    return dict(parse(f"{print_file(without_table)}\n$TABLE {variable}\n").table)[variable]


class _Reader(Translator):
    def __init__(self, questions: Questions, scope: Scope) -> None:
        super().__init__(scope)
        self.questions, self.model = questions, questions.model
        model = self.model
        plain = [*(t.name for t in model.thetas), *model.etas, *model.errors, *model.compartments]
        plain += [column.name for column in model.columns]
        variables = filter(None, (variable_name(line.target) for line in model.code))
        self.variables = {name.upper(): name for name in variables}
        self.plain = {name.upper(): name for name in plain}
        self.texts = {c.name.upper(): (c.name, c.levels) for c in model.columns if c.levels}
        if model.mixture:
            self.texts[model.mixture.name.upper()] = model.mixture.name, model.mixture.classes
        self.in_curve = False

    def name(self, node: Expression) -> Expr:
        key, typed = node.word, one_line(node)
        earlier = {name.upper(): value for name, value in self.questions.named.items()}
        if key in earlier and not self.in_curve:
            return earlier[key]
        value = self._of_model(node)
        if value is not None and (self.in_curve or not changes_with_time(self.model, value)):
            if key in _MEASURES:
                self.questions.notes.append(
                    f"{typed} is the model's own variable; the measure is {typed}(IPRED)"
                )
            return value if self.in_curve else self._constant(value, typed)
        if key in _MEASURES or key == INTERVAL:
            return self._measure(node, _MEASURES.get(key, INTERVAL), ())
        if value is not None:
            remedy = f"take a measure of it, such as Trough({typed}), Cmax({typed}) or AUC({typed})"
            raise Fault(node, f"{typed} changes with time", remedy)
        known = [*self.variables.values(), *self.plain.values(), *_MEASURES.values()]
        match = nearest(typed, [*known, *self.questions.named])
        listed = f"it has {', '.join(self.variables.values()) or 'no variables'}; the measures are"
        remedy = f"did you mean {match}?" if match else f"{listed} {', '.join(_MEASURES.values())}"
        raise Fault(node, f"the model has no {typed}", remedy)

    def _of_model(self, node: Expression) -> Expr | None:
        key, typed = node.word, one_line(node)
        if key in self.texts:
            raise Fault(node, f"{typed} is text", f'write {typed} == "{self.texts[key][1][0]}"')
        value = {"IPRED": IPRED, "T": CLOCK, "TAD": SINCE_DOSE}.get(key)
        if value is None and key in self.plain:
            value = symbol(self.plain[key])
        if value is None and key in self.variables:
            try:
                value = _last_value(self.model.text, self.variables[key])
            except PlacedError as error:
                raise Fault(node, error.cause) from None
        observed = {symbol(name) for name in ("DV", *self.model.errors)}
        if key == "Y" or (value is not None and self.model.reads([value]) & observed):
            remedy = f"a variance is VARIANCE({typed})" * (
                symbol(typed) in observed - {symbol("DV")}
            )
            raise Fault(node, f"{typed} belongs to an observation", remedy or "take IPRED instead")
        return value

    def _constant(self, value: Expr, label: str) -> Expr:
        self.questions.constants += [value] * (value not in self.questions.constants)
        self.questions.labels.setdefault(value, label)
        return value

    def _call(self, node: Call) -> Expr:
        if node.function in _MEASURES:
            return self._measure(node, _MEASURES[node.function], node.operands)
        return super()._call(node)

    def _measure(self, node: Expression, kind: str, operands: tuple[Expression, ...]) -> Expr:
        if self.in_curve:
            raise Fault(node, f"{one_line(node)} cannot stand inside another measure")
        curves = operands[: -1 if kind in OF_LEVEL else None]
        if len(curves) > 1 or (kind in OF_LEVEL and not operands):
            level = "LEVEL" * (kind in OF_LEVEL)
            forms = f"{kind}({level}) or {kind}(VARIABLE, {level})".replace("()", "")
            raise Fault(node, f"write {forms.replace(', )', ')')}")
        self.in_curve = True
        curve = self.value(curves[0]) if curves else IPRED
        self.in_curve = False
        level = self.value(operands[-1]) if kind in OF_LEVEL else S.NaN
        if level.free_symbols & {*self.questions.measures.values()}:
            raise Fault(node, f"the level of {kind} cannot be another measure")
        if kind in OF_LEVEL and not changes_with_time(self.model, curve):
            raise Fault(node, f"in {kind}, the variable comes first and the level last")
        measures = self.questions.measures
        found = measures.setdefault(
            Measure(kind, curve, level), symbol(f"#measure#{len(measures)}")
        )
        if kind != INTERVAL:
            self.questions.labels.setdefault(found, one_line(node) if operands else kind)
        return found

    def text_match(self, column: Expression, string: Expression) -> tuple[Expr, Expr]:
        if column.word not in self.texts:
            raise Fault(column, f"the model has no column of text called {one_line(column)}")
        (name, levels), text = self.texts[column.word], one_line(string)[1:-1]
        if text not in levels:
            cause = f"the model never compares {name} with {one_line(string)}"
            raise Fault(string, cause, suggestion(text, levels))
        self.questions.constants += [symbol(name)] * (symbol(name) not in self.questions.constants)
        return symbol(name), number(levels.index(text))

    def model_call(self, node: Call) -> Expr:
        if node.function != "VARIANCE":
            raise Fault(node, f"{node.function} can stand only in the model")
        first, random = node.operands[0], (*self.model.etas, *self.model.errors)
        name = self.plain.get(first.word) if isinstance(first, Name) else None
        if name is None or name not in random or node.operands[1:]:
            raise Fault(node, "VARIANCE takes the name of an eta or of a residual error")
        return self._constant(variance_symbol(name, name), one_line(node))

    def not_a_function(self, node: Call) -> Fault:
        remedy = suggestion(node.name.text, [*_MEASURES.values(), *BUILT_IN])
        return Fault(node, f"{node.name.text} is not a function", remedy)
