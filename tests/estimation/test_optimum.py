"""Fits from poor initial values, among twins, and from saddles."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import CASES, needs_cases
from scipy import optimize
from studies import INTERCEPT, ORAL, by_subject, concentration, dosed, estimates, fit, oral_values

import pkdsl
from pkdsl.estimation.optimiser import local
from pkdsl.estimation.optimum import choice, exploration, neighbours, searches, starts, typical
from pkdsl.estimation.optimum.rates import RateMatrix
from pkdsl.estimation.optimum.scale import LogScale, free_thetas
from pkdsl.estimation.optimum.twins import RateChanges
from pkdsl.inputs.arguments import read_pair
from pkdsl.model.parameters import named_parameters, parameter_vector

TIMES = np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24])
DATA = dosed(oral_values(24, times=TIMES), TIMES)
DOSES = np.array([0.0, 5, 20, 80])


def oral_from(ka, cl, v, text=ORAL):
    for old, new in (("1.2", ka), ("2.5", cl), ("25", v)):
        text = text.replace(f"(0, {old})", f"(0, {new:.6e})")
    return text


@pytest.fixture(scope="module")
def best():
    found = fit(ORAL, DATA)
    assert estimates(found)["TVKA"] == pytest.approx(1.5, rel=0.1) and not found.warnings
    return found


def intercept_ofv(y, mean, omega, sigma):
    """The exact OFV of a mean curve with a random intercept."""
    covariance = omega + sigma * np.eye(y.shape[1])
    errors = y - mean
    squares = np.sum(errors.T * np.linalg.solve(covariance, errors.T))
    return len(y) * np.linalg.slogdet(covariance)[1] + squares


def lowest(ofv, start):
    return optimize.minimize(lambda x: ofv(*np.exp(x)), np.log(start)).fun


def responses(mean):
    random = np.random.default_rng(5)
    return mean + random.normal(0, 1, (30, 1)) + random.normal(0, 0.5, (30, 4))


@settings(max_examples=25)
@given(decades=st.tuples(*[st.floats(-3, 3)] * 3))
def test_any_start_within_a_factor_of_1000(best, decades):
    found = fit(oral_from(*(np.array([1.5, 3, 30]) * 10 ** np.array(decades))), DATA, cov=False)
    assert found.converged and found.ofv == pytest.approx(best.ofv, abs=0.01)


@pytest.mark.parametrize("factor", [0.5, 2])
@pytest.mark.parametrize(
    ("module", "name"),
    [
        *((starts, name) for name in ("SCATTER", "FITS", "DRAWS", "BETTER", "RIVAL", "DISTINCT")),
        *((searches, name) for name in ("ROUGHLY", "PATIENCE", "RUNAWAY")),
        *((exploration, name) for name in ("FAR", "FAR_FALL", "POOLED_STEPS")),
        (local, "SAME_MODE"),
        (neighbours, "CLOSE"),
        *((typical, name) for name in ("SUBJECTS", "LONGEST_STEP", "SETTLED", "UNUSABLE")),
        (choice, "NEGLIGIBLE"),
    ],
)
def test_the_optimum_does_not_hinge_on_a_constant(best, module, name, factor, monkeypatch):
    value = getattr(module, name)
    monkeypatch.setattr(module, name, type(value)(value * factor))
    for start in ((0.1, 3, 2), (150, 300, 0.3), (0.015, 0.03, 3000)):
        assert fit(oral_from(*start), DATA, cov=False).ofv == pytest.approx(best.ofv, abs=0.01)


def test_many_starts_do_not_agree_on_the_twin(best):
    found = fit(oral_from(0.1, 30, 3), DATA, starts=4)
    assert found.ofv == pytest.approx(best.ofv, abs=0.01)
    assert found.result["starts"]["reached_best"] == 4


def test_a_written_out_curve_has_a_twin_too(best):
    text = oral_from(0.1, 3, 2).replace("$COMPARTMENTS depot, central", "")
    text = text[: text.index("$DES")] + (
        "$ERROR\nC = 100*TVKA/(V*TVKA - CL)*(EXP(-CL/V*TIME) - EXP(-TVKA*TIME))\n"
        "Y = C*(1 + PROP) + ADD"
    )
    data = by_subject(oral_values(24, times=TIMES), TIMES)
    assert fit(text, data).ofv == pytest.approx(best.ofv, abs=0.01)


@pytest.fixture(scope="module")
def theophylline(tmp_path_factory):
    folder = pkdsl.examples("theophylline", out=tmp_path_factory.mktemp("optimum") / "theo")
    return (folder / "model.pkm").read_text(), pd.read_csv(folder / "data.csv", na_values=".")


@pytest.mark.parametrize(("copies", "count"), [(1, 1), (3, 1), (3, 6)])
def test_a_twin_with_slow_absorption_is_listed_but_neither_wins_nor_warns(
    theophylline, copies, count
):
    text, data = theophylline
    data = pd.concat([data.assign(ID=data.ID + 100 * k) for k in range(copies)])
    found = fit(text, data, starts=count)
    (twin,) = found.result["other_optima"]
    assert found.ofv - twin["ofv"] == pytest.approx(4.42 * copies, abs=0.1)
    assert twin["slower_absorption"] and twin["thetas"]["TVV"] == pytest.approx(1.7, abs=0.1)
    assert estimates(found)["TVV"] > 30 and not any("optimum" in w for w in found.warnings)
    assert "another optimum, where absorption is the slower step" in repr(found)


def test_a_start_at_the_twin_stays_there_with_a_warning(theophylline):
    text, data = theophylline
    found = fit(text.replace("(0, 1.5)", "(0, 0.1)").replace("(0, 30)", "(0, 2)"), data)
    assert estimates(found)["TVV"] < 2
    assert any("another optimum" in w and "TVV 32" in w for w in found.warnings)


@needs_cases
def test_a_compartment_too_many_does_not_lead_to_the_twin():
    """Its volume drifts towards 0, which is no reason to call that optimum far from the start."""
    text = """$COMPARTMENTS t0, t1, t2, t3, depot, central, periph
    $THETA TVCL = (0, 29), TVV = (0, 120), TVMAT = (0, 0.5), TVMDT = (0, 0.25)
    $THETA Q = (0, 5), VP = (0, 30)
    $OMEGA BLOCK
      E_CL = 0.1
      E_V = 0.05, 0.1
    $OMEGA E_MAT = 0.3, E_MDT = 0.09
    $SIGMA PROP = 0.07
    $DES
      KA = 1/(TVMAT*EXP(E_MAT))
      KTR = 4/(TVMDT*EXP(E_MDT))
      C = central/(TVV*EXP(E_V))
      DADT(t0) = -KTR*t0
      DADT(t1) = KTR*(t0 - t1)
      DADT(t2) = KTR*(t1 - t2)
      DADT(t3) = KTR*(t2 - t3)
      DADT(depot) = KTR*t3 - KA*depot
      DADT(central) = KA*depot - TVCL*EXP(E_CL)*C - Q*(C - periph/VP)
      DADT(periph) = Q*(C - periph/VP)
    $ERROR Y = C*(1 + PROP)
    """
    found = estimates(fit(text, CASES / "search" / "moxonidine" / "data.csv", cov=False))
    assert found["TVV"] + found["VP"] > 100 and found["TVMAT"] < 1


@pytest.mark.parametrize(
    ("ka", "k21", "count"),
    [(9, 0.3, 0), (0.6, 0.3, 1), (0.2, 0.3, 0), (0.01, 0.3, 1), (2, 500, 0)],
)
def test_absorption_is_the_slower_step_only_if_a_twin_has_it_faster(ka, k21, count):
    """A twin keeps K21, which must lie between its two rates of disposition."""
    text = f"""$COMPARTMENTS depot, central, periph
    $THETA KA = (0, {ka}), K = (0, 0.2), K12 = (0, 0.7), K21 = (0, {k21})
    $SIGMA ADD = 1
    $DES
      DADT(depot) = -KA*depot
      DADT(central) = KA*depot - (K + K12)*central + K21*periph
      DADT(periph) = K12*central - K21*periph
    $ERROR Y = central + ADD
    """
    all_three = np.sort([ka, *np.roots([1, -(0.9 + k21), 0.2 * k21])])
    others = [np.delete(all_three, k) for k in np.flatnonzero(all_three > ka)]
    assert sum(slow < k21 < fast for slow, fast in others) == count

    model, study, _ = read_pair(pkdsl.parse(text), dosed(np.ones((1, 2)), np.array([1.0, 2.0])))
    rates, values = RateMatrix(model, study, named_parameters(model)), parameter_vector(model)
    changes = RateChanges(rates, LogScale(model, free_thetas(model), values), values)
    assert changes.faster_than_absorption() == count


def test_subjects_in_the_wrong_mode_do_not_hold_the_fit():
    """Rich data near a flip-flop give each subject two modes. From the second start, five subjects
    take the wrong one, at an optimum that is 26 higher."""
    text = """$COMPARTMENTS depot, central, periph
    $THETA TVKA = (0, {}), TVCL = (0, {}), TVV = (0, {}), Q = (0, {}), TVVP = (0, {})
    $OMEGA E_KA = 0.2, E_CL = 0.08, E_V = 0.06, E_VP = 0.1
    $INPUT OCC LOCF
    $OMEGA PER OCC K_CL = 0.03
    $SIGMA PROP = 0.015, ADD = 0.002
    $DES
      C = central/(TVV*EXP(E_V))
      FLOW = Q*(C - periph/(TVVP*EXP(E_VP)))
      DADT(depot) = -TVKA*EXP(E_KA)*depot
      DADT(central) = TVKA*EXP(E_KA)*depot - TVCL*EXP(E_CL + K_CL)*C - FLOW
      DADT(periph) = FLOW
    $ERROR Y = C*(1 + PROP) + ADD
    """
    truth, days = np.array([1.1, 6, 20, 5, 50]), np.arange(60).repeat(4)
    early = [0.07, 0.2, 0.2] * np.random.default_rng(1).random((50, 3))
    times = 24 * days + np.tile(np.pad([0.7, 3, 12] - early, ((0, 0), (1, 0))), 60)
    doses = np.outer(50 * 2 ** (np.arange(50) % 3), np.tile([1, 0, 0, 0], 60))
    design = by_subject(np.zeros((50, 240)), times, AMT=doses, OCC=days)
    data = pkdsl.simulate(pkdsl.parse(text.format(*truth)), design, seed=1)[list(design)]
    near, off = (fit(text.format(*truth * factor), data, cov=False) for factor in (1, 1.3))
    assert off.ofv == pytest.approx(near.ofv, abs=0.01)


def test_slow_absorption_wins_with_a_warning_where_the_data_insist():
    random = np.random.default_rng(1)
    times = np.array([0.25, 0.5, 1, 2, 4, 8, 16, 32])
    values = concentration(random.normal(0, 0.3, (2, 24, 1)), 0.1, 3.0, 2.0, times)
    values *= 1 + random.normal(0, 0.05, values.shape)
    found = fit(ORAL.replace("ADD = 0.03", "ADD = 1e-6 FIX"), dosed(values, times))
    assert estimates(found)["TVKA"] == pytest.approx(0.1, rel=0.1)
    assert any("flip-flop" in warning for warning in found.warnings)


@pytest.mark.parametrize("ec50", [1e-7, 1e7])
def test_a_theta_stranded_on_a_plateau(ec50):
    y = responses(10 + 6 * DOSES / (15 + DOSES))
    expected = lowest(
        lambda base, emax, half, *variances: intercept_ofv(
            y, base + emax * DOSES / (half + DOSES), *variances
        ),
        [10, 6, 15, 1, 0.25],
    )
    text = INTERCEPT.format(f"8, EMAX = 1, EC50 = (0, {ec50})", 1, 1)
    text = text.replace("Y = MU", "Y = MU + EMAX*TIME/(EC50 + TIME)")
    assert fit(text, by_subject(y, DOSES)).ofv == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("thetas", "omega", "mean"),
    [
        ("SLOPE = 0, SD = 0", "1 FIX", "SLOPE*TIME + SD*ETA"),
        ("A = 0, B = 0", "1", "A*B*TIME + ETA"),
        ("ROOT = 0", "1", "ROOT**2*TIME + ETA"),
    ],
)
def test_a_start_on_a_saddle(thetas, omega, mean):
    y = responses(10 + 0.03 * DOSES)
    expected = lowest(
        lambda base, slope, *variances: intercept_ofv(y, base + slope * DOSES, *variances),
        [10, 0.03, 1, 0.25],
    )
    text = INTERCEPT.format(f"8, {thetas}", omega, 1).replace("MU + ETA", f"MU + {mean}")
    assert fit(text, by_subject(y, DOSES)).ofv == pytest.approx(expected, abs=0.01)


PROPORTIONAL = ORAL.replace("  ADD = 0.03\n", "").replace(" + ADD", "")


def lagged(lag):
    text = PROPORTIONAL.replace("$THETA", "$DOSE depot LAG = TLAG\n$THETA")
    return text.replace("$OMEGA", f"  TLAG = (0, {lag})\n$OMEGA")


@pytest.mark.parametrize("lag", [0.4, 3, 50])
def test_a_lag_past_the_first_sample_is_a_poor_start(lag):
    random = np.random.default_rng(3)
    values = concentration(random.normal(0, 0.3, (2, 60, 1)), 1.5, 3.0, 30.0, TIMES - 0.15)
    data = dosed(values * random.normal(1, 0.1, values.shape), TIMES)
    found = fit(lagged(lag), data)
    assert found.converged and found.ofv == pytest.approx(fit(lagged(0.15), data).ofv, abs=0.01)
    assert estimates(found)["TLAG"] == pytest.approx(0.15, abs=0.02)


def test_a_row_that_no_parameters_explain_is_refused():
    times = np.array([0, 1, 4, 12])
    with pytest.raises(pkdsl.DataError, match="ID 1, time 0: .* at any values tried"):
        fit(PROPORTIONAL, dosed(np.ones((6, 4)), times))


@pytest.mark.parametrize("start", [(1.5, 3 / 18, 30 / 46), (1.5, 3, 30), (0.5, 1.2, 9)])
def test_an_unbounded_residual_sd_does_not_cross_zero(start):
    def model(ka, cl, v, bound):
        text = oral_from(ka, cl, v).replace("  PROP = 0.02\n  ADD = 0.03", "  EPS = 1 FIX")
        thetas = f"  PROP = ({bound}, 0.5)\n  ADD = ({bound}, 1)\n$OMEGA"
        return text.replace("$OMEGA", thetas).replace(
            "C*(1 + PROP) + ADD", "C + (C*PROP + ADD)*EPS"
        )

    found, bounded = fit(model(*start, "-INF"), DATA), fit(model(1.5, 3, 30, 0), DATA)
    assert found.converged and found.ofv == pytest.approx(bounded.ofv, abs=0.01)


def test_a_standard_error_that_the_ofv_contradicts_is_withheld():
    """Samples just after each bolus say little of the rate, and the subjects' scores vanish."""
    times, random = np.array([0.002, 1.001, 2.001, 3.001]), np.random.default_rng(2)
    y = np.array([5.2, 5, 5, 5]) + random.normal(0, 1, (40, 1)) + random.normal(0, 0.5, (40, 4))
    data = dosed(y, times)
    data |= {"ADDL": 3 * (data["AMT"] > 0), "II": 1 * (data["AMT"] > 0)}
    text = INTERCEPT.format("(0, 20), K = (0, 2)", 1, 0.3).replace("Y = MU", "Y = c/MU")
    found = fit(f"$COMPARTMENTS c\n$DES DADT(c) = -K*c\n{text}", data)
    assert found.result["theta"]["K"]["se"] is None and found.result["theta"]["MU"]["se"] > 0
    assert any("standard error of K is withheld" in warning for warning in found.warnings)


