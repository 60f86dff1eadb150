import math
from statistics import NormalDist

import pytest
import sympy
from hypothesis import assume, given
from hypothesis import strategies as st
from language.support import formula, message_of, value_of
from matplotlib.mathtext import MathTextParser

from pkdsl import ModelError, parse
from pkdsl.model.functions import BUILT_IN, symbol
from pkdsl.model.text.printing import describe, latex_of, text_of

POINT = {"A": 0.7, "B": 1.9, "C": -2.6}


def computed(text, **point):
    model = formula(text)
    return value_of(model, model.observation, **(point or POINT))


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "1/2": 0.5,
        "-3**2": -9,
        "2**3**2": 512,
        "2^-1": 0.5,
        "8/4/2": 1,
        "1-2-3": -4,
        "1D-3 + 1.e1 + .5": 10.501,
        "2*-3 - -1": -5,
        "2*(35/70)**(3/4)": 2 * 0.5**0.75,
        "C**2 + C**-1": 6.76 - 1 / 2.6,
        "MIN(B, A, 3, C + 4) + max(C, A, 0)": 1.4,
        "(1.EQ.1) + (A.lt.B .AND. .NOT. C.GE.0) + (A /= A) + (A != B)": 3,
        "(A > 1 AND B > 1 OR C < 0) + (NOT A > 1 AND C > 0)": 1,
        "A \u2212 B": -1.2,
        "A +\n ; a comment\n\n B &\n * (C\n)": 0.7 - 1.9 * 2.6,
        "EXP(0.75*LOG(B)) + EXP(1000.5 - 1000*B**0.001)": 1.9**0.75
        + math.exp(1000.5 - 1000 * 1.9**0.001),
        "(1e9*A/(1e9*B))**50": (0.7 / 1.9) ** 50,
    }.items(),
)
def test_values(text, expected):
    assert computed(text) == pytest.approx(expected, rel=1e-12)


