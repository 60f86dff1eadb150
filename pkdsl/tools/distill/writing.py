"""The user's own text, with formulas or compartments in place of its networks."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count, groupby

import numpy as np

from pkdsl.language import editing, parse
from pkdsl.language.lowering.scope import STANDARD_COLUMNS
from pkdsl.model.ir import Model
from pkdsl.results.fit import Fit
from pkdsl.tools.distill.forms import Parameter, Structure
from pkdsl.tools.distill.matching import Piece
from pkdsl.tools.distill.sites import outline, placeholder, stem


@dataclass(frozen=True)
class Written:
    text: str
    names: list[dict[str, str]]
    """For each piece, its parameters' names in the text."""
    formulas: list[str]
    """For each network."""


class _Names:
    """Hands out names that neither the model nor its data have."""

    def __init__(self, text: str, headers: Iterable[str]) -> None:
        self._taken = {*editing.words(text), *map(str.upper, headers), *STANDARD_COLUMNS}

    def take(self, *wishes: str) -> str:
        numbered = (f"{wishes[0]}_{number}" for number in count(2))
        name = next(n for names in (wishes, numbered) for n in names if self._is_free(n))
        self._taken.add(name.upper())
        return name

    def _is_free(self, name: str) -> bool:
        return name.upper() not in self._taken


def write(fit: Fit, pieces: Sequence[Piece]) -> Written:
    """Each new theta starts at its match to the curve."""
    text = outline(fit.model)
    pool = _Names(text, fit.study.columns)
    names = [
        {p.name: _theta_name(pool, piece, p) for p in piece.form.parameters} for piece in pieces
    ]
    entries = [
        _entry(piece, parameter, own)
        for piece, own in zip(pieces, names, strict=True)
        for parameter in piece.form.parameters
    ]
    text = editing.with_declarations(text, "THETA", entries)

    formulas, structures = {}, []
    for network, group in groupby(
        zip(pieces, names, strict=True), lambda pair: pair[0].site.network
    ):
        parts = list(group)
        formulas[network.name] = "" if parts[0][0].form.structure else _combined(parts)
        if formulas[network.name]:
            text = editing.substituted(text, placeholder(network), formulas[network.name])
        else:
            structures += parts
    for piece, own in sorted(structures, key=lambda s: s[0].form.structure != Structure.PERIPHERAL):
        text, formulas[piece.site.network.name] = _with_structure(text, piece, own, pool)
    return Written(text, names, list(formulas.values()))


def _theta_name(pool: _Names, piece: Piece, parameter: Parameter) -> str:
    wish = re.sub(r"^X(?=_|50)", lambda _: stem(piece.site), parameter.name)
    return pool.take(wish, f"{wish}_{piece.site.network.name}")


def _entry(piece: Piece, parameter: Parameter, names: dict[str, str]) -> str:
    value, lower, upper = piece.match[1][parameter.name], parameter.lower, parameter.upper
    numbers = [lower, value, upper][: 3 if math.isfinite(upper) else 2]
    written = "({})".format(", ".join(repr(n).removesuffix(".0") for n in numbers))
    written = repr(value) if math.isinf(lower) and math.isinf(upper) else written
    texts = names | {"X": piece.site.input, "M": f"{piece.site.input} = {piece.site.reference:g}"}
    label = re.sub(r"\w+", lambda word: texts.get(word[0], word[0]), parameter.label)
    if parameter.name == "X50" and piece.site.absorber:
        label += f", which {piece.site.absorber} now is"
    return f"{names[parameter.name]} = {written}{' FIX' * parameter.fixed}  ; {label}"


def _formula(piece: Piece, names: dict[str, str]) -> str:
    given = piece.site.input
    x = given if re.fullmatch(r"\w+", given) else f"({given})"
    formula = editing.renamed(piece.expression, names | {"X": x})
    return formula if piece.match[0] > 0 else f"-{editing.as_factor(formula)}"


def _combined(parts: list[tuple[Piece, dict[str, str]]]) -> str:
    """The formulas of a network's inputs: a sum, times the exponential of another."""

    def total(is_factor: bool) -> str:
        terms = (_formula(*part) for part in parts if part[0].site.is_factor == is_factor)
        return " + ".join(term for term in terms if term != "0").replace(" + -", " - ")

    main, exponent = total(False), total(True)
    return f"{editing.as_factor(main)}*EXP({exponent})" if main and exponent else main or "0"


def _with_structure(
    text: str, piece: Piece, names: dict[str, str], pool: _Names
) -> tuple[str, str]:
    """The new text, and what the structure adds to its compartment's rate."""
    name, form = placeholder(piece.site.network), piece.form
    text = editing.inlined(text, name)
    term = editing.find_term(text, name)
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
        return editing.with_compartments(editing.with_term(text, term, added), own, rates), added

    share = f"F = {names['BIO']}" if "BIO" in names else ""
    if form.structure is Structure.BOLUS:
        text = editing.with_entry(editing.with_term(text, term, ""), own, share)
        return text, f"$DOSE {own} {share}".rstrip()
    rate, chain = names["KTR"], [pool.take(f"transit{k + 1}") for k in range(form.length)]
    rates = {chain[0]: f"-{rate}*{chain[0]}"}
    rates |= {b: f"{rate}*({a} - {b})" for a, b in zip(chain, chain[1:], strict=False)}
    text = editing.with_term(text, term, f"+ {rate}*{chain[-1]}")
    text = editing.with_compartments(text, own, rates)
    closed = "NOBOLUS" if editing.reads_dose(text, own) else "F = 0"
    route = f"{chain[0]} FROM {own} {share}".rstrip()
    return editing.with_entry(text, own, closed, [route]), f"{rate}*{chain[-1]}"


def with_residual_error(fit: Fit) -> Model:
    """For a model fitted by LOSS: the same with a likelihood, still pooled.

    Unless it has an error of its own, each `Y` gets a combined one, and `LOG(Y)` an additive one.
    """
    model = fit.model
    text = editing.with_setting(model.text, "OPTIMIZER", "")
    text = editing.with_setting(text, "LOSS", "" if model.settings.method else "METHOD = POOLED")
    if any(error.name in model.errors for error in model.reads([model.observation])):
        return parse(text, model.source)
    pool, places = _Names(text, fit.study.columns), editing.observations(text)
    observed = fit.study.observed
    squares = (fit.study.dv - fit.sheets["table"]["IPRED"])[observed] ** 2
    additive = float(np.mean(squares) + 1e-8 * np.mean(fit.study.dv[observed] ** 2)) / 4
    entries: list[str] = []

    def error(name: str, variance: float, label: str) -> str:
        name = pool.take(name)
        entries.append(f"{name} = {variance:.3g}  ; {label}")
        return name

    values = [
        _with_error(text[start:end], is_log, additive, error) for start, end, is_log in places
    ]
    for (start, end, _), value in reversed(list(zip(places, values, strict=True))):
        text = text[:start] + value + text[end:]
    text = editing.with_declarations(text, "SIGMA", entries)
    return parse(text, model.source)


def _with_error(
    value: str, is_log: bool, additive: float, error: Callable[[str, float, str], str]
) -> str:
    if is_log:
        return f"{value} + {error('ERR', 0.04, 'log-normal error')}"
    proportional = error("PROP", 0.04, "proportional error")
    value = f"({value})" if editing.is_sum(value) else value
    return f"{value} * (1 + {proportional}) + {error('ADD', additive, 'additive error')}"