@pytest.mark.parametrize("bounds", [(0, "INF"), (0, 0.5), ("-INF", 0.5)])
def test_an_interval_keeps_within_the_bounds(bounds):
    y = responses(np.zeros(4))
    found = fit(
        INTERCEPT.format("({}, 0.2, {})".format(*bounds), 1, 1), by_subject(y - y.mean() + 0.25)
    )
    row, (lower, upper) = found.parameters.loc["MU"], map(float, bounds)
    assert 1.96 * row.se > 0.25 and lower < row.lower < row.estimate < row.upper < upper
    if bounds == (0, "INF"):
        assert row.upper == pytest.approx(0.25 * np.exp(1.96 * row.se / 0.25), rel=1e-3)


def test_an_absurd_cv_is_a_warning_and_no_figure():
    random = np.random.default_rng(1)
    y = np.exp(random.normal(0, 4, (30, 1)) + random.normal(0, 0.1, (30, 3)))
    text = "$THETA MU = (0, 1)\n$OMEGA E = 9\n$SIGMA S = 0.1\n$PK M = MU*EXP(E)\n"
    found = fit(text + "$ERROR LOG(Y) = LOG(M) + S", by_subject(y))
    assert np.isnan(found.parameters.cv["E"]) and "CV " not in repr(found)
    assert any("variance of E" in warning for warning in found.warnings)
