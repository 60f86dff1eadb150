"""The ADVAN: a closed form where the equations are flows at constant rates, and else `$DES`."""

from collections.abc import Iterator
from itertools import permutations

import sympy
from sympy import Expr, S, Symbol

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.parser import parse_expression
from pkdsl.language.syntax.tree import Assign, Comment, Expression
from pkdsl.model.functions import Flat, NetworkCall, Select, Sugar, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, dose_symbol
from pkdsl.model.symbols import plain_name, variable_name
from pkdsl.model.text.notation import text_of
from pkdsl.nonmem.export.advan import LINEAR, SOLVER, Advan
from pkdsl.nonmem.export.code.algebra import times
from pkdsl.nonmem.export.code.names import own
from pkdsl.nonmem.export.code.slices import needed_for
from pkdsl.nonmem.export.code.templates import plain
from pkdsl.nonmem.export.draft import Draft
from pkdsl.nonmem.stream.advans import built_in

Flows = dict[tuple[int, int], Expr]
"""Rate constants by (from, to). Compartments count from 1, and 0 is the output."""

_BY_CLEARANCES = {1: 2, 2: 2, 3: 4, 4: 4, 11: 4, 12: 4}
"""For each built-in ADVAN, its TRANS of clearances and volumes."""


def choose_advan(draft: Draft) -> Advan:
    advan = _chosen(draft)
    _number_compartments(draft, advan)
    return advan


def _chosen(draft: Draft) -> Advan:
    """For a closed form, its parameters take the place of the DADTs in the code."""
    model, records = draft.model, draft.study.records
    places = tuple(range(1, len(model.compartments) + 1))
    is_undriven = (records["steady"] > 0) & (records["amount"] == 0) & (records["rate"] == 0)
    flows = None if model.events or is_undriven.any() else _flows(model)
    if not flows:
        return Advan(SOLVER, 1, places, _sampled(draft))
    has_initial = any(key.startswith("@A_0") for key in dataflow.targets(draft.code["PK"]))
    is_plain = not has_initial and not (records["switch"] < 0).any()
    found = next(_built_in(flows, len(places)), None) if is_plain else None
    if found is None:
        joint = "T" * (len(places) >= 9)
        constants = {f"K{a}{joint}{b}": rate for (a, b), rate in flows.items()}
        found = Advan(LINEAR, 1, places, _sampled(draft)), constants
        draft.names.reserve(r"K\d+(T\d+)?")
    advan, parameters = found
    draft.names.reserve("|".join(parameters))
    later = {*dataflow.reads(draft.code["ERROR"]), *(name.upper() for name, _ in model.table)}
    draft.code["DES"] = needed_for(draft.code["DES"], later)[0]
    draft.append("PK", Comment(None))
    for name, value in parameters.items():
        if value.is_Symbol and plain_name(value).upper() == name and _is_settled(draft, name):
            draft.names.call(name, name)
            draft.results.add(name)
        else:
            draft.append("PK", Assign(own(name), _as_tree(value)))
    return advan


def _is_settled(draft: Draft, key: str) -> bool:
    """Whether it is a theta, or a variable of `$PK` alone."""
    if key in dataflow.targets(draft.code["PK"]):
        return key not in dataflow.targets((*draft.code["DES"], *draft.code["ERROR"]))
    return any(theta.name.upper() == key for theta in draft.model.thetas)


def final_symbols(model: Model) -> dict[str, Symbol]:
    """By key, the variables as `$PK` leaves them."""
    assigned = (line.target for line in model.code if line.block == "PK")
    return {variable_name(s).upper(): s for s in assigned if variable_name(s)}


def _flows(model: Model) -> Flows | None:
    amounts = [symbol(name) for name in model.compartments]
    moving = {*amounts, CLOCK, SINCE_DOSE, *map(dose_symbol, model.compartments)}
    named = {s for s in final_symbols(model).values() if moving.isdisjoint(model.reads([s]))}
    values = {line.target: line.value for line in model.code if line.target not in named}
    rates = list(model.rates)
    while any(not rate.free_symbols.isdisjoint(values) for rate in rates):
        if sum(map(sympy.count_ops, rates)) > 20 * (len(rates) + 5) ** 2:
            return None
        rates = [rate.xreplace(values) for rate in rates]
    flows: Flows = {}
    for source, amount in enumerate(amounts, 1):
        if any(rate.has(Select, Flat, Sugar, NetworkCall) for rate in rates):
            return None
        column = [_exact(rate.diff(amount)) for rate in rates]
        if any(not slope.free_symbols.isdisjoint(moving) for slope in column):
            return None
        targets = dict(enumerate([-sum(column), *column]))
        flows |= {(source, k): sympy.factor(x) for k, x in targets.items() if k != source}
    has_input = any(rate.xreplace(dict.fromkeys(amounts, S.Zero)) != 0 for rate in rates)
    flows = {pair: rate for pair, rate in flows.items() if rate != 0}
    return None if has_input or not all(map(_is_positive, flows.values())) else flows


