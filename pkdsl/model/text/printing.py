"""A model as it was understood, rebuilt from its IR rather than copied from its text."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields
from typing import NamedTuple

from sympy import Expr, S, Symbol

from pkdsl.model.families import FAMILIES
from pkdsl.model.functions import And, Not, Select, symbol
from pkdsl.model.ir import (
    HIDDEN,
    Assignment,
    Block,
    Column,
    Model,
    Network,
    Outcome,
    Route,
    Settings,
    Theta,
)
from pkdsl.model.priors import prior_lines
from pkdsl.model.symbols import CONDITION, PART, PATH, is_unnamed, stem_of
from pkdsl.model.text.notation import Text, latex_of, text_of
from pkdsl.model.text.precedence import Printed, number_text
from pkdsl.output.tables import table_lines

__all__ = ["describe", "latex_of", "text_of"]

_LONGEST_PART = 2000
"""A part of an expression that prints longer than this gets a line of its own."""


def describe(model: Model) -> str:
    """The model's columns, parameters, equations, doses and networks, under headings."""
    levels = {symbol(column.name): column.levels for column in model.columns if column.levels}
    code = Code(model, Text(text_levels(model)))
    sections = {
        "Data columns": map(_column, model.columns),
        "Rows dropped where": (Text(levels).show(condition).text for condition in model.ignore),
        "Compartments": (f"{k}  {name}" for k, name in enumerate(model.compartments, 1)),
        "Thetas": table_lines(map(_theta, model.thetas)),
        "Etas (variances)": table_lines(row for block in model.omegas for row in _rows(block)),
        "Residual errors (variances)": table_lines(row for b in model.sigmas for row in _rows(b)),
        "Priors": prior_lines(model.priors),
        "Individual parameters": code.lines("PK"),
        "Classes and their shares": share_lines(model, code.text),
        "Doses": (route_text(route, model, code.text) for route in model.routes),
        "Differential equations": code.lines("DES"),
        "Observation": code.lines("ERROR"),
        "Networks": (line for network in model.networks for line in _network(network, model)),
        "Added to tables": [", ".join(name for name, _ in model.table)] if model.table else [],
        "Estimation": _settings(model.settings),
    }
    parts = [model.title] if model.title else []
    for heading, lines in sections.items():
        if body := [f"  {line}" for line in lines]:
            parts.append("\n".join([heading, *body]))
    return "\n\n".join(parts)


def text_levels(model: Model) -> dict[Symbol, tuple[str, ...]]:
    """The strings that code compares each text column with."""
    levels = {symbol(c.name): c.levels for c in model.columns if c.levels and c.name != "DV"}
    return levels | ({model.mixture.symbol: model.mixture.classes} if model.mixture else {})


def share_lines(model: Model, text: Text) -> list[str]:
    if not (mixture := model.mixture):
        return []
    pairs = zip(mixture.classes, mixture.shares, strict=True)
    return [f'P({mixture.name} == "{name}") = {text.show(share).text}' for name, share in pairs]


class Statement(NamedTuple):
    depth: int
    keyword: str
    """Of an IF block, or empty for an assignment."""
    text: str


class Code:
    """Turns single assignments back into IF blocks, by the last condition of each guard."""

    def __init__(self, model: Model, text: Text) -> None:
        self.text = text
        self.bodies: dict[Expr, list[Assignment]] = defaultdict(list)
        self.values: dict[Expr, str] = {}
        calls = {network.output: Printed(self.call(network)) for network in model.networks}
        self.outcomes = {outcome.density: outcome for outcome in model.outcomes}
        for assignment in model.code:
            target, value, guard = assignment.target, assignment.value, assignment.guard
            if target in self.outcomes:
                value = S.Zero
            if stem_of(target) == PATH:
                continue
            if isinstance(value, Select) and stem_of(target) != PART:
                continue
            printed = calls.get(target) or text.show(value)
            is_part = stem_of(target) == PART
            if is_part and len(printed.text) > _LONGEST_PART:
                text.known[target] = Printed(target.name[1:].replace("#", "_"))
            elif is_part or (target in calls and is_unnamed(target.name)):
                text.known[target] = printed
                continue
            self.values[target] = printed.text
            self.bodies[guard.args[1] if isinstance(guard, And) else guard].append(assignment)

    def call(self, network: Network) -> str:
        return _call(network)

    def statements(self, block: str) -> Iterator[Statement]:
        return self._body([a for a in self.bodies[S.One] if a.block == block], 0)

    def lines(self, block: str) -> Iterator[str]:
        for depth, keyword, text in self.statements(block):
            yield "  " * depth + (
                f"{keyword} ({text}) THEN" if keyword and text else keyword + text
            )

    def _body(self, body: list[Assignment], depth: int) -> Iterator[Statement]:
        for assignment in body:
            target = assignment.target
            if _is_condition(assignment):
                yield from self._if_block(target, depth)
            elif target in self.outcomes:
                yield Statement(depth, "", self._distribution(self.outcomes[target]))
            else:
                yield Statement(depth, "", f"{self.text.show(target).text} = {self.values[target]}")

    def _distribution(self, outcome: Outcome) -> str:
        text, family = self.text, FAMILIES[outcome.family]
        written = outcome.arguments[: None if family.takes_more else len(family.parameters)]
        listed = [text.show(argument).text for argument in written]
        listed += [f"{text.name('first')} = {outcome.first}"] * bool(outcome.first)
        listed += [text.name("repeated")] * outcome.is_repeated
        listed += [text.name("terminal")] * outcome.is_terminal
        listed += [f"{text.name('entry')} = {text.show(outcome.entry).text}"] * (outcome.entry != 0)
        left = text.function("LOG", [symbol("Y")]).text if outcome.is_logged else text.name("Y")
        return (
            left + text.operator(" ~ ") + text.name(family.name) + text.bracket(", ".join(listed))
        )

    def _if_block(self, condition: Expr, depth: int) -> Iterator[Statement]:
        keyword = "IF"
        while True:
            yield Statement(depth, keyword, self.values[condition])
            yield from self._body(self.bodies[condition], depth + 1)
            rest = self.bodies[Not(condition)]
            if len(rest) != 1 or not _is_condition(rest[0]):
                break
            keyword, condition = "ELSE IF", rest[0].target
        if rest:
            yield Statement(depth, "ELSE", "")
            yield from self._body(rest, depth + 1)
        yield Statement(depth, "END IF", "")


