import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pkdsl
from pkdsl.language.edits import declarations, formulas, terms
from pkdsl.language.syntax.parser import parse_expression, parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import symbol

PLACES = (
    "@",
    "-@",
    "(@)",
    "A - @",
    "A + @ - B",
    "@ - B",
    "@ + B",
    "-@ + B",
    "A * @",
    "A / @",
    "@ * A",
    "A - @ / B",
    "A * -@ + B",
    "A ** -@ - B",
    "@ ** 2",
    "2 ^ @",
    "A * (1 - @)",
    "EXP(@ + A)",
    "MAX(A, -@) - B",
    "MIN(@, A)",
    "1e-3 - @",
    "A - ; so far\n    @",
    "A &\n  - @",
    "(A\n  - @ ; and then\n  + B)",
    "(@ ; first\n  + B)",
    "@ + ; first\n  B",
)
FORMULAS = ("0", "B", "A*B", "A/B", "A**B", "-A*B", "A - B", "-A + B", "-(A + B)", "1e-1*A", "A*-B")


def substituted(text, name, formula):
    return print_file(terms.substituted(parse_file(text), name, parse_expression(formula)))


def value_of(expression):
    model = pkdsl.parse(expression)
    values = {symbol("A"): 1.3, symbol("B"): 0.7}
    return evaluate(model.observation, evaluate_code(model.code, [model.observation], values))


@pytest.mark.parametrize("place", PLACES)
def test_a_substitution_means_what_it_would_in_brackets(place):
    text = f"$THETA A = 1 B = 1\n$ERROR Y = {place} ; NAME stays here\n"
    for formula in FORMULAS[place == "A / @" :]:
        edited = substituted(text.replace("@", "NAME"), "NAME", formula)
        assert np.isclose(value_of(edited), value_of(text.replace("@", f"({formula})"))), edited
        assert [line.partition(";")[2] for line in edited.splitlines() if ";" in line] == [
            line.partition(";")[2] for line in text.splitlines() if ";" in line
        ]


@pytest.mark.parametrize(
    ("before", "formula", "after"),
    [
        ("-K*a - DOSE(a) * N", "0", "-K*a"),
        ("N*DOSE(a) - K*a", "0", "-K*a"),
        ("-K*a - DOSE(a)*N", "-S*EXP(-TAD)", "-K*a + DOSE(a) * S*EXP(-TAD)"),
        ("-N * EXP(ETA)", "K*a + a", "-(K*a + a) * EXP(ETA)"),
        ("-N", "K*a", "-K*a"),
        ("-a*N", "K/V", "-a*K/V"),
        ("-a/N", "K*V", "-a/(K*V)"),
        ("-K*a &\n    - N", "-S", "-K*a &\n    + S"),
    ],
)
def test_the_text_reads_as_a_person_would_write_it(before, formula, after):
    assert substituted(f"$DES DADT(a) = {before}", "N", formula) == f"$DES DADT(a) = {after}"


@pytest.mark.parametrize(
    ("code", "compartment"),
    [
        ("DADT(a) = -a - DOSE(a)*N", "a"),
        ("N2 = N ; learned\ndadt( a ) = -a - dose(a)*n2", "a"),
        ("DADT(a) = -2*(a - DOSE(a)*N)", None),
        ("DADT(a) = -a\nIF (T > 1) DADT(a) = -DOSE(a)*N", None),
    ],
)
def test_only_a_plain_term_belongs_to_a_compartment(code, compartment):
    term = terms.find_term(terms.inlined(parse_file(f"$DES\n{code}\n"), "N"), "N")
    assert (term.compartment, term.dose, term.sign) == (compartment, "a", -1)


@given(st.lists(st.sampled_from(["X", "x1", "EXP(X)", "1.E3", "2e-3", "MAX(A, X)"]), min_size=1))
def test_renaming_touches_whole_names_only(parts):
    expression = " + ".join(parts)
    renamed = formulas.renamed(expression, {"x": "INPUT", "E3": "WRONG", "e": "WRONG"})
    assert renamed.replace("INPUT", "X") == expression
    assert "X" not in formulas.free_names(renamed)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("$ESTIMATION method=FO, SEED = 1 ; c\n", "$ESTIMATION METHOD = FOCE, SEED = 1 ; c\n"),
        ("$ESTIMATION\n    SEED = 1 ; c\n", "$ESTIMATION\n    SEED = 1 ; c\n    METHOD = FOCE\n"),
        ("$ESTIMATION ; none yet\n", "$ESTIMATION ; none yet\n  METHOD = FOCE\n"),
        ("$ERROR Y = 1", "$ESTIMATION\n  METHOD = FOCE\n$ERROR Y = 1"),
    ],
)
def test_an_option_is_set_where_a_person_would_set_it(before, after):
    assert print_file(declarations.with_option(parse_file(before), "METHOD", "FOCE")) == after
