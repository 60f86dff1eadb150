"""The edits on `Model`: each gives the model that one would write by hand, and keeps the text."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pkdsl
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import symbol
from pkdsl.model.parameters import named_parameters

TEXT = """$PROBLEM Mine
; a note above
$COMPARTMENTS gut, central
$DOSE gut F = FR
$THETA
  KA = (0, 1.2)      ; per hour
  TVCL = (0, 3, 50)  ; litres an hour
  TVV = (0, 35), FR = (0, 0.6, 1)
$OMEGA BLOCK
  ETA_CL = 0.09      ; on clearance
  ETA_V = 0.02, 0.04
$SIGMA PROP = 0.01
$PK CL = TVCL*EXP(ETA_CL)  ; the clearance
  V = TVV*EXP(ETA_V)
  IF (TIME > 100) V = 2*V
$DES
  DADT(gut) = -KA*gut
  DADT(central) = KA*gut - CL*central/V  ; first order
$ERROR Y = central/V*(1 + PROP)  ; the assay
"""
MODEL = pkdsl.parse(TEXT)
COMMENTS = [line.partition(";")[2].strip() for line in TEXT.splitlines() if ";" in line]


def value(model, expression, **given):
    """Of a part of the model, with each name that is not given at its value, or else at 0."""
    known = {symbol(name): 0.0 for name in (*model.etas, *model.errors, "TIME")}
    known |= {p.symbol: p.value for p in named_parameters(model)}
    known |= {symbol(name): x for name, x in ({"gut": 5.0, "central": 70.0} | given).items()}
    known = {name: np.array([x], float) for name, x in known.items()}
    return float(np.ravel(evaluate(expression, evaluate_code(model.code, [expression], known)))[0])


def clearance(model, **given):
    return -value(model, model.rates[1], gut=0, **given) / 2


@pytest.mark.parametrize(
    ("form", "options", "factor"),
    [
        ("power", {}, (90 / 70) ** 0.01),
        ("power", {"reference": 60}, 1.5**0.01),
        ("exponential", {"reference": 60}, np.exp(0.3)),
        ("linear", {"reference": 60}, 1.3),
        ("linear", {"reference": -10}, 2.0),
        ("categorical", {"levels": [90]}, np.exp(0.01)),
    ],
)
def test_a_covariate_multiplies_its_parameter(form, options, factor):
    model = MODEL.with_covariate("CL", "WT", form, **options)
    assert clearance(model, WT=90) == pytest.approx(3)
    assert clearance(model.with_values(CL_WT=0.01), WT=90, ETA_CL=1) == pytest.approx(
        3 * np.e * factor
    )


def test_allometry_has_the_usual_exponents_and_no_theta():
    model = MODEL.with_covariate("CL", "WT", "allometric").with_covariate("V", "WT", "allometric")
    assert model.thetas == MODEL.thetas
    assert clearance(model, WT=35) == pytest.approx(3 * 0.5**-0.25)


def test_a_parameter_that_is_assigned_in_a_branch_gets_its_effect_on_every_path():
    model = MODEL.with_covariate("V", "WT").with_values(V_WT=1)
    for time, volume in ((0, 70), (200, 140)):
        assert value(model, model.observation, WT=140, TIME=time) == pytest.approx(70 / volume)


def test_each_level_of_text_gets_a_theta():
    model = MODEL.with_covariate("CL", "RACE", "categorical", levels=["a b", 'c";'], carry="locf")
    assert [theta.name for theta in model.thetas[4:]] == ["CL_RACE_a_b", "CL_RACE_c"]
    assert (model.columns[0].levels, model.columns[0].carry) == (("a b", 'c";'), "LOCF")


def test_a_theta_that_is_read_directly_gets_a_variable_once():
    model = MODEL.with_eta("KA", 0.2).with_covariate("KA", "WT").with_values(KA=2, KA_WT=1)
    assert model.omegas[-1].rows == ((0.2,),) and model.text.count("KA_I =") == 1
    assert value(model, model.rates[0], ETA_KA=1, WT=140) == pytest.approx(-2 * np.e * 2 * 5)


def test_a_fraction_stays_below_one():
    model = MODEL.with_eta("FR")
    assert value(model, model.routes[0].fraction, ETA_FR=np.log(6)) == pytest.approx(0.9)


def test_an_intercept_takes_its_effects_by_addition():
    model = pkdsl.parse("$THETA B = 0, S = 1\n$ERROR Y ~ BERNOULLI(EXPIT(B + S*TIME))")
    model = model.with_eta("B").with_covariate("B", "AGE", "linear", reference=40)
    assert "B_I = B + B_AGE*(AGE - 40) + ETA_B" in model.text


def test_an_eta_between_occasions_joins_the_other():
    model = MODEL.with_eta("CL", 0.05, per="OCC", carry="LOCF")
    assert "EXP(ETA_CL + KAPPA_CL)" in model.text and model.omegas[-1].per == "OCC"


def test_without_an_eta_the_rest_of_its_block_stays():
    model = MODEL.without_eta("V")
    assert model == MODEL.without_eta("eta_v") and "V = TVV\n" in model.text
    assert [(block.names, block.rows) for block in model.omegas] == [(("ETA_CL",), ((0.09,),))]


def test_a_block_keeps_the_covariances_that_it_had():
    model = MODEL.with_eta("KA").with_block("V", "KA", "CL")
    assert model.omegas[0].rows == ((0.04,), (0.0, 0.1), (0.02, 0.0, 0.09))
    assert [len(block.names) for block in model.with_block(["KA"]).omegas] == [2, 1]


@pytest.mark.parametrize(
    ("kind", "errors", "expected"),
    [
        ("additive", {"ADD": 0.5}, 2.5),
        ("proportional", {"PROP": 0.5}, 3),
        ("combined", {"PROP": 0.5, "ADD": 1}, 4),
        ("lognormal", {"ERR": 0.5}, np.log(2) + 0.5),
    ],
)
def test_an_error_replaces_any_other(kind, errors, expected):
    weighted = TEXT.replace("FR = (0, 0.6, 1)", "FR = (0, 0.6, 1), SD = 0.1").replace(
        "Y = central/V*(1 + PROP)",
        "F = central/V\nW = SD*F\nIF (W == 0) W = 1\nIWRES = (DV - F)/W\nY = F + W*PROP",
    )
    for start in (MODEL, MODEL.with_error("lognormal"), pkdsl.parse(weighted + "$TABLE IWRES")):
        model = start.with_error(kind)
        assert model.errors == tuple(errors) and model.thetas == MODEL.thetas
        assert value(model, model.observation, **errors) == pytest.approx(expected)


def test_each_endpoint_has_its_own_error():
    model = pkdsl.parse(
        "$THETA A = 1\n$SIGMA E = 1\n$ERROR\nIF (DVID == 1) Y = A + E\nIF (DVID == 2) Y = 2*A + E"
    )
    assert model.with_error("proportional", endpoint=2).errors == ("E", "PROP_2")
    assert model.with_error("additive").errors == ("ADD_1", "ADD_2")


def test_values_are_set_and_fixed_by_name():
    model = MODEL.with_values({"eta_cl,ETA_V": 0.01}, tvcl=4).fixed("KA", PROP=0.5)
    found = {p.name: (p.value, p.fixed) for p in named_parameters(pkdsl.parse(model.text))}
    assert found["TVCL"] == (4, False) and found["ETA_V,ETA_CL"] == (0.01, False)
    assert found["KA"] == (1.2, True) and found["PROP"] == (0.5, True)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.with_covariate("CLX", "WT"), "CLX is neither a theta nor a variable"),
        (lambda m: m.with_covariate("CL", "WT", "cubic"), "there is no form 'cubic'"),
        (lambda m: m.with_covariate("CL", "WT)*(2"), "must be a name"),
        (lambda m: m.with_covariate("CL", "WT", reference=0), "must be positive"),
        (lambda m: m.with_eta("CL"), "has the eta ETA_CL already"),
        (lambda m: m.with_eta("KA", -1), "negative"),
        (lambda m: m.without_eta("KA"), "the model's etas are ETA_CL, ETA_V"),
        (lambda m: m.with_eta("KA", per="OCC").with_block("CL", "KAPPA_KA"), "of one level"),
        (lambda m: m.with_error("poisson"), "there is no error 'poisson'"),
        (lambda m: m.with_values(TVCL=60), "outside its bounds"),
        (lambda m: m.with_values(CL=1), "there is no parameter CL"),
        (lambda m: m.fixed("ETA_CL"), "fixed as a whole"),
    ],
)
def test_a_mistake_is_named(edit, message):
    with pytest.raises(pkdsl.PkdslError, match=message):
        edit(MODEL)


EDITS = [
    lambda m: m.with_covariate("CL", "WT"),
    lambda m: m.with_covariate("KA", "WT", "linear"),
    lambda m: m.with_covariate("FR", "WT", "exponential"),
    lambda m: m.with_eta("KA"),
    lambda m: m.with_eta("V", per="OCC"),
    lambda m: m.without_eta("ETA_V"),
    lambda m: m.with_block(),
    lambda m: m.with_error("combined"),
    lambda m: m.fixed("TVV"),
]


@settings(max_examples=8)
@given(st.permutations(EDITS))
def test_in_any_order_the_comments_and_the_typical_subject_stay(edits):
    model = MODEL
    for edit in edits:
        model = edit(model)
    assert all(comment in model.text for comment in COMMENTS)
    for old, new in zip(
        (*MODEL.rates, MODEL.observation), (*model.rates, model.observation), strict=True
    ):
        assert value(model, new, WT=55) == pytest.approx(value(MODEL, old))


def test_a_fits_model_has_the_edits_in_memory_and_from_its_folder(tmp_path):
    folder = pkdsl.examples("theophylline", out=tmp_path / "theo")
    model = pkdsl.load(folder / "model.pkm")
    fit = pkdsl.fit(model, folder / "data.csv", method="FO", maxeval=0, out=tmp_path / "fit")
    for own in fit.model, pkdsl.load_fit(tmp_path / "fit").model, pkdsl.check(model).model:
        assert isinstance(own, pkdsl.Model)
        edited = own.fixed("TVV").without_eta("KA")
        assert edited == pkdsl.parse(edited.text)
