"""The field's own formulas, as .pkm expressions of an input `X` and its reference value `M`."""

import math
import re
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from pkdsl.errors import ModelError, UsageError
from pkdsl.language import parse
from pkdsl.language.edits.formulas import declared_names, free_names, renamed

LONGEST_CHAIN = 20

Unit = Literal["1", "x", "y", "1/x", "y/x", "xy", "any"]


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    unit: Unit
    """In terms of the curve's input x and output y, which tells where to look for its value."""
    label: str
    lower: float = 0.0
    upper: float = math.inf
    given: float | None = None
    """A first value of the user's."""
    fixed: bool = False


class Structure(Enum):
    """What is written in place of a per-dose term, and not its expression."""

    PERIPHERAL = "compartments that exchange with the term's own"
    BOLUS = "doses that enter at once"
    CHAIN = "transit compartments before the term's own"


@dataclass(frozen=True, slots=True)
class Form:
    name: str
    expression: str
    """For a structure, the term that it amounts to, or nearly."""
    parameters: tuple[Parameter, ...] = ()
    signed: bool = True
    """Whether the whole may be negated, to match a curve below zero with positive parameters."""
    structure: Structure | None = None
    length: int = 0
    """How many compartments a structure adds."""
    same_as: str | None = None
    """The structure that this form equals where the rest of the model is linear."""


def _real(name: str, unit: Unit, label: str) -> Parameter:
    return Parameter(name, unit, label, -math.inf)


_HILL = Parameter("HILL", "1", "Hill coefficient")
_EXPONENT = Parameter("EXPONENT", "1", "exponent")
NONE = Form("none", "0", signed=False)


def of_state(slope: str | None) -> list[Form]:
    """Of an amount or a concentration. `slope` names the rate constant of a flow out of its
    compartment; without one, the forms are those of an effect."""
    if slope:
        top, half = Parameter("VMAX", "y", "highest rate"), "KM"
        line = Parameter(slope, "y/x", "clearance" if slope == "CL" else "first-order rate")
    else:
        top, half = Parameter("EMAX", "y", "greatest effect"), "EC50"
        line = Parameter("SLOPE", "y/x", "effect of a unit")
    middle = Parameter(half, "x", f"gives half of {top.name}")
    saturable = f"{top.name}*X/({half} + X)"
    return [
        Form("linear", f"{line.name}*X", (line,)),
        replace(NONE, name="zero"),
        Form("Michaelis-Menten" if slope else "Emax", saturable, (top, middle)),
        Form("Hill", f"{top.name}*X**HILL/({half}**HILL + X**HILL)", (top, middle, _HILL)),
        Form("linear plus saturable", f"{line.name}*X + {saturable}", (line, top, middle)),
        Form("power", "TYPICAL*(X/M)**EXPONENT", (Parameter("TYPICAL", "y", "at M"), _EXPONENT)),
    ]


class Link(Enum):
    """How a covariate's network reaches its parameter."""

    LOG = "TV * EXP(NN)"
    RELATIVE = "TV * (1 + NN)"
    OTHER = "any other way"


MATURE = "X**HILL/(X50**HILL + X**HILL)"
"""The fraction of the mature value."""


