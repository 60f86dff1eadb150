"""The user's own text, with formulas or compartments in place of its networks."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count, groupby

import numpy as np

from pkdsl.language import parse
from pkdsl.language.edits import declarations, statements, terms
from pkdsl.language.edits.formulas import as_factor, renamed
from pkdsl.language.lowering.scope import STANDARD_COLUMNS
from pkdsl.language.syntax.parser import parse_expression, parse_file, parse_items
from pkdsl.language.syntax.printer import print_file
from pkdsl.language.syntax.tree import (
    ONE,
    ZERO,
    Entry,
    Expression,
    File,
    Number,
    Row,
    join,
    replaced,
    spelled,
    with_gap,
)
from pkdsl.language.syntax.tree import names as names_in
from pkdsl.model.ir import Model, Theta
from pkdsl.model.methods import POOLED
from pkdsl.results.fit import Fit
from pkdsl.tools.distill.forms import Parameter, Structure
from pkdsl.tools.distill.matching import Piece
from pkdsl.tools.distill.outline import outline, placeholder
from pkdsl.tools.distill.sites import stem


@dataclass(frozen=True)
class Written:
    text: str
    names: list[dict[str, str]]
    """For each piece, its parameters' names in the text."""
    formulas: list[str]
    """For each network."""


class _Names:
    """Hands out names that neither the model nor its data have."""

    def __init__(self, file: File, headers: Iterable[str]) -> None:
        self._taken = {*names_in(file), *map(str.upper, headers), *STANDARD_COLUMNS}

    def take(self, *wishes: str) -> str:
        numbered = (f"{wishes[0]}_{number}" for number in count(2))
        name = next(n for names in (wishes, numbered) for n in names if self._is_free(n))
        self._taken.add(name.upper())
        return name

    def _is_free(self, name: str) -> bool:
        return name.upper() not in self._taken


def write(fit: Fit, pieces: Sequence[Piece]) -> Written:
    """Each new theta starts at its match to the curve."""
    file = outline(fit.model)
    pool = _Names(file, fit.study.columns)
    names = [
        {p.name: _theta_name(pool, piece, p) for p in piece.form.parameters} for piece in pieces
    ]
    entries = [
        _entry(piece, parameter, own)
        for piece, own in zip(pieces, names, strict=True)
        for parameter in piece.form.parameters
    ]
    file = declarations.with_declarations(file, "THETA", entries)

    formulas, structures = {}, []
    for network, group in groupby(
        zip(pieces, names, strict=True), lambda pair: pair[0].site.network
    ):
        parts = list(group)
        formulas[network.name] = "" if parts[0][0].form.structure else _combined(parts)
        if formulas[network.name]:
            formula = parse_expression(formulas[network.name])
            file = terms.substituted(file, placeholder(network), formula)
        else:
            structures += parts
    for piece, own in sorted(structures, key=lambda s: s[0].form.structure != Structure.PERIPHERAL):
        file, formulas[piece.site.network.name] = _with_structure(file, piece, own, pool)
    return Written(print_file(file).rstrip() + "\n", names, list(formulas.values()))


def _theta_name(pool: _Names, piece: Piece, parameter: Parameter) -> str:
    wish = re.sub(r"^X(?=_|50)", lambda _: stem(piece.site), parameter.name)
    return pool.take(wish, f"{wish}_{piece.site.network.name}")


def _entry(piece: Piece, parameter: Parameter, names: dict[str, str]) -> Row:
    texts = names | {"X": piece.site.input, "M": f"{piece.site.input} = {piece.site.reference:g}"}
    label = re.sub(r"\w+", lambda word: texts.get(word[0], word[0]), parameter.label)
    if parameter.name == "X50" and piece.site.absorber:
        label += f", which {piece.site.absorber} now is"
    value, name = piece.match[1][parameter.name], names[parameter.name]
    theta = Theta(name, value, parameter.lower, parameter.upper, parameter.fixed, label)
    return declarations.theta_declaration(theta)


def _formula(piece: Piece, names: dict[str, str]) -> str:
    given = piece.site.input
    x = given if re.fullmatch(r"\w+", given) else f"({given})"
    formula = renamed(piece.expression, names | {"X": x})
    return formula if piece.match[0] > 0 else f"-{as_factor(formula)}"


