"""Chances against closed forms. With `AUC = dose / (K V)`, `log(AUC)` is normal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import pkdsl
from pkdsl.tools.parameter_draws import best_draws

MAN = {"WT": 70, "SEX": "M"}
DOSES = np.array([50, 100, 150])


def chances(model, target, patient=None, **options):
    options = {"dose": "50:150:50", "every": 12, "samples": 0, "threads": 1} | options
    return pkdsl.dose(model, patient, target=target, **options)


def between(low, high, medians, sd=0.3):
    return norm.cdf(np.log(high / medians) / sd) - norm.cdf(np.log(low / medians) / sd)


def patient(**columns):
    rows = {"ID": "A", "TIME": [0, 13, 23], "AMT": [100, 0, 0], "II": [12, 0, 0], "ADDL": [1, 0, 0]}
    return pd.DataFrame(rows | {"DV": [np.nan, 4.0, 1.7], **MAN} | columns)


def posterior(k=0.1, volume=20, omega=0.09, sigma=0.04):
    """The median of that patient's volume, and the SD of its logarithm."""
    typical = 100 / volume * (1 + np.exp(-12 * k)) * np.exp(-k * np.array([1, 11]))
    variance = 1 / (1 / omega + 2 / sigma)
    return volume * np.exp(np.log(typical / [4.0, 1.7]).sum() / sigma * variance), variance**0.5


def test_a_window_of_troughs_and_peaks(edited):
    table = chances(edited(), "Trough > 1.5 AND Cmax < 12", every="8,12", set=MAN)
    kept = np.exp(-0.1 * table.every)
    peaks = table.dose / 20 / (1 - kept)
    assert_allclose(table.probability, between(1.5 / kept, 12, peaks), atol=0.005)
    assert list(table)[:3] == ["dose", "every", "probability"]
    assert table.attrs["best"] == table.probability.idxmax()


def test_the_population_is_the_study_s_own_subjects(fit, study):
    k, volume, power, omega = fit.parameters.estimate[["K", "TVV", "POWER", "ETA"]]
    people = study.groupby("ID").first()
    volumes = volume * (people.WT / 70) ** power * np.where(people.SEX == "F", 0.8, 1)
    expected = [between(40, 80, dose / k / volumes, omega**0.5).mean() for dose in DOSES]
    assert_allclose(chances(fit, "AUC > 40 AND AUC < 80").probability, expected, atol=0.01)
    by_weight = between(40, 80, 1.5 * people.WT / k / volumes, omega**0.5).mean()
    table = chances(fit, "AUC > 40 AND AUC < 80", dose="1.5*WT")
    assert table.dose[0] == "1.5*WT" and table.probability[0] == pytest.approx(by_weight, abs=0.01)


def test_the_interval_follows_the_estimates(fit):
    k, volume, _, omega, _ = best_draws(fit, None, 200, 0, solved=True).vectors.T
    for row in chances(fit, "AUC > 40", set=MAN, samples=200).itertuples():
        ends = np.quantile(between(40, 1e9, row.dose / k / volume, omega**0.5), [0.025, 0.975])
        assert_allclose([row.lower, row.upper], ends, atol=0.01)


def test_doses_that_are_scaled_give_what_each_alone_gives(fit):
    target, options = "FractionAbove(3) > 0.5 AND Cmax < 12", {"samples": 20, "subjects": 400}
    together = chances(fit, target, **options)
    alone = pd.concat(chances(fit, target, dose=dose, **options) for dose in DOSES)
    assert_allclose(together[["lower", "upper"]], alone[["lower", "upper"]], atol=1e-3)


def test_a_model_that_is_not_linear_is_never_scaled(edited, study):
    model = edited("$INPUT WT", "$INPUT DOSE, WT", "$DES", "$DOSE central F = 100/DOSE\n$DES")
    fit = pkdsl.fit(model, study.assign(DOSE=100))
    table = chances(fit, "AUC > 45", samples=20, subjects=400)
    assert (table[["probability", "lower", "upper"]].nunique() == 1).all()


