"""Each winner is checked against the true model, written by hand and fitted directly."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from reference import CASES, needs_cases

import pkdsl
from pkdsl.cli import main
from pkdsl.tools.distill import forms, search
from pkdsl.tools.distill.matching import Piece
from pkdsl.tools.distill.sites import find_sites
from pkdsl.tools.distill.writing import with_residual_error, write

SATURABLE = """$PROBLEM Elimination ; a title
$COMPARTMENTS central
$THETA
  V = (0, 10) ; litres
  {thetas}
$OMEGA ETA_EL = 0.04
$SIGMA PROP = 0.01
$DES
  ; what leaves is not known
  C = central / V
  DADT(central) = -{term} * EXP(ETA_EL) ; mg/h
$ERROR Y = C * (1 + PROP)
"""


def simulated(text, doses, times, copies=4):
    rows = [
        {"ID": subject, "TIME": time, "AMT": dose * (time == 0)}
        for subject, dose in enumerate(doses * copies)
        for time in (0, *times)
    ]
    return pkdsl.simulate(pkdsl.parse(text), pd.DataFrame(rows), seed=1)[[*rows[0], "DV"]]


@pytest.fixture(scope="module")
def saturable(tmp_path_factory):
    """The folder of a network's fit, and the direct fit of the truth."""
    truth = SATURABLE.format(thetas="VMAX = (0, 12) KM = (0, 4)", term="VMAX*C/(KM + C)")
    data = simulated(truth, [20, 80, 300], [0.5, 2, 4, 8, 12])
    folder = tmp_path_factory.mktemp("saturable") / "fit"
    pkdsl.fit(pkdsl.parse(SATURABLE.format(thetas="", term="NN(C)")), data, out=folder)
    return folder, pkdsl.fit(pkdsl.parse(truth), data)


def test_the_command_writes_the_users_text_with_the_true_formula(saturable):
    folder, direct = saturable
    result = CliRunner().invoke(main, ["distill", str(folder)], catch_exceptions=False)
    assert result.exit_code == 0 and "The best formula: Michaelis-Menten" in result.stdout
    table = pd.read_csv(folder / "distill/candidates.csv")
    assert list(table)[:6] == ["network", "form", "formula", "parameters", "ofv", "bic"]
    assert table.bic.is_monotonic_increasing and len(table) == 7
    assert table.bic[table.form == "network"].item() == pytest.approx(pkdsl.load_fit(folder).bic)

    best = pkdsl.load_fit(folder / "distill/best")
    assert_allclose([best.ofv, best.bic], [direct.ofv, direct.bic], atol=1e-3)
    assert_allclose([best.ofv, best.bic], table.loc[0, ["ofv", "bic"]].astype(float), atol=1e-9)
    pd.testing.assert_series_equal(best.parameters.estimate, direct.parameters.estimate, rtol=2e-3)
    assert "DADT(central) = -VMAX*C/(KM + C) * EXP(ETA_EL) ; mg/h" in best.model.text
    assert "; litres" in best.model.text and "; what leaves is not known" in best.model.text
    assert "$WEIGHTS" not in best.model.text
    second = pkdsl.fit(folder / "distill" / table.model[1], folder / "data.csv", maxeval=0)
    assert second.ofv == pytest.approx(table.ofv[1], abs=1e-3)
    assert (folder / "distill/candidates.png").stat().st_size

    again = CliRunner().invoke(main, ["distill", str(folder)])
    assert again.exit_code == 2 and "--force" in again.stderr


def test_an_interrupted_run_resumes(saturable, tmp_path, monkeypatch):
    real, calls = search._refit, []

    def refit(data, task):
        calls.append(task)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return real(data, task)

    whole = pkdsl.distill(pkdsl.load_fit(saturable[0])).candidates
    monkeypatch.setattr(search, "_refit", refit)
    with pytest.raises(KeyboardInterrupt):
        pkdsl.distill(saturable[0], out=tmp_path, threads=1)
    assert pkdsl.distill(saturable[0], out=tmp_path).candidates.equals(whole)
    assert len(calls) == 7


def test_twins_are_said_to_be_twins(saturable):
    found = pkdsl.distill(pkdsl.load_fit(saturable[0]), forms="twin: X/(V + m*X)")
    assert "cannot choose between" in found.warnings[0] and "twin" in found.warnings[0]
    row = found.candidates.set_index("form").loc["twin"]
    assert row.formula == "C/(V_central_1 + m*C)"
    assert row.ofv == pytest.approx(saturable[1].ofv, abs=1e-3)


