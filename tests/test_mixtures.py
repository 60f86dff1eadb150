"""`$MIXTURE`, against integrals on a grid, finite differences and a reference case."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import norm, poisson

import pkdsl
from pkdsl.data import read_study
from pkdsl.errors import ModelError, PkdslError
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import as_estimated, open_objective
from tests.reference import CASES, needs_cases

TEXT = """
$INPUT WT
$COMPARTMENTS central
$THETA BASE = -0.5, SLOPE = 1, SLOW = (0, 1.5), FAST = (0, 5), V = (0, 30)
$OMEGA ETA_CL = 0.06
$SIGMA PROP = 0.02
$MIXTURE GROUP slow = PSLOW, fast = 1 - PSLOW
$PK
  PSLOW = EXPIT(BASE + SLOPE*MIN(WT - 70, 25)/20)
  TVCL = FAST
  IF (GROUP == "slow") TVCL = SLOW
  CL = TVCL*EXP(ETA_CL)
$DES DADT(central) = -CL/V*central
$ERROR Y = central/V*(1 + PROP)
"""
TIMES = np.array([1.0, 4, 10])
ETAS = np.linspace(-3, 3, 3001)


def share(weights):
    return expit(-0.5 + np.minimum(weights - 70, 25) / 20)


def curve(clearance, times=TIMES):
    return 10 * np.exp(-np.multiply.outer(clearance, times) / 30)


@pytest.fixture(scope="module")
def data():
    random, rows = np.random.default_rng(3), []
    for subject, weight in enumerate(random.uniform(40, 110, 60).round(), 1):
        clearance = (1.5 if random.random() < share(weight) else 5) * random.lognormal(0, 0.25)
        values = curve(clearance) * random.normal(1, 0.14, 3)
        rows += [(subject, 0, 300, np.nan, weight)]
        rows += [(subject, t, 0, dv, weight) for t, dv in zip(TIMES, values, strict=True)]
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV", "WT"])


@pytest.fixture(scope="module")
def fit(data):
    return pkdsl.fit(pkdsl.parse(TEXT), data)


def masses(data, etas=ETAS):
    """The joint density on the grid, by subject, class and eta."""
    samples = data[data.AMT == 0]
    means = curve(np.multiply.outer([1.5, 5], np.exp(etas)))
    values = samples.DV.to_numpy().reshape(-1, 1, 1, 3)
    given = norm.pdf(values, means, means * 0.02**0.5).prod(axis=3) * (2 * np.pi) ** 1.5
    slow = share(samples.WT.to_numpy()[::3])
    prior = np.column_stack([slow, 1 - slow])[..., None] * norm.pdf(etas, 0, 0.06**0.5)
    return given * prior * (etas[1] - etas[0])


def objective_of(text, data, method):
    model, options = pkdsl.parse(text), Options(method)
    return open_objective(*as_estimated(model, read_study(data, model), options), options)


@pytest.mark.parametrize(("method", "error"), [("QUADRATURE", 0.002), ("IMP", 0.05)])
def test_contributions_and_probabilities_are_those_of_a_grid(data, method, error):
    etas = pkdsl.fit(pkdsl.parse(TEXT), data, method=method, maxeval=0).etas
    by_class = masses(data).sum(axis=2)
    assert_allclose(etas["OBJ"], -2 * np.log(by_class.sum(axis=1)), atol=error)
    assert_allclose(etas["P(slow)"], by_class[:, 0] / by_class.sum(axis=1), atol=error)
    likeliest = by_class.argmax(axis=1)
    assert list(etas["GROUP"]) == [("slow", "fast")[k] for k in likeliest]
    modes = ETAS[masses(data)[np.arange(60), likeliest].argmax(axis=1)]
    assert_allclose(etas["ETA_CL"], modes, atol=0.002)


@pytest.mark.parametrize(
    "method", ["FO", "FOCE", "FOCEI", "LAPLACE", "POOLED", "QUADRATURE", "IMP"]
)
def test_the_gradient_is_that_of_the_ofv(data, method):
    objective = objective_of(TEXT + "$PRIOR SLOPE ~ NORMAL(0, 1)", data, method)
    point = objective.evaluate(objective.transform.start + 0.1)
    differences = [
        (objective.evaluate(point.x + h, point).ofv - objective.evaluate(point.x - h, point).ofv)
        / 2e-4
        for h in 1e-4 * np.eye(len(point.x))
    ]
    assert_allclose(point.gradient, differences, rtol=1e-3, atol=5e-3)


def test_laplace_takes_each_classs_peak_and_curvature(data):
    logs = np.log(np.maximum(masses(data, np.linspace(-3, 3, 20001)), 1e-300))
    around = logs.argmax(axis=2)[..., None] + [-1, 0, 1]
    below, peak, above = np.moveaxis(np.take_along_axis(logs, around, 2), 2, 0)
    by_class = np.exp(peak) * np.sqrt(2 * np.pi / (2 * peak - below - above))
    etas = pkdsl.fit(pkdsl.parse(TEXT), data, method="LAPLACE", maxeval=0).etas
    assert_allclose(etas["OBJ"], -2 * np.log(by_class.sum(axis=1)), atol=0.005)


@pytest.mark.parametrize("method", ["FOCEI", "QUADRATURE"])
def test_like_classes_give_the_model_without_classes(data, method):
    alike = TEXT.replace("(0, 1.5)", "(0, 5)")
    plain = "\n".join(line for line in alike.splitlines() if "GROUP" not in line)
    one, other = (objective_of(text, data, method) for text in (alike, plain))
    assert one.evaluate(one.transform.start).ofv == pytest.approx(
        other.evaluate(other.transform.start).ofv, abs=1e-6
    )


@pytest.mark.parametrize("method", ["LAPLACE", "QUADRATURE", "IMP", "SAEM"])
def test_a_class_in_which_a_subject_is_impossible_has_no_weight(method):
    random = np.random.default_rng(0)
    means = (random.random(80) > 0.3) * 2 * random.lognormal(0, 0.5, 80)
    counts = random.poisson(means[:, None], (80, 3))
    data = pd.DataFrame({"ID": np.arange(80).repeat(3), "DV": counts.ravel()})
    model = pkdsl.parse("""
        $THETA P = (0, 0.5, 1), MEAN = (0, 1)
        $OMEGA ETA = 0.1
        $MIXTURE KIND never = P, some = 1 - P
        $ERROR
          LIKELIHOOD = EXP(DV*(LOG(MEAN) + ETA) - MEAN*EXP(ETA) - GAMLN(DV + 1))
          IF (KIND == "never") LIKELIHOOD = 1
          IF (KIND == "never" AND DV > 0) LIKELIHOOD = 0
    """)
    fit = pkdsl.fit(model, data, method=method)
    p, mean, variance = fit.parameters["estimate"]
    z = np.linspace(-8, 8, 801)
    given = poisson.pmf(counts[..., None], mean * np.exp(variance**0.5 * z)).prod(axis=1)
    never = p * ~counts.any(axis=1)
    likelihoods = never + (1 - p) * given @ norm.pdf(z) * 0.02
    assert fit.converged and 0.2 < p < 0.4
    assert fit.ofv == pytest.approx(-2 * np.log(likelihoods).sum(), abs=0.5)
    assert_allclose(fit.etas["P(never)"], never / likelihoods, atol=0.005)


@pytest.mark.parametrize(
    ("slow", "fast"), [(3, 3), (0.01, 0.02), (100, 300), (3, 500), (0.001, 3), (2.9, 3)]
)
def test_poor_and_symmetric_starts_reach_the_optimum(data, fit, slow, fast):
    text = TEXT.replace("(0, 1.5)", f"(0, {slow})").replace("(0, 5)", f"(0, {fast})")
    other = pkdsl.fit(pkdsl.parse(text.replace("-0.5, SLOPE = 1", "0, SLOPE = 0")), data)
    assert other.converged and other.ofv == pytest.approx(fit.ofv, abs=0.02)
    assert not any("another optimum" in warning for warning in other.warnings)
    estimates = other.parameters["estimate"]
    assert slow == fast or estimates["SLOW"] < estimates["FAST"]


def test_tables_are_under_the_likeliest_class(fit, tmp_path):
    fit.save(tmp_path / "fit")
    table, etas = pkdsl.load_fit(tmp_path / "fit").table, fit.etas
    value = fit.parameters["estimate"]
    assert list(table["GROUP"]) == list(etas["GROUP"].repeat(4))
    typical = np.where(table["GROUP"] == "slow", value["SLOW"], value["FAST"])
    for name, eta in (("PRED", 0), ("IPRED", etas["ETA_CL"].repeat(4).to_numpy())):
        rates = typical * np.exp(eta) / value["V"]
        assert_allclose(table[name], 300 / value["V"] * np.exp(-rates * table["TIME"]), rtol=1e-5)


def test_simulation_draws_each_subjects_class():
    model, regimen = pkdsl.parse(TEXT), {"dose": 300, "times": [10], "subjects": 4000, "seed": 1}
    rows = pkdsl.simulate(model, set={"WT": 90, "ETA_CL": 0}, **regimen).query("TIME == 10")
    is_slow = rows["GROUP"] == "slow"
    assert is_slow.mean() == pytest.approx(share(90), abs=0.025)
    for name in ("PRED", "IPRED"):
        assert_allclose(rows[name], curve(np.where(is_slow, 1.5, 5), 10), rtol=1e-5)
    fixed = pkdsl.simulate(model, set={"WT": 90, "GROUP": "fast"}, **regimen).query("TIME == 10")
    assert set(fixed["GROUP"]) == {"fast"}
    assert_allclose(fixed["PRED"], curve(5, 10), rtol=1e-5)
    with pytest.raises(PkdslError, match="one of slow, fast"):
        pkdsl.simulate(model, set={"WT": 90, "GROUP": "quick"}, **regimen)


def test_a_column_of_earlier_classes_forms_no_groups(data, fit):
    with pytest.raises(PkdslError, match="drawn anew"):
        pkdsl.simulate(fit, data.assign(GROUP="slow"), summary=True, by="GROUP", seed=1)
    with pytest.raises(PkdslError, match="drawn anew"):
        pkdsl.vpc(fit, by="GROUP", replicates=20)


def test_the_report_finds_no_trend_in_a_right_model(fit, tmp_path):
    fit.save(tmp_path / "fit")
    report = pkdsl.report(tmp_path / "fit")
    assert not any("trend" in line for line in report.attention)
    assert "Class slow: a share of" in report.path.read_text()


def test_the_text_prints_as_it_was_written():
    text = TEXT.replace("PSLOW, fast", "PSLOW,  ; poor\n   fast")
    assert print_file(parse_file(text)) == text
    assert pkdsl.parse(text) == pkdsl.parse(TEXT)


def test_event_times_follow_the_class():
    model = pkdsl.parse("""
        $THETA P = (0, 0.3, 1), LOW = (0, 0.5), HIGH = (0, 4)
        $MIXTURE RISK low = P, high = 1 - P
        $PK H = HIGH
          IF (RISK == "low") H = LOW
        $ERROR Y ~ EVENT(H)
    """)
    design = pd.DataFrame({"ID": np.arange(3000), "TIME": 100.0, "DV": 0})
    events = pkdsl.simulate(model, design, seed=1).query("DV == 1")
    assert_allclose(events.groupby("RISK")["TIME"].mean()[["low", "high"]], [2, 0.25], rtol=0.1)


def test_a_forecast_weighs_the_classes(data):
    patient = data[data.ID == 1].assign(DV=[np.nan, *curve(2.8)], WT=70)
    by_class = masses(patient)[0]
    row = pkdsl.predict(pkdsl.parse(TEXT), patient, level=0.9, samples=4000).iloc[-1]
    assert 0.2 < row["P(slow)"] < 0.8
    assert row["P(slow)"] == pytest.approx(by_class[0].sum() / by_class.sum(), abs=1e-3)
    values = curve(np.multiply.outer([1.5, 5], np.exp(ETAS)), 10).ravel()
    bounds = np.quantile(values, [0.05, 0.95], weights=by_class.ravel(), method="inverted_cdf")
    assert_allclose([row["IPRED_LOW"], row["IPRED_HIGH"]], bounds, rtol=0.01)
    unsampled = pkdsl.predict(pkdsl.parse(TEXT), patient.assign(DV=np.nan))
    assert_allclose(unsampled["P(slow)"], share(70))


def test_numbers_of_classes_get_no_likelihood_ratio_test(data, fit):
    plain = "\n".join(
        line
        for line in TEXT.splitlines()
        if not {"GROUP", "PSLOW"} & {*line.replace("(", " ").split()}
    )
    plain = plain.replace("BASE = -0.5, SLOPE = 1, SLOW = (0, 1.5), ", "")
    comparison = pkdsl.compare(pkdsl.fit(pkdsl.parse(plain), data), fit)
    assert comparison.table["p"].isna().all() and comparison.table["dofv"].iloc[1] < -10
    assert "numbers of classes" in comparison.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"slow"', '"slwo"', "slwo is not a class"),
        ('GROUP == "slow"', "GROUP == 1", "is a class, and not a number"),
        ("BASE + ", "ETA_CL + BASE + ", "a share cannot depend on ETA_CL"),
        ("slow = PSLOW", "slow = CL", "a share cannot depend on"),
        ("slow = PSLOW", "slow = central", "a share cannot depend on central"),
        (", fast = 1 - PSLOW", "", "two classes or more"),
        ("fast = 1", "SLOW = 1", "given twice"),
        ("GROUP slow", "slow", "not expected here"),
        ("GROUP slow = PSLOW, fast = 1 - PSLOW", "", "two classes or more"),
        ("-CL/V*central", "-CL*NN(central)", "both .MIXTURE and a network"),
    ],
)
def test_mistakes_in_the_text(old, new, message):
    with pytest.raises(ModelError, match=message):
        pkdsl.parse(TEXT.replace(old, new))


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ("slow = PSLOW, fast = 0.5", "must sum to 1"),
        ("slow = BASE, fast = 1 - BASE", "none may be negative"),
        ("slow = -BASE, fast = SLOPE/2", "once BASE is estimated"),
    ],
)
def test_shares_must_be_probabilities(data, shares, message):
    model = pkdsl.parse(TEXT.replace("slow = PSLOW, fast = 1 - PSLOW", shares))
    for command in (pkdsl.fit, pkdsl.check):
        with pytest.raises(ModelError, match=message):
            command(model, data)


def test_what_knows_no_classes_refuses_them(data):
    model = pkdsl.parse(TEXT)
    with pytest.raises(PkdslError, match=r"\$MIXTURE"):
        pkdsl.fit(model, data, gradient="inner")
    with pytest.raises(PkdslError, match=r"\$MIXTURE"):
        pkdsl.export(model, to="scipy")


def test_the_scipy_engine_gives_the_same_ofv(data):
    native, other = (
        pkdsl.fit(pkdsl.parse(TEXT), data[data.ID < 5], maxeval=0, engine=engine).ofv
        for engine in ("native", "scipy")
    )
    assert other == pytest.approx(native, abs=1e-3)


@needs_cases
@pytest.mark.parametrize("start", [(1.5, 6, 25), (3, 3, 25), (50, 100, 1)])
@pytest.mark.parametrize(
    ("method", "ofv_error", "error"),
    [("QUADRATURE", 0.05, 0.1), ("IMP", 0.3, 0.15), ("SAEM", 0.5, 0.3)],
)
def test_the_reference_case_is_recovered(start, method, ofv_error, error):
    case = CASES / "exact" / "mixture_clearance"
    expected = json.loads((case / "expected.json").read_text())
    model = pkdsl.parse(
        """
        $COMPARTMENTS central
        $THETA P_SLOW = (0, 0.5, 1), TVCL_SLOW = (0, {}), TVCL_FAST = (0, {}), TVV = (0, {})
        $OMEGA ETA_CL = 0.1, ETA_V = 0.1
        $SIGMA PROP = 0.04
        $MIXTURE METABOLISER slow = P_SLOW, fast = 1 - P_SLOW
        $PK
          V = TVV*EXP(ETA_V)
          CL = TVCL_FAST*EXP(ETA_CL)
          IF (METABOLISER == "slow") CL = TVCL_SLOW*EXP(ETA_CL)
        $DES DADT(central) = -CL/V*central
        $ERROR Y = central/V*(1 + PROP)
        $ESTIMATION COVARIANCE = R
    """.format(*start)
    )
    fit = pkdsl.fit(model, case / "data.csv", method=method)
    found, slow = fit.parameters[["estimate", "se"]].copy(), fit.etas["P(slow)"]
    if start[0] == start[1] and found.estimate["TVCL_SLOW"] > found.estimate["TVCL_FAST"]:
        found = found.rename({"TVCL_SLOW": "TVCL_FAST", "TVCL_FAST": "TVCL_SLOW"})
        found.loc["P_SLOW", "estimate"], slow = 1 - found.estimate["P_SLOW"], 1 - slow
    errors = pd.Series(expected["standard_errors"])
    assert fit.converged and fit.ofv == pytest.approx(expected["ofv"], abs=ofv_error)
    assert (abs(found.estimate - pd.Series(expected["estimates"])) / errors).max() < error
    assert_allclose(found.se[errors.index], errors, rtol=0.3 * error)
    assert_allclose(slow, expected["probability_of_class_1"], atol=error / 10)