def test_subjects_without_a_steady_state_miss_the_target(edited, caplog):
    model = edited("= -K*central", "= -0.5*V*C/(2 + C)")
    table = chances(model, "Trough > 0", dose=100, set=MAN, subjects=100)
    assert table.probability[0] == pytest.approx(norm.cdf(np.log(1.2) / 0.3), abs=0.03)
    assert table.unsolved[0] == pytest.approx(1 - table.probability[0])
    assert "no steady state" in caplog.text
    with pytest.raises(pkdsl.ModelError, match="no steady state"):
        chances(model, "Trough > 0", dose=10000, set=MAN, subjects=4)


def test_each_subject_has_a_lag_of_its_own(edited):
    model = edited("$DES", "$DOSE central LAG = 2*EXP(ETA)\n$DES", "LOG(Y) = LOG(C)", "Y = C")
    table = chances(model, "Tmax < 2.5 AND ABS(AUC*CL/100 - 1) < 1E-6", dose=100, set=MAN)
    assert table.probability[0] == pytest.approx(norm.cdf(np.log(1.25) / 0.3), abs=0.005)


OCCASIONS = (
    "$SIGMA",
    "$OMEGA PER OCC IOV = 0.04\n$SIGMA",
    "EXP(ETA)",
    "EXP(ETA + IOV)",
    "WT, SEX",
    "WT, SEX, OCC",
)
MIXTURE = (
    "$PK",
    "$MIXTURE KIND slow = 0.3, fast = 0.7\n$PK",
    "  CL =",
    '  IF (KIND == "slow") V = V/3\n  CL =',
)


def test_occasions_and_classes_add_their_spread(edited):
    found = chances(edited(*OCCASIONS), "AUC > 40", set=MAN).probability
    assert_allclose(found, between(40, 1e9, DOSES / 2, 0.13**0.5), atol=0.01)
    expected = 0.3 * between(40, 1e9, DOSES * 1.5) + 0.7 * between(40, 1e9, DOSES / 2)
    assert_allclose(chances(edited(*MIXTURE), "AUC > 40", set=MAN).probability, expected, atol=0.01)


def test_a_patient_goes_on_from_the_doses_so_far(edited):
    volume, sd = posterior()
    table = chances(edited(), "AUC > 40", patient())
    assert_allclose(table.probability, between(40, 1e9, DOSES / 0.1 / volume, sd), atol=0.01)
    troughs = (100 * (np.exp(-3.6) + np.exp(-2.4)) + DOSES * np.exp(-1.2)) / volume
    assert_allclose(table.next_trough, troughs, rtol=5e-3)
    assert_allclose(table.next_trough_upper, troughs * np.exp(1.645 * sd), rtol=0.01)
    assert set(table.next_dose_time) == {24} and "at time 36" in table.attrs["text"]

    later = chances(edited(), "Trough > 1", patient(), start=30, doses=1)
    troughs = (100 * (np.exp(-4.2) + np.exp(-3.0)) + DOSES * np.exp(-1.2)) / volume
    assert_allclose(later["median Trough"], troughs, rtol=5e-3)
    assert_allclose(later.next_trough, troughs, rtol=5e-3)


def test_a_patient_has_the_latest_covariates_and_a_new_occasion(edited):
    rows = pd.concat([patient(), pd.DataFrame({"ID": ["A"], "TIME": [23.5], "WT": [140]})])
    found = chances(edited(), "AUC > 40", rows)["median AUC"]
    assert_allclose(found, DOSES / 0.1 / posterior()[0] / 2, rtol=5e-3)

    both, sd = posterior(omega=0.13)
    share = 0.09 / 0.13
    volume, variance = 20 * (both / 20) ** share, share**2 * sd**2 + 0.09 * (1 - share) + 0.04
    found = chances(edited(*OCCASIONS), "AUC > 40", patient(OCC=1)).probability
    assert_allclose(found, between(40, 1e9, DOSES / 0.1 / volume, variance**0.5), atol=0.015)