def _is_condition(assignment: Assignment) -> bool:
    return stem_of(assignment.target) == CONDITION


def _column(column: Column) -> str:
    between = {"LOCF": "keeps its last value", "NOCB": "takes its next value", None: ""}
    notes = [
        f'read from "{column.header}"' if column.header != column.name else "",
        f"{between[column.carry]} between records" if column.carry else "",
        "text" if column.levels else "",
    ]
    return f"{column.name}: {', '.join(filter(None, notes))}" if any(notes) else column.name


def _theta(theta: Theta) -> tuple[str, ...]:
    bounds = f"from {number_text(theta.lower)} to {number_text(theta.upper)}"
    is_bounded = (theta.lower, theta.upper) != (-float("inf"), float("inf"))
    note = "fixed" if theta.fixed else bounds * is_bounded
    return theta.name, number_text(theta.value), note, theta.label


def _rows(block: Block) -> Iterator[tuple[str, ...]]:
    for i, j in block.entries():
        fixed = block.fixed or (i, j) in block.zeros
        notes = ["fixed"] * fixed + [f"per {block.per}"] * bool(block.per)
        name = block.names[i] if i == j else f"covariance of {block.names[i]}, {block.names[j]}"
        label = block.labels[i] if i == j and block.labels else ""
        yield name, number_text(block.rows[i][j]), ", ".join(notes), label


def route_text(route: Route, model: Model, text: Text) -> str:
    source, target = model.compartments[route.source], model.compartments[route.target]
    terms = {
        "F": None if route.fraction == 1 else route.fraction,
        "LAG": None if route.lag == 0 else route.lag,
        "RATE": route.rate,
        "DURATION": route.duration,
    }
    notes = [f"{name} = {text.show(term).text}" for name, term in terms.items() if term is not None]
    notes += [] if route.bolus else [f"only through its DOSE({target}) term"]
    way = f"into {target}" if source == target else f"those given to {source}, also into {target}"
    return f"{way}: {', '.join(notes)}" if notes else way


def _call(network: Network) -> str:
    options = ["neg"] * network.negative + ["bias"] * network.bias
    options += ["positive"] * network.positive + ["signed"] * network.signed
    options += {0: [], 1: ["increasing"], -1: ["decreasing"]}[network.direction]
    options += ["infusion = whole"] * network.whole_infusions
    hidden = network.widths if network.second else network.hidden
    options += [f"hidden = {hidden}"] * (hidden != HIDDEN)
    options += [f"act = {network.activation}"] * (network.activation != "softplus")
    return f"NN({', '.join([*(network.input_texts or map(text_of, network.inputs)), *options])})"


def _network(network: Network, model: Model) -> Iterator[str]:
    amounts = set(map(symbol, model.compartments))
    if network.bias:
        anchor = "not anchored"
    elif network.negative:
        anchor = "tends to zero"
    elif amounts & model.reads(network.inputs):
        anchor = "zero where its inputs from compartments are zero"
    else:
        anchor = "zero at time 0, the median covariate and eta 0"
    yield f"{network.name} = {_call(network)}"
    units = " and then ".join(map(str, network.widths))
    yield f"  {units} {network.activation} units, {network.size} weights; {anchor}"
    if network.weights is None:
        yield "  not trained yet"
        return
    for text, (low, high) in zip(network.input_texts, network.weights.ranges, strict=True):
        yield f"  trained on {text} from {low:.4g} to {high:.4g}"
    if network.weights.sign:
        yield f"  never {'negative' if network.weights.sign > 0 else 'positive'}"
    if network.weights.averages_infusions:
        yield "  an infusion counts as a train of small boluses"


def _settings(settings: Settings) -> Iterator[str]:
    for field in fields(settings):
        value = getattr(settings, field.name)
        if value != field.default:
            if isinstance(value, tuple):
                value = f"({', '.join(map(str, value))})"
            elif isinstance(value, bool):
                value = "YES" if value else "NO"
            yield f"{field.name.upper()} = {value}"