def of_covariate(link: Link, is_positive: bool, is_absorbed: bool) -> list[Form]:
    """All are zero at `M`, as the network is. But if a theta `is_absorbed` any constant,
    maturation is written in its usual way, in which that theta is the mature value."""
    slope, rate = _real("X_SLOPE", "y/x", "for a unit of X"), _real("X_RATE", "1/x", "for a unit")
    power, size = _real("X_POWER", "1", "exponent of X"), _real("X_EFFECT", "y", "size")
    maturing = (Parameter("X50", "x", "X at half of the mature value"), _HILL)
    ratio = MATURE if is_absorbed else "(1 + (X50/M)**HILL)*" + MATURE
    rows: list[tuple[str, str, tuple[Parameter, ...]]]
    if link is Link.LOG:
        rows = [
            ("linear", "LOG(1 + X_SLOPE*(X - M))", (slope,)),
            ("exponential", "X_RATE*(X - M)", (rate,)),
            ("power", "X_POWER*LOG(X/M)", (power,)),
            ("maturation", f"LOG({ratio})", maturing),
        ]
    elif link is Link.RELATIVE:
        rows = [
            ("linear", "X_SLOPE*(X - M)", (slope,)),
            ("exponential", "EXP(X_RATE*(X - M)) - 1", (rate,)),
            ("power", "(X/M)**X_POWER - 1", (power,)),
            ("maturation", f"{ratio} - 1", maturing),
        ]
    else:
        rows = [
            ("linear", "X_SLOPE*(X - M)", (slope,)),
            ("exponential", "X_EFFECT*(EXP(X_RATE*(X - M)) - 1)", (size, rate)),
            ("power", "X_EFFECT*((X/M)**X_POWER - 1)", (size, power)),
            ("maturation", f"X_EFFECT*({ratio} - 1)", (size, *maturing)),
        ]
    return [NONE, *(Form(*row, signed=False) for row in rows[: 4 if is_positive else 2])]


def of_exposure(is_anchored_at_zero: bool) -> list[Form]:
    """Of a covariate that may be a dose or a concentration. They too are zero at `M`."""
    top = _real("X_EMAX", "y", "greatest effect of X")
    middle = Parameter("X50", "x", "X at half of that effect")
    forms = []
    for name, shape, more in (("Emax", "X/(X50 + X)", ()), ("Hill", MATURE, (_HILL,))):
        share = shape if is_anchored_at_zero else f"({shape} - {renamed(shape, {'X': 'M'})})"
        forms.append(Form(name, f"X_EMAX*{share}", (top, middle, *more), signed=False))
    return forms


def of_eta() -> list[Form]:
    return [NONE, Form("linear", "X_SD*X", (Parameter("X_SD", "y/x", "weight of X"),))]


_SIZE, _RATE = Parameter("SIZE", "y", "size of the term"), Parameter("KDECAY", "1/x", "its decay")
_SECOND = Parameter("SIZE2", "y", "size of the second"), Parameter("KDECAY2", "1/x", "its decay")
_TRANSIT = Parameter("KTR", "1/x", "transit rate"), Parameter("NTR", "1", "transit steps, less one")
_GAMMA = "KTR*(KTR*X)**NTR*EXP(-KTR*X - GAMLN(NTR + 1))"
_AREA = Parameter("AREA", "xy", "area under the term")


def of_time(decays: bool) -> list[Form]:
    """Those that die away, or else those that start from zero."""
    transit = Form("transit shape", f"AREA*{_GAMMA}", (_AREA, *_TRANSIT))
    if decays:
        one = Form("exponential", "SIZE*EXP(-KDECAY*X)", (_SIZE, _RATE))
        two = Form(
            "two exponentials",
            "SIZE*EXP(-KDECAY*X) + SIZE2*EXP(-KDECAY2*X)",
            (_SIZE, _RATE, *_SECOND),
        )
        return [
            NONE,
            replace(one, same_as="peripheral compartment"),
            replace(two, same_as="two peripheral compartments"),
            transit,
        ]
    return [
        NONE,
        Form("linear", "DRIFT*X", (Parameter("DRIFT", "y/x", "change in a unit of time"),)),
        Form("exponential", "SIZE*(1 - EXP(-KDECAY*X))", (_SIZE, _RATE)),
        Form(
            "two exponentials",
            "SIZE*(EXP(-KDECAY*X) - EXP(-KDECAY2*X))",
            (_SIZE, _RATE, _SECOND[1]),
        ),
        transit,
    ]