def test_a_patient_s_interval_follows_the_posterior_under_each_draw(fit):
    by_draw = []
    for k, *others in best_draws(fit, None, 200, 0, solved=True).vectors[:, [0, 1, 3, 4]]:
        volume, sd = posterior(k, *others)
        by_draw.append(between(40, 1e9, 100 / k / volume, sd))
    row = chances(fit, "AUC > 40", patient(), dose=100, samples=200).iloc[0]
    assert_allclose([row.lower, row.upper], np.quantile(by_draw, [0.025, 0.975]), atol=0.02)


def test_a_patient_s_samples_choose_the_class(edited):
    rows = patient(DV=[np.nan, 30, 12])
    assert chances(edited(*MIXTURE), 'KIND == "slow"', rows).probability.min() > 0.99


def test_a_patient_s_class_follows_the_drawn_share(edited, study):
    """Both classes predict alike, so the patient's chance of one is its share."""
    lines = "$MIXTURE KIND slow = P, fast = 1 - P\n$PK"
    model = edited(
        "POWER = 1",
        "POWER = 1\n P = (0, 0.3, 1)",
        "$PK",
        lines,
        "  CL =",
        '  IF (KIND == "slow") V = V*1.001\n  CL =',
    )
    fit = pkdsl.fit(model, study, maxeval=0, cov=False)
    shares = np.linspace(0.2, 0.5, 11)
    draws = {p.Index: np.full(11, p.estimate) for p in fit.parameters.itertuples()}
    fit.sheets["draws"] = draws | {"chain": np.ones(11), "P": shares}
    table = chances(fit, 'KIND == "slow"', patient(), dose=100, samples=11)
    assert "11 draws of the posterior" in table.attrs["text"]
    found = table.loc[0, ["probability", "lower", "upper"]]
    assert_allclose(found, [0.3, *np.quantile(shares, [0.025, 0.975])], atol=0.01)


def test_doses_are_given_as_the_study_s_were(edited, study):
    def evaluated(model, **columns):
        return pkdsl.fit(model, study.assign(**columns), maxeval=0, cov=False)

    infused = evaluated(edited(), RATE=study.AMT * 2)
    assert "into central over 0.5" in chances(infused, "Cmax < 9", subjects=2).attrs["text"]
    assert "over" not in chances(infused, "Cmax < 9", subjects=2, duration=0).attrs["text"]
    with pytest.raises(pkdsl.UsageError, match="lasted from 0.5 to 1;"):
        chances(evaluated(edited(), RATE=study.AMT * (1 + study.ID % 2)), "Cmax < 9")
    model = edited("$COMPARTMENTS ", "$COMPARTMENTS gut, ", "$DES", "$DES DADT(gut) = -gut")
    assert chances(evaluated(model, CMT=2), "Cmax > 1", subjects=2).probability.max() == 1


def test_the_words_on_ties_edges_and_targets_that_none_meets(edited):
    tied = chances(edited(), "Cmax < 1000", dose="100,200", every="12,24", set=MAN)
    assert tuple(tied.loc[tied.attrs["best"], ["dose", "every"]]) == (100, 24)
    assert "4 regimens have that chance" in tied.attrs["text"]
    assert "the highest dose tried" in chances(edited(), "AUC > 70", set=MAN).attrs["text"]
    hopeless = chances(edited(), "Trough > 9 AND Cmax < 10", set=MAN)
    assert hopeless.attrs["best"] is None and "No regimen meets" in hopeless.attrs["text"]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("Trogh > 1", {}, "has no Trogh\nhelp: did you mean Trough"),
        ("C > 1", {}, r"C changes with time\nhelp: .*Trough\(C\)"),
        ("Trough", {}, "a condition is needed"),
        ("Trough > 1; Cmax < 9", {}, "join conditions with AND"),
        ("1 < Trough < 9", {}, "not expected here"),
        ("__import__('os') > 1", {}, "is not a function"),
        ("TimeAbove(4, C) > 1", {}, "C changes with time"),
        ("AUC > 1", {"set": {"SEX": "f"}}, "the study has only F, M"),
        ("AUC > 1", {"set": {"WT": "50,70"}}, "one value here"),
        ("AUC > 1", {"every": "0,12"}, "--every must be positive"),
        ("AUC > 1", {"times": "0:24:1"}, "one dosing interval"),
        ("AUC > 1", {"patient": patient(), "start": 5}, "reach 23"),
        ("AUC > 1", {"patient": pd.concat([patient(), patient(ID="B")])}, "a PATIENT is one"),
    ],
)
def test_messages(fit, target, options, message):
    with pytest.raises(pkdsl.UsageError, match=message):
        chances(fit, target, **options)


