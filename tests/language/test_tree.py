"""Printing and parsing give the same text and model, also after each kind of edit."""

from collections import Counter
from dataclasses import replace

import generated
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from language.generated_texts import EXPRESSIONS, files
from language.support import FULL, STORED, value_of

import pkdsl
from pkdsl import ModelError, parse
from pkdsl.language import check_text, rewrite
from pkdsl.language.edits import declarations, statements, terms
from pkdsl.language.syntax.parser import parse_expression, parse_file, parse_items
from pkdsl.language.syntax.printer import comments_in, print_file
from pkdsl.language.syntax.tree import Chain, Layout, Number, Row, nodes, replaced, transform
from pkdsl.model.ir import Theta
from pkdsl.model.parameters import parameter_vector, with_parameters

QUICK = settings(max_examples=15, deadline=None, derandomize=True)


def printed(file, original):
    """The edited tree's model. Its text has lost no comment, and prints as itself."""
    text = print_file(file)
    assert not Counter(comments_in(original)) - Counter(comments_in(text))
    assert print_file(parse_file(text)) == text
    return parse(text)


def rate_of(model, **values):
    given = {"WT": 1.3, "SEX": 0, "E1": 0.2, "a": 0.7, "DOSE(a)": 1.9}
    return value_of(model, model.rates[0], **given | values)


@QUICK
@given(files() | generated.models() | st.sampled_from([FULL, STORED]))
def test_a_tree_prints_as_its_text_and_without_its_layout_as_the_same_model(text):
    file = parse_file(text)
    assert print_file(file) == text
    bare = print_file(transform(file, lambda node: replace(node, layout=Layout())))
    assert print_file(parse_file(bare)) == bare
    assert parse(bare) == parse(text)


@QUICK
@given(files(), EXPRESSIONS)
def test_after_a_substitution(text, formula):
    file = parse_file(text)
    file = replaced(file, file.named("THETA")[0], *parse_file("$THETA CL = 2 V = -3").blocks)
    plain = print_file(file).replace("NOBOLUS", "F = 1")
    expected = parse(plain.replace("HOLE", f"({formula})"))
    edited = terms.substituted(parse_file(plain), "HOLE", parse_expression(formula))
    assert rate_of(printed(edited, plain)) == pytest.approx(rate_of(expected))


@QUICK
@given(files())
def test_after_new_compartments_and_routes(text):
    file = parse_file(text)
    file = terms.with_term(file, terms.find_term(file, "HOLE"), parse_expression("-a + 3*b"))
    file = statements.with_compartments(file, "a", {"b": parse_expression("a - 3*b")})
    route = Row(parse_items("b FROM a", "DOSE"))
    file = statements.with_route(file, "a", parse_items("a F = 0", "DOSE")[1:], [route])
    model, before = printed(file, text), parse(text)
    assert model.compartments == ("a", "b")
    assert [(r.source, r.target, r.bolus, r.fraction) for r in model.routes] == [
        (0, 0, True, 0),
        (0, 1, True, 1),
    ]
    assert model.routes[0].lag == before.routes[0].lag
    assert rate_of(model, b=2) == pytest.approx(rate_of(before, HOLE=0) - 0.7 + 6)


@QUICK
@given(files(), st.floats(-1e300, 1e300), st.sampled_from([-np.inf, -1e301]), st.booleans())
def test_after_new_declarations(text, value, lower, fixed):
    theta, before = Theta("NEW", value, lower, fixed=fixed, label="its label"), parse(text)
    file = declarations.with_declarations(
        parse_file(text), "THETA", [declarations.theta_declaration(theta)]
    )
    file = declarations.with_declarations(
        file, "SIGMA", [declarations.declaration("ADD", Number(0.5))]
    )
    model = printed(file, text)
    assert (model.errors, model.thetas[-1].label) == (("ADD",), "its label")
    assert replace(model, sigmas=()) == replace(before, thetas=(*before.thetas, theta))


@QUICK
@given(files())
def test_after_a_change_of_options(text):
    file = declarations.with_option(parse_file(text), "METHOD", "LAPLACE")
    model, before = printed(declarations.without_option(file, "SEED"), text), parse(text)
    assert model == replace(before, settings=replace(before.settings, method="LAPLACE", seed=None))


@QUICK
@given(files(), st.floats(0.1, 10))
def test_after_new_estimates(text, factor):
    model = parse(text)
    model = with_parameters(model, factor * parameter_vector(model))
    model = replace(model, settings=replace(model.settings, modes="NEAREST"))
    assert printed(parse_file(rewrite(model).text), text) == model == rewrite(model)


def test_without_weights_the_rest_stays():
    text = STORED + "; below\n$TABLE TIME\n"
    edited = print_file(declarations.without_weights(parse_file(text)))
    assert edited == text[: text.index("$WEIGHTS")] + "; below\n$TABLE TIME\n"


def test_the_layout_cannot_outvote_the_tree():
    file = parse_file("$ERROR Y = TIME * ; why\n  2 + 3\n")
    product = next(n for n in nodes(file) if isinstance(n, Chain) and n.operators == ("*",))
    edited = replaced(file, product, replace(product, operators=("/",)))
    assert printed(edited, "; why") == parse("$ERROR Y = TIME/2 + 3")


TEXT = """$COMPARTMENTS a
$THETA K = (0, 0.3)
$SIGMA ADD = 1
$DES DADT(a) = -K*a
$ERROR Y = a + ADD
"""


@pytest.mark.parametrize(
    "change",
    [
        lambda model: {"rates": (2 * model.rates[0],)},
        lambda model: {"thetas": (replace(model.thetas[0], fixed=True),)},
        lambda model: {"settings": replace(model.settings, lntwopi=True)},
        lambda model: {"text": TEXT.replace("-K*a", "-2*K*a")},
    ],
)
def test_a_model_that_differs_from_its_text_is_not_written(change):
    model = parse(TEXT)
    changed = replace(model, **change(model))
    for action in (check_text, rewrite, lambda model: pkdsl.export(model, to="scipy")):
        with pytest.raises(ModelError, match="its text no longer says the same"):
            action(changed)


def test_a_fit_that_differs_from_its_text_is_not_saved(tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("ID,TIME,AMT,DV\n1,0,100,.\n1,1,.,75\n1,2,.,53\n1,4,.,31\n1,8,.,9\n")
    fit = pkdsl.fit(parse(TEXT), data)
    check_text(fit.model)
    stale = replace(fit, model=with_parameters(fit.model, np.array([0.5, 1.0])))
    with pytest.raises(ModelError, match="see its thetas, sigmas"):
        stale.save(tmp_path / "fit")
    assert not (tmp_path / "fit").exists()