def curve_fit(term, truth, thetas="BASE = (0, 5)"):
    """A network's fit to a function of covariates, without compartments."""
    stream = np.random.default_rng(3)
    data = pd.DataFrame({"ID": range(150), "AGE": stream.uniform(10, 120, 150)})
    data["SEX"] = data.ID % 2
    data["DV"] = data.eval(truth) * (1 + 0.03 * stream.standard_normal(150))
    text = f"$INPUT AGE SEX\n$THETA {thetas}\n$SIGMA PROP = 0.01\n$ERROR Y = {term}*(1 + PROP)"
    return pkdsl.fit(pkdsl.parse(text), data)


MATURING = "6 * AGE**3 / (40**3 + AGE**3)"


@pytest.mark.parametrize(
    ("term", "truth", "form", "expected"),
    [
        ("BASE*EXP(NN(AGE))", MATURING, "maturation", {"BASE": 6, "AGE50": 40, "HILL": 3}),
        ("BASE*(1 + NN(AGE))", MATURING, "maturation", {"AGE50": 40, "HILL": 3}),
        ("(BASE + NN(AGE))", "8 - 0.05*AGE", "linear", {"AGE_SLOPE": -0.05}),
        ("BASE*EXP(NN(AGE))", "5 + 0*AGE", "none", {"BASE": 5}),
        ("BASE*EXP(NN(AGE, SEX))", "AGE**-0.75", "power + none", {"AGE_POWER": -0.75}),
        ("(BASE + NN(SEX, AGE))", "3 + 2*SEX", "linear + none", {"SEX_SLOPE": 2}),
    ],
)
def test_covariates(term, truth, form, expected):
    found = pkdsl.distill(curve_fit(term, truth))
    assert found.ranking[0].name == form
    assert_allclose(found.best.parameters.estimate[list(expected)], list(expected.values()), 0.03)


def test_a_comment_inside_a_network_stays_and_names_come_from_the_input():
    best = pkdsl.distill(curve_fit("BASE*EXP(NN(AGE/52, ; in years\n hidden = 8))", MATURING)).best
    assert "; in years\n" in best.model.text
    assert best.parameters.estimate["AGE50"] == pytest.approx(40 / 52, rel=0.03)


def test_a_fixed_typical_value_keeps_its_meaning():
    fit = curve_fit("BASE*EXP(NN(AGE))", MATURING, "BASE = 4.9 FIX")
    best = pkdsl.distill(fit).best
    median = {"ID": [1], "SEX": [0], "AGE": [fit.table.AGE.median()]}
    assert "AGE50" in best.parameters.index
    assert pkdsl.simulate(best.model, median, typical=True).PRED[0] == pytest.approx(4.9, 1e-3)


def test_a_shape_that_no_form_has_is_said_and_can_be_added():
    fit = curve_fit("BASE*EXP(NN(AGE))", "5 * exp(-((AGE - 65)/50)**2)")
    assert pkdsl.distill(fit).warnings[0].startswith("no formula does as well as the network")
    found = pkdsl.distill(
        fit, forms=["hump: P*(X - PEAK)**2/WIDTH**2 WHERE PEAK = (0, 50) P = 1 FIX"]
    )
    assert found.candidates.form[0] == "hump" and not found.warnings
    estimates = found.best.parameters.estimate[["PEAK", "WIDTH", "P"]]
    assert_allclose(estimates, [65, 50, 1], rtol=0.02)