def test_the_files_and_the_threads(fit, tmp_path):
    out, plot, options = tmp_path / "a.csv", tmp_path / "a.svg", {"samples": 10, "subjects": 50}
    table = chances(fit, "AUC > 40", out=out, plot=plot, **options)
    assert_allclose(pd.read_csv(out), table)
    assert plot.stat().st_size and table.equals(chances(fit, "AUC > 40", threads=2, **options))


SATURATING = """$INPUT DOS FROM = (AMT)
$COMPARTMENTS c
$DOSE c F = 100/(100 + DOS)
$THETA CL = 2
$OMEGA ETA = 0.09
$SIGMA ADD = 1
$DES DADT(c) = -CL*EXP(ETA)/20*c
$ERROR Y = c/20 + ADD
"""


def test_a_covariate_follows_each_dose():
    model, medians = pkdsl.parse(SATURATING), DOSES * 100 / (100 + DOSES) / 2
    with pytest.raises(pkdsl.UsageError, match="if it is the dose, give --set DOS=DOSE"):
        chances(model, "AUC > 25")
    table = chances(model, "AUC > 25", set={"dos": "dose"})
    assert_allclose(table.probability, between(25, np.inf, medians), atol=0.005)
    assert_allclose(table["median AUC"], medians, rtol=2e-3)
    typical = pkdsl.derive(model, "AUC", dose=150, every=12, set={"DOS": "DOSE"})
    assert typical.estimate.item() == pytest.approx(30, rel=1e-4)


def test_a_patients_earlier_doses_keep_their_own_covariate():
    model = pkdsl.parse(SATURATING.replace("0.09", "1e-10"))
    rows = pd.DataFrame({"ID": 1, "TIME": [0, 6], "AMT": [400, 0], "DV": [None, 2], "DOS": 400})
    table = chances(model, "AUC > 25", rows, set={"DOS": "DOSE"})
    entered = 80 * np.exp(-1.2) + DOSES * 100 / (100 + DOSES)
    assert_allclose(table.next_trough, entered * np.exp(-1.2) / 20, rtol=1e-3)


def test_a_target_without_ipred_needs_no_endpoint_and_no_word_on_its_scale():
    model = pkdsl.parse(
        "$COMPARTMENTS c, other\n$THETA CL = 2\n$OMEGA ETA = 0.09\n$SIGMA ADD = 1\n"
        "$DES\nDADT(c) = -CL*EXP(ETA)/20*c\nDADT(other) = 0\n"
        "$ERROR\nY = LOG(c/20) + ADD\nIF (CMT == 2) Y = other + ADD"
    )
    rows = {"ID": 1, "TIME": [0, 1, 2], "AMT": [9, 0, 0], "CMT": [1, 1, 2], "DV": [None, 1, 1]}
    fit = pkdsl.fit(model, pd.DataFrame(rows), maxeval=0)
    table = chances(fit, "AUC(c/20) > 50")
    assert_allclose(table.probability, between(50, np.inf, DOSES / 2), atol=0.005)
    assert "logarithm" not in table.attrs["text"]
    assert "logarithm" in chances(fit, "AUC > 50", set={"CMT": 1}).attrs["text"]
    with pytest.raises(pkdsl.UsageError, match="say which to sample"):
        chances(fit, "AUC > 50")