def _combined(parts: list[tuple[Piece, dict[str, str]]]) -> str:
    """The formulas of a network's inputs: a sum, times the exponential of another."""

    def total(is_factor: bool) -> str:
        summands = (_formula(*part) for part in parts if part[0].site.is_factor == is_factor)
        return " + ".join(term for term in summands if term != "0").replace(" + -", " - ")

    main, exponent = total(False), total(True)
    return f"{as_factor(main)}*EXP({exponent})" if main and exponent else main or "0"


def _with_structure(
    file: File, piece: Piece, names: dict[str, str], pool: _Names
) -> tuple[File, str]:
    """The new tree, and what the structure adds to its compartment's rate."""
    name, form = placeholder(piece.site.network), piece.form
    file = terms.inlined(file, name)
    term = terms.find_term(file, name)
    assert term and term.compartment
    own, rates = term.compartment, {}
    if form.structure is Structure.PERIPHERAL:
        flows = []
        for k in range(2, form.length + 2):
            other = pool.take("peripheral" if k == 2 else "peripheral2")
            there, back = f"{names[f'K1{k}']}*{own}", f"{names[f'K{k}1']}*{other}"
            rates[other] = f"{there} - {back}"
            flows.append(f"- {there} + {back}")
        added = " ".join(flows)
        return _with_flows(file, term, added, rates), added

    fraction = f"F = {names['BIO']}" if "BIO" in names else ""
    if form.structure is Structure.BOLUS:
        file = terms.with_term(file, term, None)
        file = statements.with_route(file, own, parse_items(f"{own} {fraction}", "DOSE")[1:])
        return file, f"$DOSE {own} {fraction}".rstrip()
    rate, chain = names["KTR"], [pool.take(f"transit{k + 1}") for k in range(form.length)]
    rates = {chain[0]: f"-{rate}*{chain[0]}"}
    rates |= {b: f"{rate}*({a} - {b})" for a, b in zip(chain, chain[1:], strict=False)}
    added = f"{rate}*{chain[-1]}"
    file = _with_flows(file, term, added, rates)
    closed = spelled("NOBOLUS") if statements.reads_dose(file, own) else Entry(spelled("F"), ZERO)
    route = Row(parse_items(f"{chain[0]} FROM {own} {fraction}", "DOSE"))
    return statements.with_route(file, own, [closed], [route]), added


def _with_flows(file: File, term: terms.Term, added: str, rates: dict[str, str]) -> File:
    """With flows in place of the term, and the compartments that they come from or go to."""
    assert term.compartment
    file = terms.with_term(file, term, parse_expression(added))
    equations = {name: parse_expression(rate) for name, rate in rates.items()}
    return statements.with_compartments(file, term.compartment, equations)


def with_residual_error(fit: Fit) -> Model:
    """For a model fitted by LOSS: the same with a likelihood, still pooled.

    Unless it has an error of its own, each `Y` gets a combined one, and `LOG(Y)` an additive one.
    """
    model = fit.model
    file = declarations.without_option(parse_file(model.text, model.source), "OPTIMIZER")
    pooled = [] if model.settings.method else [Entry(spelled("METHOD"), spelled(POOLED.name))]
    file = declarations.without_option(file, "LOSS", *pooled)
    if any(error.name in model.errors for error in model.reads([model.observation])):
        return parse(print_file(file), model.source)
    pool = _Names(file, fit.study.columns)
    observed = fit.study.observed
    squares = (fit.study.dv - fit.sheets["table"]["IPRED"])[observed] ** 2
    additive = float(np.mean(squares) + 1e-8 * np.mean(fit.study.dv[observed] ** 2)) / 4
    entries: list[Row] = []

    def error(name: str, variance: float, label: str) -> Expression:
        name, text = pool.take(name), f"{variance:.3g}"
        entries.append(declarations.declaration(name, Number(float(text), text), label))
        return spelled(name)

    for statement in statements.assignments_to(file, "Y", "LOG(Y)"):
        value = _with_error(
            with_gap(statement.value, None), statement.target != "Y", additive, error
        )
        value = with_gap(value, statement.value.layout.before)
        file = replaced(file, statement.value, value)
    file = declarations.with_declarations(file, "SIGMA", entries)
    return parse(print_file(file), model.source)


def _with_error(
    value: Expression, is_log: bool, additive: float, error: Callable[[str, float, str], Expression]
) -> Expression:
    if is_log:
        return join("+", value, error("ERR", 0.04, "log-normal error"))
    factor = with_gap(join("+", ONE, error("PROP", 0.04, "proportional error")), " * ")
    return join("+", join("*", value, factor), error("ADD", additive, "additive error"))
