"""`$DOSE`."""

from dataclasses import replace

from sympy import Expr

from pkdsl.language.diagnostics import Fault, suggestion
from pkdsl.language.lowering.code.values import CodeTranslator
from pkdsl.language.syntax.mistakes import misplaced
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Entry,
    Name,
    Row,
)
from pkdsl.model.ir import Route, dose_symbol

_TERMS = {"F": "fraction", "LAG": "lag", "RATE": "rate", "DURATION": "duration"}


def read_routes(lines: list[Row], translator: CodeTranslator) -> list[tuple[Row, Route]]:
    """The route of each line. Its terms see the variables as `$PK` leaves them."""
    report = translator.report
    routes = []
    first: dict[tuple[int, int], Row] = {}
    for line in lines:
        translator.flow.line = report.line(line)
        with report.catching():
            try:
                route = _route(line, translator)
            except Fault:
                report.excuse(" ".join(map(one_line, line.items)))
                raise
            earlier = first.setdefault((route.source, route.target), line)
            if earlier is not line:
                message = f"this route is already given on line {report.line(earlier)}"
                raise Fault(line.items[0], message, "put all of its terms on one line")
            routes.append((line, route))
    return routes


def check_entry(
    routes: list[tuple[Row, Route]], rates: tuple[Expr, ...], code: CodeTranslator
) -> None:
    """A NOBOLUS dose that no equation takes up would vanish."""
    taken_up = code.flow.reads(*rates)
    for line, route in routes:
        dose = dose_symbol(code.compartments[route.target])
        if not route.bolus and dose not in taken_up:
            remedy = f"give a DADT a term with the factor {dose}, or leave out NOBOLUS"
            code.report.add(line, "with NOBOLUS, these doses never enter the model", remedy)


def _route(line: Row, translator: CodeTranslator) -> Route:
    scope = translator.scope
    name, *items = line.items
    source = target = scope.compartment(name)
    if items and items[0].word == "FROM":
        if len(items) < 2 or not isinstance(items[1], Name):
            raise Fault(items[0], "FROM needs a compartment", f"write {one_line(name)} FROM depot")
        source = scope.compartment(items[1])
        if source == target:
            remedy = "a second route leads to another compartment"
            raise Fault(items[1], f"{one_line(name)} cannot take doses from itself", remedy)
        items = items[2:]
    terms: dict[str, Expr] = {}
    for item in items:
        if isinstance(item, Entry):
            field, value = _term(item, translator)
            if field in terms:
                raise Fault(item.name, f"{item.name.word} is given twice")
            terms[field] = value
        elif item.word in scope.compartments:
            raise Fault(item, "$DOSE takes one compartment a line", "start a new line here")
        elif item.word != "NOBOLUS":
            raise misplaced(item, "DOSE")
    bolus = all(item.word != "NOBOLUS" for item in items)
    if not bolus and terms.keys() & {"rate", "duration"}:
        remedy = "the per-dose term sets how fast they enter"
        raise Fault(line, "NOBOLUS doses have no RATE or DURATION", remedy)
    return replace(Route(source, target, bolus), **terms)


def _term(item: Entry, translator: CodeTranslator) -> tuple[str, Expr]:
    name, expression = item.name, item.value
    if name.word not in _TERMS:
        raise Fault(
            name, f"{one_line(name)} is not a term of $DOSE", suggestion(one_line(name), _TERMS)
        )
    value = translator.value(expression)
    translator.check_at_record(value, expression, name.word)
    if value.is_Number and value < 0:
        raise Fault(expression, f"{name.word} cannot be negative")
    if value == 0 and name.word in ("RATE", "DURATION"):
        raise Fault(expression, f"{name.word} must be above 0", "for a bolus, leave it out")
    return _TERMS[name.word], value