FUNCTIONS = {
    "EXP(A)": math.exp(0.7),
    "LOG(A)": math.log(0.7),
    "LOG10(A)": math.log10(0.7),
    "SQRT(A)": 0.7**0.5,
    "ABS(C)": 2.6,
    "MIN(A, C)": -2.6,
    "MAX(A, C)": 0.7,
    "SIN(A)": math.sin(0.7),
    "COS(A)": math.cos(0.7),
    "TANH(A)": math.tanh(0.7),
    "ATAN(A)": math.atan(0.7),
    "PHI(C)": NormalDist().cdf(-2.6),
    "GAMLN(B)": math.log(math.gamma(1.9)),
    "LOGIT(A)": math.log(7 / 3),
    "EXPIT(C)": 1 / (1 + math.exp(2.6)),
    "MOD(C, B)": -0.7,
    "FLOOR(C)": -3,
    "INT(C)": -2,
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_function_is_the_same_of_constants_and_of_symbols(name):
    (text,) = (text for text in FUNCTIONS if text.startswith(f"{name}("))
    arguments = text[len(name) :].translate({ord(k): f"({v})" for k, v in POINT.items()})
    assert computed(text) == pytest.approx(FUNCTIONS[text], rel=1e-12)
    assert computed(name + arguments) == pytest.approx(FUNCTIONS[text], rel=1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    {
        "9**9**9": "too large",
        "1e999": "too large",
        "EXP(1000)": "too large",
        "1e200*A*1e200": "too large",
        "(((((2*A)**4)**4)**4)**4)**4": "too large",
        "1e200*(1e200*A + B)": "too large",
        "A**1000000": "whole exponent",
        "LOG(-1)": "LOG(-1) has no value",
        "LOG(A - A)": "LOG(0) has no value",
        "SQRT(-4)": "has no value",
        "LOGIT(1)": "has no value",
        "GAMLN(0)": "has no value",
        "(-8)**(1/3)": "has no value",
        "0**-1": "has no value",
        "1/0": "divides by zero",
        "A/(B - B)": "divides by zero",
        "MOD(A, 0)": "divides by zero",
    }.items(),
)
def test_impossible_constants_are_located_errors(text, cause):
    message = message_of(f"$INPUT A, B\n$ERROR\nY = {text}")
    assert message.startswith("<model>:3:")
    assert cause in message


def test_powers_that_are_not_whole_never_become_sympys_own():
    model = formula("EXP(LOG(A)/2) * EXP(B + 0.75*LOG(A/70)) * SQRT(A)")
    powers = [power for line in model.code for power in line.value.atoms(sympy.Pow)]
    assert all(power.exp.is_Integer for power in powers)


def test_names_of_the_algebra_library_are_ordinary():
    model = parse(
        "$THETA E = 2, I = 8, lambda = 0.5, gamma = 3, beta = 4, S = 6\n"
        "$ERROR Y = e + I*exp(-LAMBDA*TIME) + gamma*beta/S"
    )
    assert value_of(model, model.observation, TIME=2) == pytest.approx(6.943036, abs=1e-6)


FREE_NAMES = "IFLAG ORDER NOTE ENDT END FIX PHI INT IPRED PRED DOSE RATE DUR F A INF \u03b1"


@pytest.mark.parametrize("name", FREE_NAMES.split())
def test_few_words_are_reserved(name):
    model = parse(f"$THETA B = 3\n$PK {name} = 2*B\n$ERROR Y = {name} + INT(1.5)")
    assert value_of(model, model.observation) == 7
    assert model.columns == ()


def _combined(parts):
    return st.one_of(
        st.tuples(parts, st.sampled_from("+-*/"), parts).map(" ".join),
        st.tuples(parts, st.sampled_from(["**2", "**-1", "**3"])).map("({0[0]}){0[1]}".format),
        parts.map("({})".format),
        parts.map("-{}".format),
        parts.map("(1 + abs({}))**A".format),
        st.tuples(st.sampled_from(["sin", "tanh", "exp"]), parts).map("{0[0]}({0[1]})".format),
        st.tuples(st.sampled_from(["min", "max"]), parts, parts).map(
            "{0[0]}({0[1]}, {0[2]})".format
        ),
    )


FORMULAS = st.recursive(st.sampled_from(["A", "B", "C", "2", "0.3", "7"]), _combined, max_leaves=12)


@given(FORMULAS)
def test_formulas_agree_with_python_and_print_back(text):
    try:
        expected = eval(text, vars(math) | POINT)
        model = formula(text)
    except (ArithmeticError, ModelError):
        assume(False)
    assume(abs(expected) < 1e6)
    printed = describe(model).rpartition("Y = ")[2]
    assert computed(text) == pytest.approx(expected, rel=1e-7, abs=1e-9)
    assert computed(printed) == pytest.approx(expected, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize(
    "text",
    ["1 - A/(B*C)", "-2*A**3/7", "(A + B)**(-C)", "(A**B)**C", "1/SQRT(A)", "1e-07*EXP(-A)"]
    + ["MAX(A, 0)", "A > 1 AND (B != 2 OR NOT (C <= 0))", "A - (B + C)", "-A*(1 + B)"],
)
def test_printed_text_is_as_a_person_writes_it_and_latex_can_be_drawn(text):
    value = formula(text).code[-1].value
    assert text_of(value) == text.replace("A - (B + C)", "A - B - C")
    assert MathTextParser("path").parse(f"${latex_of(value)}$").width > 0


def test_latex():
    vmax, km, c = map(symbol, ("V_MAX", "KM", "C#2"))
    assert latex_of(1.23456e-7 * vmax * c / (km + c)) == (
        r"\frac{1.235 \cdot 10^{-7} \cdot \mathrm{C} \cdot \mathrm{V\_MAX}}"
        r"{\mathrm{C} + \mathrm{KM}}"
    )