@pytest.mark.parametrize(
    "written",
    [
        "A*X",
        "odd: __import__('os').getcwd()",
        "two: A*X\n$THETA B = 1",
        "network: NN(X)",
        "open: A*(X",
        "spare: A*X WHERE B = 1",
        "clock: A*T",
        "long: " + "X + " * 300 + "X",
        "linear: A*X",
        7,
    ],
)
def test_a_bad_form_is_refused(saturable, written, tmp_path):
    with pytest.raises(pkdsl.UsageError, match="form"):
        pkdsl.distill(saturable[0], forms=[written], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_fit_without_a_network_is_refused(saturable):
    with pytest.raises(pkdsl.UsageError, match="no network"):
        pkdsl.distill(saturable[1])


TWO_COMPARTMENTS = """
$COMPARTMENTS central, other
$THETA V = (0, 2) KEL = (0, 0.1) K12 = (0, 0.4) K21 = (0, 0.2)
$SIGMA PROP = 0.004 ADD = 0.00001
$DES DADT(central) = -KEL*central - K12*central + K21*other
  DADT(other) = K12*central - K21*other
$ERROR Y = central/V*(1 + PROP) + ADD
"""
UNKNOWN = """$COMPARTMENTS central
$THETA V = (0, 1.5)
$DES
  SPREAD = NN(t, neg) ; to the tissues
  DADT(central) = -NN(central) - DOSE(central)*SPREAD
$ERROR Y = central/V
$ESTIMATION LOSS = MSE
"""


def test_a_term_that_equals_a_peripheral_compartment_is_written_as_one():
    data = simulated(TWO_COMPARTMENTS, [1, 10], [0.5, 1, 2, 4, 8, 16, 32], copies=6)
    found = pkdsl.distill(pkdsl.fit(pkdsl.parse(UNKNOWN), data))
    direct = pkdsl.fit(pkdsl.parse(TWO_COMPARTMENTS), data)
    assert found.best.model.compartments == ("central", "peripheral")
    assert found.best.ofv == pytest.approx(direct.ofv, abs=1e-3)
    names = ["V", "KEL", "K12", "K21"]
    assert_allclose(found.best.parameters.estimate[names], direct.parameters.estimate[names], 2e-3)
    assert "exponential + linear" not in set(found.candidates.form)
    assert found.network.model.errors == found.best.model.errors == ("PROP", "ADD")
    assert "; to the tissues" in found.best.model.text


ABSORBING = """$COMPARTMENTS depot, central
$DOSE depot NOBOLUS ; by mouth
$THETA KA = 0.7 FIX  K = 0.1 FIX
$SIGMA ADD = 0.01
$DES
  DADT(depot) = DOSE(depot)*{term} - KA*depot
  DADT(central) = KA*depot - K*central {more}
$ERROR Y = central + ADD
"""


@cache
def absorbing(more):
    truth = ABSORBING.format(term="0.25*TAD*EXP(-0.5*TAD)", more="")
    data = simulated(truth, [10], [1, 2, 4, 6, 9, 14, 20], copies=3)
    return pkdsl.fit(pkdsl.parse(ABSORBING.format(term="NN(t, neg)", more=more)), data, cov=False)


@pytest.mark.parametrize("more", ["", "+ DOSE(depot)*NN(t, neg)"])
def test_a_transit_chain_predicts_as_its_shape_does_at_steady_state(more):
    fit = absorbing(more)
    sites, predictions = find_sites(fit, []), []
    others = [Piece(site, site.forms[1]) for site in sites[1:]]
    for form in (
        f for f in sites[0].forms if f.name.endswith(("d transit shape", "d transit chain of 3"))
    ):
        model = pkdsl.parse(write(fit, [Piece(sites[0], form), *others]).text)
        values = {"KTR": 0.4, "BIO": 0.8} | ({} if form.structure else {"NTR": 2})
        regimen = {"dose": 5, "every": 8, "ss": True, "times": [1, 3, 7], "typical": True}
        predictions.append(pkdsl.simulate(model, set=values, **regimen).PRED)
    assert model.compartments[2:] == ("transit1", "transit2", "transit3")
    assert_allclose(*predictions, rtol=1e-4)


def test_the_length_of_a_transit_chain_is_found():
    best = pkdsl.distill(absorbing("")).best
    assert best.model.compartments == ("depot", "central", "transit1", "transit2")
    assert best.parameters.estimate["KTR"] == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize(
    "term",
    [
        "NN(central, bias)",
        "NN(central/V, t)",
        "NN(central, ETA)",
        "central*EXP(NN(TAD))",
        "central*(0.1 + NN(t, neg))",
        "0.1*central + DOSE(central)*NN(t, neg)/V",
    ],
)
def test_every_form_gives_a_model_that_parses(term):
    text = "$COMPARTMENTS central\n$THETA V = (0, 2)\n$OMEGA ETA = 0.01 FIX\n$SIGMA ADD = 0.1\n"
    text += f"$DES DADT(central) = -({term})\n$ERROR Y = central/V*EXP(ETA) + ADD"
    data = simulated(TWO_COMPARTMENTS, [1, 10], [0.5, 2, 8], copies=1)
    fit = pkdsl.fit(pkdsl.parse(text), data, maxeval=1, cov=False)
    sites = find_sites(fit, [forms.read_form("own: A*SQRT(ABS(X))")])
    last = [Piece(site, site.forms[-1]) for site in sites]
    for k, site in enumerate(sites):
        for form in site.forms:
            model = pkdsl.parse(write(fit, [*last[:k], Piece(site, form), *last[k + 1 :]]).text)
            assert not model.networks


def test_each_endpoint_of_a_loss_gets_its_own_error():
    text = "$THETA A = 1\n$ERROR\nIF (DVID == 1) Y = A + 1\nIF (DVID == 2) LOG(Y) = A ; log\n"
    data = {"ID": [1] * 4, "DVID": [1, 1, 2, 2], "DV": [2, 2.2, 3, 2.5]}
    fit = pkdsl.fit(pkdsl.parse(text + "$ESTIMATION LOSS = MSE"), data)
    model = with_residual_error(fit)
    assert "Y = (A + 1) * (1 + PROP) + ADD\n" in model.text
    assert "LOG(Y) = A + ERR ; log" in model.text
    assert (model.settings.loss, model.settings.method) == (None, "POOLED")


@needs_cases
@pytest.mark.parametrize(
    ("case", "form"),
    [
        ("hybrid/first_order", "linear"),
        ("hybrid/saturable", "Michaelis-Menten"),
        ("hybrid/turnover", "Emax"),
        ("hybrid/maturation", "maturation"),
        ("node/iv_one", "linear + none"),
        ("node/iv_two", "linear + peripheral compartment"),
    ],
)
def test_reference_cases(case, form):
    fit = pkdsl.fit(CASES / case / "model.pkm", CASES / case / "data.csv")
    assert pkdsl.distill(fit).ranking[0].name == form


def test_a_fit_is_given_up_only_if_it_stalls_far_behind():
    def follow(needed, gain):
        stall_check = search._StallCheck(needed)
        for iteration in range(50):
            stall_check(iteration, 100 - gain * iteration)

    follow(needed=100, gain=0.001)
    follow(needed=-1000, gain=1)
    with pytest.raises(KeyboardInterrupt):
        follow(needed=90, gain=0.001)


@pytest.mark.parametrize(
    ("lowest", "first", "hill", "form"), [(0, 0, 3, "Hill"), (0, 3, 1, "Emax"), (20, 3, 1, "Emax")]
)
def test_an_effect_of_a_measured_concentration(lowest, first, hill, form):
    """The network's anchor is the subjects' first value, which need not be 0."""
    text = "$INPUT CP\n$THETA E0 = 60 {}\n$SIGMA ADD = 1\n$UNITS CP = 'ng/mL', EFFECT = 'bpm'\n"
    text += "$ERROR\nEFFECT = {}\nY = E0 + EFFECT + ADD"
    levels = np.tile(np.roll([lowest, 50, 100, 200, 400, 800, 1600, 3200], -first), 20)
    noise = np.random.default_rng(1).normal(size=len(levels))
    data = {"ID": np.arange(20).repeat(8), "CP": levels}
    data["DV"] = 70 - 22 * levels**hill / (400.0**hill + levels**hill) + noise
    power = "1 FIX" if hill == 1 else "(0, 2)"
    truth = text.format(f"EMAX = -20 C50 = (0, 300) H = {power}", "EMAX*CP**H/(C50**H + CP**H)")
    direct = pkdsl.fit(pkdsl.parse(truth), data)
    found = pkdsl.distill(pkdsl.fit(pkdsl.parse(text.format("", "NN(CP)")), data))
    assert found.candidates.form[0] == form
    assert found.best.ofv == pytest.approx(direct.ofv, abs=1e-2)
    assert_allclose(
        found.best.parameters.estimate[["CP_EMAX", "CP50"]],
        direct.parameters.estimate[["EMAX", "C50"]],
        rtol=5e-3,
    )
    assert not found.candidates.formula.str.contains(r"- 0\)").any()
    axes = found.plot().axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("CP (ng/mL)", "EFFECT (bpm)")


def test_no_absorption_at_all_is_no_doubtful_candidate():
    text = "$COMPARTMENTS gut, c\n$THETA K = (0, 0.2), V = (0, 10)\n$SIGMA PROP = 0.01\n$DES\n"
    text += "IN = {}\nDADT(gut) = -IN\nDADT(c) = IN - K*c\n$ERROR Y = c/V*(1 + PROP)"
    data = simulated(text.format("90*gut/(50 + gut)"), [20, 80, 300], [0.25, 0.5, 1, 2, 4, 8])
    found = pkdsl.distill(pkdsl.fit(pkdsl.parse(text.format("NN(gut)")), data))
    assert found.candidates.form.iloc[[0, -1]].tolist() == ["Michaelis-Menten", "zero"]
    assert not np.isfinite(found.candidates.bic.iloc[-1])
    assert not any("the best of them is zero" in warning for warning in found.warnings)
