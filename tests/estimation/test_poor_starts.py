"""Starts without a size, a sign, a lag or a period, and optima that only look different."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats
from studies import ORAL, by_subject, concentration, dosed, estimates, fit

from pkdsl.estimation.optimiser import local
from pkdsl.estimation.optimum import searches


def noise(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape)


def least_squares_ofv(y, mean, start):
    """The OFV of a pooled fit with an additive error, by SciPy from the true values."""
    found = optimize.least_squares(lambda p: (y - mean(*p)).ravel(), start, x_scale=np.abs(start))
    return y.size * (np.log(2 * found.cost / y.size) + 1)


def pooled(thetas, mean):
    return f"$THETA {thetas}\n$SIGMA ADD = 1\n$ERROR Y = {mean} + ADD"


def test_the_flip_flop_of_saturable_elimination():
    times, doses = np.array([0.5, 1, 2, 4, 7, 10, 14, 21, 28, 42]), np.array([2e4, 1e5, 5e5] * 3)

    def curve(dose):
        def slopes(a, _):
            return [-0.25 * a[0], 0.25 * a[0] - 1500 * a[1] / (9000 + a[1]) - 0.2 * a[1] / 4.5]

        return integrate.odeint(slopes, [dose, 0], [0, *times])[1:, 1] / 4.5

    data = dosed(np.array([*map(curve, doses)]) * (1 + 0.14 * noise(9, 10, seed=2)), times)
    data["AMT"] = data["AMT"] / 100 * np.repeat(doses, 11)
    text = """$COMPARTMENTS gut, central
    $THETA KA = (0, 0.08), V = (0, 1.5), VM = (0, 500), KM = (0, 670), CL = (0, 0.07)
    $SIGMA PROP = 0.02
    $DES
    C = central/V
    DADT(gut) = -KA*gut
    DADT(central) = KA*gut - VM*C/(KM + C) - CL*C
    $ERROR Y = central/V*(1 + PROP)"""
    found = estimates(fit(text, data))
    assert (found["KA"], found["V"]) == pytest.approx((0.25, 4.5), rel=0.2)


@pytest.mark.parametrize("lag", [0, 0.2, 2000])
def test_the_lag_of_a_second_route(lag):
    times = np.array([0.2, 0.4, 0.7, 1, 2, 3, 4, 5, 6, 8, 12, 24, 36])

    def mean(share, lag, fast, slow, cl, v):
        late = concentration((0, 0), slow, cl, v, np.maximum(times - lag, 0))
        return share * concentration((0, 0), fast, cl, v, times) + (1 - share) * late

    true = [0.4, 3.5, 2.4, 0.7, 3, 30]
    y = mean(*true) + 0.05 * noise(10, len(times))
    routes = f"SHARE = (0, 0.5, 1), TLAG = (0, {lag}), K1 = (0, 0.8), K2 = (0, 2)"
    text = pooled(f"{routes}, CL = (0, 2), V = (0, 20)", "central/V")
    text += """
    $COMPARTMENTS early, late, central
    $DOSE early F = SHARE
    $DOSE late FROM early F = 1 - SHARE, LAG = TLAG
    $DES
    DADT(early) = -K1*early
    DADT(late) = -K2*late
    DADT(central) = K1*early + K2*late - CL/V*central"""
    assert fit(text, dosed(y, times)).ofv == pytest.approx(
        least_squares_ofv(y, mean, true), abs=0.01
    )


def test_a_subject_takes_the_better_side_of_a_sample_time():
    """Each subject's joint objective is compared with its lowest value on a fine grid. A mode
    within 1% of a sample time can be too narrow to find, but none that is far better is missed."""
    times, etas = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 4]), np.linspace(-1.5, 1.5, 6001)

    def mean(eta):
        return concentration((0, 0), 1.5, 3, 30, np.maximum(times - 0.6 * np.exp(eta[:, None]), 0))

    def joint(y, eta):
        variance = 0.015 * mean(eta) ** 2 + 1e-4
        return (np.log(variance) + (y - mean(eta)) ** 2 / variance).sum(axis=1) + eta**2 / 0.12

    y = mean(0.35 * noise(150)) * (1 + 0.12 * noise(150, 7, seed=2)) + 0.01 * noise(150, 7, seed=3)
    text = """$COMPARTMENTS gut, central
    $DOSE gut LAG = TLAG*EXP(E)
    $THETA TLAG = (0, 0.6)
    $OMEGA E = 0.12
    $SIGMA PROP = 0.015, ADD = 1e-4
    $DES
    DADT(gut) = -1.5*gut
    DADT(central) = 1.5*gut - 0.1*central
    $ERROR Y = central/30*(1 + PROP) + ADD"""
    modes = fit(text, dosed(y, times), maxeval=0).etas["E"].to_numpy()
    assert (joint(y, modes) < [joint(own, etas).min() + local.FAR_BETTER for own in y]).all()


@pytest.mark.parametrize("spread", ["(0, 0)", "(0, 1e-9)"])
def test_rounding_error_is_no_optimum(spread):
    counts = np.random.default_rng(1).negative_binomial(5, 5 / 17, (40, 5))
    text = f"""$THETA MEAN = (0, 30), OD = {spread}
    $ERROR
    N = 1/OD
    WAYS = GAMLN(DV + N) - GAMLN(DV + 1) - GAMLN(N)
    LOGLIKELIHOOD = WAYS - N*LOG(1 + OD*MEAN) + DV*LOG(MEAN/(N + MEAN))"""
    expected = optimize.minimize_scalar(
        lambda n: -2 * stats.nbinom.logpmf(counts, n, n / (n + counts.mean())).sum(), bounds=(1, 50)
    )
    found = fit(text, by_subject(counts))
    assert found.converged and found.ofv == pytest.approx(expected.fun, abs=0.01)


HOURS = np.sort(np.random.default_rng(4).uniform(0, 96, (6, 30)))
WAVE = "MESOR + SIZE*COS(6.283185307179586*(TIME - PHASE)/PERIOD)"


def wave(mesor, size, phase, period=24):
    return mesor + size * np.cos(2 * np.pi * (HOURS - phase) / period)


@pytest.mark.parametrize("period", [3, 8, 70, 500])
def test_a_period_is_scanned(period):
    y = wave(120, 14, 15) + 4 * noise(6, 30)
    text = pooled(f"MESOR = 100, SIZE = (0, 5), PHASE = 4, PERIOD = (0, {period})", WAVE)
    expected = least_squares_ofv(y, wave, [120, 14, 15, 24])
    assert fit(text, by_subject(y, HOURS)).ofv == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("size", "phase", "nearest"), [(0, 5, 15), (0.1, 104, 111), (90, -60, -57)]
)
def test_the_copies_of_a_phase_are_one_optimum(size, phase, nearest):
    thetas = f"MESOR = 10, SIZE = (0, {size}), PHASE = {phase}, PERIOD = 24 FIX"
    found = fit(pooled(thetas, WAVE), by_subject(wave(120, 14, 15) + 4 * noise(6, 30), HOURS))
    assert estimates(found)["PHASE"] == pytest.approx(nearest, abs=0.5)
    assert not found.result["other_optima"] and not any("optimum" in w for w in found.warnings)


LEVELS = np.array([0, 100, 300, 600, 1000, 2000, 5000.0])


@pytest.mark.parametrize(
    "thetas",
    [
        "EMAX = (-INF, 0, 0), EC50 = (0, 9000), HILL = (0, 7)",
        "EMAX = (-100, 0, 0), EC50 = (0, 0), HILL = (0, 0)",
        "EMAX = 0, EC50 = (0, 0), HILL = (0, 1)",
        "EMAX = 400, EC50 = (0, 1e5), HILL = (0, 5)",
    ],
)
def test_an_effect_that_starts_without_a_size_or_with_the_wrong_sign(thetas):
    def mean(base, emax, ec50, hill):
        return base + emax * LEVELS**hill / (ec50**hill + LEVELS**hill)

    y = mean(140, -45, 850, 2.3) + 4 * noise(20, 7)
    text = pooled(f"BASE = (0, 50), {thetas}", "BASE + EMAX*TIME**HILL/(EC50**HILL + TIME**HILL)")
    expected = least_squares_ofv(y, mean, [140, -45, 850, 2.3])
    assert fit(text, by_subject(y, LEVELS)).ofv == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("add", "prop"), [(0, 0), (-0.3, 0.05), (2, -0.1)])
def test_the_thetas_of_a_residual_sd_start_at_zero_or_with_the_wrong_sign(add, prop):
    times = np.array([0.5, 1, 2, 4, 8, 12, 16, 24])

    def ofv(p):
        mean = p[0] * np.exp(-p[1] * times)
        return -2 * stats.norm.logpdf(y, mean, p[2] + p[3] * mean).sum() - y.size * np.log(
            2 * np.pi
        )

    true = 50 * np.exp(-0.2 * times)
    y = true + (0.3 + 0.1 * true) * noise(20, 8)
    text = f"""$THETA TOP = (0, 40), K = (0, 0.25), ADD = {add}, PROP = {prop}
    $SIGMA EPS = 1 FIX
    $ERROR
    C = TOP*EXP(-K*TIME)
    Y = C + (ADD + PROP*C)*EPS"""
    expected = optimize.minimize(ofv, [50, 0.2, 0.3, 0.1], method="Nelder-Mead", tol=1e-7).fun
    assert fit(text, by_subject(y, times)).ofv == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("logit", [-964, -580, 300])
def test_an_absurd_logit_is_only_a_poor_start(logit):
    y = noise(30, 4) > 0.5
    text = f"$THETA LOGIT = {logit}\n$ERROR\nP = EXPIT(LOGIT)\nLIKELIHOOD = DV*P + (1 - DV)*(1 - P)"
    found = estimates(fit(text, by_subject(y)))
    assert found["LOGIT"] == pytest.approx(special.logit(y.mean()), abs=1e-3)


def test_a_response_does_not_absorb_the_drug_that_drives_it():
    times = np.array([0.5, 1, 2, 3, 5, 7, 10, 14, 21])
    y = 100 + 60 * 0.9 / 0.65 * (np.exp(-0.25 * times) - np.exp(-0.9 * times)) + noise(8, 9)
    text = pooled("KE = (0, 0.3), KOUT = (0, 1), SLOPE = (0, 0.5)", "response")
    text += """
    $COMPARTMENTS drug, response
    $PK A_0(response) = 100
    $DES
    DADT(drug) = -KE*drug
    DADT(response) = KOUT*(100 + SLOPE*drug - response)"""
    for start in (text, text.replace("KE = (0, 0.3)", "KE = (0, 3)")):
        (twin,) = fit(start, dosed(y, times)).result["other_optima"]
        assert not twin["slower_absorption"]


def test_a_search_that_runs_away_waits_and_is_resumed(monkeypatch):
    times = np.array([0.5, 1.5, 4, 9, 20])
    y = concentration(0.3 * noise(2, 20, 1), 1.5, 3.0, 30.0) * (1 + 0.1 * noise(20, 5, seed=2))
    expected = fit(ORAL, dosed(y, times))
    monkeypatch.setattr(searches, "RUNAWAY", 0.01)
    found = fit(ORAL, dosed(y, times))
    assert found.converged and found.ofv == pytest.approx(expected.ofv, abs=0.01)


def test_a_remark_on_an_earlier_end_is_not_reported(monkeypatch):
    """The first round of a search ends with a remark, and then goes on."""
    remarked, minimise = [], local.minimise

    def first_with_remark(objective, progress, *arguments, **options):
        if not remarked:
            remarked.append(progress.remark("of an earlier end"))
        minimise(objective, progress, *arguments, **options)

    monkeypatch.setattr(local, "minimise", first_with_remark)
    found = fit(pooled("MEAN = 1", "MEAN"), by_subject(1 + noise(5, 5)))
    assert remarked and not found.warnings