def _exact(expression: Expr) -> Expr:
    """So that the shares of a flow, such as 0.3 and 0.7, add up to all of it."""
    floats = expression.atoms(sympy.Float)
    return expression.xreplace({x: sympy.Rational(repr(float(x))) for x in floats})


def _is_positive(rate: Expr) -> bool:
    """By its form, for positive parameters and fractions below 1. PREDPP takes no negative rate."""
    sign = 1
    for factor in sympy.Mul.make_args(rate):
        terms = sympy.Add.make_args(factor.base if factor.is_Pow else factor)
        negative = [term for term in terms if term.as_coeff_Mul()[0] < 0]
        if negative and len(terms) > 1 and not (S.One in terms or negative == [S.NegativeOne]):
            return False
        is_odd = not factor.is_Pow or factor.exp % 2
        sign *= -1 if is_odd and negative and S.One not in terms else 1
    return sign > 0


def _built_in(flows: Flows, size: int) -> Iterator[tuple[Advan, dict[str, Expr]]]:
    for number, trans in _BY_CLEARANCES.items():
        shape, by_clearances = built_in(number, 1), built_in(number, trans)
        assert shape
        assert by_clearances
        central = 1 + shape.compartments.index("central")
        for places in permutations(range(1, size + 1)) if len(shape.compartments) == size else ():
            numbers = (0, *places)
            moved = {(numbers[a], numbers[b]): rate for (a, b), rate in flows.items()}
            if moved.keys() != shape.flows.keys():
                continue
            if parameters := _clearances(moved, by_clearances.flows):
                yield Advan(number, trans, places, central), parameters
            constants = {name: moved[pair] for pair, name in shape.flows.items()}
            yield Advan(number, 1, places, central), constants


def _clearances(flows: Flows, ratios: dict[tuple[int, int], str]) -> dict[str, Expr] | None:
    """From rate constants that are ratios such as `CL/V1`, if elimination is written as one."""
    volume = sympy.denom(next(rate for (_, target), rate in flows.items() if target == 0))
    if volume.is_Number:
        return None
    parameters: dict[str, Expr] = {}
    for pair, ratio in ratios.items():
        top, *bottom = ratio.split("/")
        if top in parameters:
            parameters[bottom[0]] = parameters[top] / flows[pair]
        else:
            parameters[top] = flows[pair] * volume if bottom else flows[pair]
            parameters |= dict.fromkeys(bottom, volume)
    return parameters


def _sampled(draft: Draft) -> int:
    """Of a general ADVAN: what the observation reads, unless the data switch that off."""
    model, records = draft.model, draft.study.records
    read, off = model.reads([model.observation]), records["compartment"][records["switch"] < 0]
    always_on = [k for k in range(len(model.compartments)) if k not in off]
    if not always_on and not model.events:
        draft.refuse("data that switch off every compartment")
    observed = [k for k in always_on if symbol(model.compartments[k]) in read]
    return 1 + [*observed, *always_on, len(model.compartments)][0]


def _number_compartments(draft: Draft, advan: Advan) -> None:
    """They change places only in a built-in ADVAN, which has no DADT and no initial amounts."""
    for name, place in zip(draft.model.compartments, advan.places, strict=True):
        draft.names.call(name.upper(), f"A({place})")


def _as_tree(value: Expr) -> Expression:
    """With `1 - FM` where SymPy has `-(FM - 1)`."""
    factors = list(sympy.Mul.make_args(value))
    for k, factor in enumerate(factors):
        if factor.is_Add and S.NegativeOne in factor.args and value.as_coeff_Mul()[0] < 0:
            others = -sympy.Mul(*factors[:k], *factors[k + 1 :])
            return times(_as_tree(-factor), _as_tree(others))
    return tree.transform(parse_expression(text_of(value)), plain)