def of_distribution(sign: int) -> list[Form]:
    """For a per-dose term of this sign. A peripheral compartment takes up drug at first at the rate
    `K12`, and less as the two approach equilibrium."""
    forms, terms, parameters = [], [], []
    for k, name in enumerate(("peripheral compartment", "two peripheral compartments"), 2):
        terms.append(f"K1{k}*EXP(-(K1{k} + K{k}1)*X)")
        parameters += [
            Parameter(f"K1{k}", "1/x", "rate to a peripheral compartment"),
            Parameter(f"K{k}1", "1/x", "rate back from it"),
        ]
        expression = " + ".join(terms) if sign < 0 else f"-({' + '.join(terms)})"
        forms.append(Form(name, expression, tuple(parameters), False, Structure.PERIPHERAL, k - 1))
    return forms


def of_entry() -> list[Form]:
    """For the term through which NOBOLUS doses enter. Each delivers the whole dose, or a part."""
    whole = [
        Form("bolus", "20/M*EXP(-20/M*X)", (), False, Structure.BOLUS),
        Form("transit shape", _GAMMA, _TRANSIT, False),
    ]
    for length in range(1, LONGEST_CHAIN + 1):
        shape = renamed(_GAMMA, {"NTR": str(length - 1)})
        name = f"transit chain of {length}"
        whole.append(Form(name, shape, _TRANSIT[:1], False, Structure.CHAIN, length))
    fraction = Parameter("BIO", "xy", "fraction of the dose that enters")
    scaled = [
        replace(
            form,
            name=f"scaled {form.name}",
            expression=f"BIO*{form.expression}",
            parameters=(fraction, *form.parameters),
        )
        for form in whole
    ]
    return [*scaled, *whole, of_time(decays=True)[2]]


def plus_constant(form: Form) -> Form:
    """For a network that is not anchored."""
    constant = _real("OFFSET", "y", "constant")
    if not form.parameters:
        return Form("constant", "OFFSET", (constant,), signed=False)
    expression, parameters = f"OFFSET + {form.expression}", (constant, *form.parameters)
    return Form(f"{form.name} plus constant", expression, parameters, form.signed)


_WRITTEN = re.compile(r"\s*([\w -]+?)\s*:([^$;\n\r]+?)(?:\bWHERE\b([^$;\n\r]+))?", re.IGNORECASE)
LONGEST_FORM, MOST_PARAMETERS = 1000, 12


def read_form(written: str) -> Form:
    """From `NAME: EXPRESSION [WHERE entries of $THETA]`. Only the .pkm parser ever reads it."""
    found = isinstance(written, str) and _WRITTEN.fullmatch(written[: LONGEST_FORM + 1])
    if not found or len(written) > LONGEST_FORM:
        raise UsageError(
            f"a form is one line of at most {LONGEST_FORM} characters, with a name and an"
            f' expression of X, such as "plateau: TOP*(1 - EXP(-X/SCALE))";'
            f" not {str(written)[:80]!r}"
        )
    name, expression, entries = found[1], found[2].strip(), found[3] or ""
    names = [word for word in free_names(expression) if word.upper() != "X"]
    declared = set(map(str.upper, declared_names(entries)))
    entries += "".join(f" {word} = (0, 1)" for word in names if word.upper() not in declared)
    try:
        model = parse(formula_text(expression, entries), f"the form {name}")
    except ModelError as error:
        raise UsageError(str(error)) from None
    if model.networks or len(model.thetas) != len(names) or len(names) > MOST_PARAMETERS:
        raise UsageError(
            f"the form {name} may have no network and at most {MOST_PARAMETERS} parameters, and"
            " WHERE may name only those in its expression"
        )
    parameters = []
    for t in model.thetas:
        given = t.value if t.name.upper() in declared else None
        parameters.append(Parameter(t.name, "any", name, t.lower, t.upper, given, t.fixed))
    return Form(name, expression, tuple(parameters))


def formula_text(expression: str, thetas: str) -> str:
    """A model whose observation is the expression."""
    block = f"$THETA {thetas}\n" if thetas.strip() else ""
    return f"$INPUT X\n{block}$ERROR Y = {expression}\n"
