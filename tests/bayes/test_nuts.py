"""NUTS through the product, against posteriors that are known in closed form or by a grid."""

import json
import signal
import sys
from _thread import interrupt_main

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from nuts import model_with_priors
from reference import CASES, needs_cases
from scipy import stats
from studies import INTERCEPT, ORAL, by_subject, dosed, fit, oral_values

import pkdsl
from pkdsl.cli import main
from pkdsl.errors import UsageError
from pkdsl.estimation.sampling import chains, libraries, schedule
from pkdsl.likelihood.posterior.density import Density

pytest.importorskip("nutpie")

RANDOM = np.random.default_rng(3)
VALUES = 5 + RANDOM.normal(0, 0.4, (6, 1)) + RANDOM.normal(0, 0.5, (6, 2))
HIERARCHY = (
    INTERCEPT.format(4, 1, "0.25 FIX") + "$PRIOR\nMU ~ NORMAL(3, 2)\nSD(ETA) ~ HALFNORMAL(1)\n"
)
NUTS = {"method": "NUTS", "chains": 2, "draws": 500}


def check_moments(found, grid, log_density):
    weights = np.exp(log_density - log_density.max())
    weights /= weights.sum()
    mean = np.sum(weights * grid)
    sd = np.sqrt(np.sum(weights * (grid - mean) ** 2))
    assert found.mean() == pytest.approx(mean, abs=0.15 * sd)
    assert found.std() == pytest.approx(sd, rel=0.15)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nuts")
    (folder / "m.pkm").write_text(ORAL + "$PRIOR TVKA ~ LOGNORMAL(0.3, 0.5)\n")
    pd.DataFrame(dosed(oral_values(10))).to_csv(folder / "d.csv", index=False)
    files = [str(folder / name) for name in ("m.pkm", "d.csv", "fit")]
    options = ["--method", "nuts", "--chains", "3", "--draws", "600", "--out", files[2]]
    ran = CliRunner().invoke(main, ["fit", *files[:2], *options])
    assert ran.exit_code == 0 and "R-hat" in ran.stdout
    return folder / "fit"


def test_a_funnel_has_the_posterior_of_a_grid():
    """The variance's optimum is near 0, where a centred sampler would stick."""
    fitted = fit(HIERARCHY, by_subject(VALUES), method="NUTS")
    mu, sd = np.meshgrid(np.linspace(2, 8, 300), np.linspace(0.005, 3, 300))
    density = stats.norm.logpdf(mu, 3, 2) + stats.halfnorm.logpdf(sd)
    for mean in VALUES.mean(axis=1):
        density += stats.norm.logpdf(mean, mu, np.sqrt(sd**2 + 0.25 / 2))
    assert fitted.converged
    check_moments(fitted.draws["MU"], mu, density)
    check_moments(fitted.draws["ETA"] ** 0.5, sd, density)


def test_censored_and_likelihood_rows_without_etas():
    text = """
    $INPUT KIND
    $THETA MU = 1
    $SIGMA EPS = 1 FIX
    $PRIOR MU ~ NORMAL(0, 2)
    $ERROR
      IF (KIND == 0) Y = MU + EPS
      IF (KIND == 1) LIKELIHOOD = DV*EXPIT(MU) + (1 - DV)*EXPIT(-MU)
    """
    data = by_subject([[0.7, 0.2, 1, 1, 0]], KIND=[0, 0, 1, 1, 1], CENS=[0, 1, 0, 0, 0])
    mu = np.linspace(-5, 5, 1000)
    density = stats.norm.logpdf(mu, 0, 2) + stats.norm.logpdf(0.7, mu) + stats.norm.logcdf(0.2, mu)
    density += 2 * stats.logistic.logcdf(mu) + stats.logistic.logcdf(-mu)
    check_moments(fit(text, data, method="NUTS").draws["MU"], mu, density)


def test_a_mixture_has_the_posterior_of_a_grid():
    text = """
    $THETA LOW = (0, 0.3, 1), GAP = (0, 2)
    $OMEGA ETA = 0.3 FIX
    $SIGMA EPS = 0.2 FIX
    $MIXTURE GROUP low = LOW, high = 1 - LOW
    $PRIOR GAP ~ NORMAL(2, 1)
    $ERROR
      Y = ETA + EPS
      IF (GROUP == "high") Y = GAP + 2*ETA + EPS
    """
    values = np.array([-0.9, -0.2, 0.1, 0.4, 0.8, 1.3, 1.9, 2.4, 3.1, 4.0])
    low, gap = np.meshgrid(np.linspace(0.002, 0.998, 250), np.linspace(0.01, 6, 300))
    density = stats.norm.logpdf(gap, 2, 1)
    for y in values:
        classes = stats.norm.pdf(y, 0, 0.5**0.5), stats.norm.pdf(y, gap, 1.4**0.5)
        density += np.log(low * classes[0] + (1 - low) * classes[1])
    fitted = fit(text, by_subject(values[:, None]), method="NUTS", chains=2)
    assert fitted.converged and fitted.etas["GROUP"][[0, 9]].tolist() == ["low", "high"]
    check_moments(fitted.draws["LOW"], low, density)
    check_moments(fitted.draws["GAP"], gap, density)


def test_simulation_based_calibration():
    """Each truth is drawn from the prior, so its rank among its posterior's draws is uniform
    (Talts and others, 2018)."""
    text = """
    $THETA CL = (0, 1)
    $OMEGA ETA = 0.1
    $SIGMA EPS = 0.1
    $PRIOR
      CL ~ LOGNORMAL(0, 0.3)
      SD(ETA) ~ HALFNORMAL(0.4)
      EPS ~ INVWISHART(10, 0.05)
    $ERROR Y = 3*EXP(-CL*EXP(ETA)*TIME) + EPS
    """
    random, times, ranks = np.random.default_rng(1), np.array([0.5, 1.5]), []
    for seed in range(60):
        truth = [random.lognormal(0, 0.3), random.normal(0, 0.4) ** 2, 0.5 / random.chisquare(10)]
        rates = truth[0] * random.lognormal(0, truth[1] ** 0.5, (4, 1))
        values = 3 * np.exp(-rates * times) + random.normal(0, truth[2] ** 0.5, (4, 2))
        draws = fit(text, by_subject(values, times), **NUTS | {"chains": 1}, seed=seed).draws
        ranks.append((draws[["CL", "ETA", "EPS"]] < truth).mean())
    assert stats.kstest(np.array(ranks), "uniform").pvalue.min() > 0.01


@needs_cases
@pytest.mark.parametrize("name", ["theophylline", "michaelis_menten"])
def test_the_long_runs_of_stan(name):
    case = CASES / "bayes" / name
    fitted = pkdsl.fit(pkdsl.parse(model_with_priors(case)), case / "data.csv", method="NUTS")
    expected = json.loads((case / "expected.json").read_text())["long_run"]["posterior"]
    expected = pd.DataFrame(expected)[fitted.parameters.index].T
    assert fitted.converged and fitted.parameters["ess"].min() > 1000
    for own, theirs in (("estimate", "mean"), ("se", "sd")):
        assert (abs(fitted.parameters[own] - expected[theirs]) < 0.2 * expected["sd"]).all()


def test_the_folder_has_the_draws_and_their_summary(folder):
    import arviz

    fitted, draws = pkdsl.load_fit(folder), pd.read_csv(folder / "draws.csv")
    table = fitted.parameters
    assert list(draws) == ["chain", "draw", *table.index]
    assert draws["chain"].max() == 3 and draws["draw"].max() == fitted.result["sampling"]["draws"]
    np.testing.assert_allclose(table["estimate"], draws[table.index].mean())
    np.testing.assert_allclose(table["se"], draws[table.index].std())
    np.testing.assert_allclose(table["upper"], draws[table.index].quantile(0.975))
    theirs = arviz.summary(fitted.posterior, round_to="none")
    np.testing.assert_allclose(table[["rhat", "ess"]], theirs[["r_hat", "ess_bulk"]])


def test_the_folder_spells_out_its_priors_and_stands_alone(folder):
    fitted = pkdsl.load_fit(folder)
    assert {name for prior in fitted.model.priors for name in prior.names} == {
        *fitted.parameters.index
    }
    assert "TVKA ~ LOGNORMAL(0.3, 0.5)" in fitted.model.text
    again = pkdsl.fit(folder / "model.pkm", folder / "data.csv", maxeval=0)
    assert again.model.priors == fitted.model.priors
    assert again.ofv == pytest.approx(fitted.ofv, abs=5 * fitted.result["ofv_se"] + 0.01)
    assert "R-hat" in pkdsl.report(fitted, replicates=40).html


def test_a_simulation_takes_its_estimates_from_the_draws(folder):
    fitted = pkdsl.load_fit(folder)
    options = {"dose": 100, "times": [4], "subjects": 1, "typical": True, "replicates": 20}
    rows = pkdsl.simulate(folder, uncertainty=True, seed=1, **options).query("TIME == 4")
    ka, cl, v = fitted.draws[["TVKA", "TVCL", "TVV"]].to_numpy().T
    possible = 100 * ka / (v * ka - cl) * (np.exp(-4 * cl / v) - np.exp(-4 * ka))
    assert rows["IPRED"].nunique() > 15
    assert abs(rows["IPRED"].to_numpy()[:, None] - possible).min(axis=1).max() < 1e-9


def test_a_sampled_fit_as_prior_keeps_its_means_and_sds(folder):
    earlier = pkdsl.load_fit(folder)
    once = pkdsl.fit(folder, prior=folder, method="FOCEI", maxeval=0)
    twice = pkdsl.fit(once.model, folder / "data.csv", prior=folder, maxeval=0)
    assert twice.model.text.count("from an earlier fit") == 1
    df, centre = next(p.arguments for p in twice.model.priors if p.names == ("ETA_CL",))
    table = earlier.parameters
    prior = stats.invgamma(df / 2, scale=df * centre / 2)
    np.testing.assert_allclose(
        [prior.mean(), prior.std()], list(table.loc["ETA_CL", ["estimate", "se"]]), rtol=1e-6
    )


def test_the_bootstrap_samples_each_of_its_studies():
    fitted = fit(HIERARCHY, by_subject(VALUES), **NUTS)
    refits = pkdsl.bootstrap(fitted, samples=3, seed=1).samples
    assert refits["converged"].all() and refits["MU"].nunique() == 3
    assert abs(refits["MU"] - VALUES.mean()).max() < 1


def test_steady_state_and_occasions_agree_with_the_optimum_of_rich_data():
    text = """
    $COMPARTMENTS central
    $THETA TVCL = (0, 2), V = (0, 20)
    $OMEGA ETA = 0.1
    $OMEGA PER OCC KAPPA = 0.05
    $SIGMA EPS = 0.02
    $DES DADT(central) = -TVCL*EXP(ETA + KAPPA)/V*central
    $ERROR LOG(Y) = LOG(central/V) + EPS
    """
    random, ages = np.random.default_rng(1), np.array([0, 1, 5, 11])
    rates = 0.1 * np.exp(random.normal(0, 0.3, (20, 1, 1)) + random.normal(0, 0.2, (20, 2, 1)))
    values = 4 * np.exp(-rates * ages + random.normal(0, 0.1, (20, 2, 4))) / -np.expm1(-12 * rates)
    dosed_at = np.tile(ages == 0, 2)
    doses = {"AMT": 100 * dosed_at, "SS": 1 * dosed_at, "II": 12 * dosed_at}
    data = by_subject(
        values.reshape(20, 8), [*ages, *ages + 100], OCC=np.repeat([1, 2], 4), **doses
    )
    text += "$INPUT OCC LOCF"
    optimum, sampled = fit(text, data).parameters, fit(text, data, **NUTS).parameters
    assert (abs(sampled["estimate"] - optimum["estimate"]) < 0.7 * sampled["se"]).all()
    assert (sampled["lower"] < [2.5, 25, 0.09, 0.04, 0.01]).all()
    assert (sampled["upper"] > [2.5, 25, 0.09, 0.04, 0.01]).all()


def test_a_network_is_sampled_with_its_weights():
    """The curve is linear in them, so its posterior is close to the optimum's normal one."""
    random, times = np.random.default_rng(2), np.linspace(0.5, 6, 12)
    values = np.sin(times / 2) + random.normal(0, 0.2, (6, 1)) + random.normal(0, 0.1, (6, 12))
    text = "$OMEGA ETA = 0.1\n$SIGMA EPS = 0.1\n$ERROR\nF = NN(TIME)\nY = F + ETA + EPS"
    fitted = fit(text, by_subject(values, times), **NUTS)
    curve = fitted.network("F", times)
    assert fitted.converged and fitted.draws.shape[1] > 20
    expected = fit(text, by_subject(values, times)).network("F", times)
    assert (abs(curve["output"] - expected["output"]) < 0.4 * expected["se"]).all()
    np.testing.assert_allclose(curve["se"], expected["se"], rtol=0.3)


def test_the_draws_depend_on_the_seed_alone(monkeypatch):
    from distributed import Client

    def draws(**options):
        return fit(HIERARCHY, by_subject(VALUES), **NUTS, **options).draws

    first = draws(threads=1)
    monkeypatch.setattr(chains, "WORTH_THREADS", 0)
    assert first.equals(draws(threads=2)) and not first.equals(draws(seed=1))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with Client(processes=False, n_workers=1, set_as_default=False, **loopback) as client:
        assert first.equals(draws(scheduler=client))


def test_a_cliff_diverges_at_any_step():
    text = "$THETA MU = 1\n$PRIOR MU ~ NORMAL(0, 1)\n$ERROR LOGLIKELIHOOD = LOG(MU)/100"
    fitted = fit(text, by_subject([[1]]), **NUTS)
    assert not fitted.converged and fitted.result["stop_reason"] == "divergences"


def test_divergences_that_come_only_while_sampling_on_get_smaller_steps_too():
    random, asked = np.random.default_rng(0), []

    def run(posterior, tasks):
        asked.append((tasks[0].target_acceptance, tasks[0].start is not None))
        apart, diverges = 1.0 * (len(asked) == 1), np.full(500, len(asked) == 2)
        columns = (random.normal(k * apart, 1, (500, 4)) for k in range(len(tasks)))
        return [chains.Draws(c[:, :3], c[:, 3], diverges, np.zeros(1)) for c in columns]

    posterior = chains.Posterior(pkdsl.parse(HIERARCHY), None, None, None, None)
    sample = schedule.draw(posterior, 2, 500, 0, run)
    assert asked == [(0.8, False), (0.8, True), (0.95, False)]
    assert sample.verdict()[0].is_success and sample.size == 1000


def test_chains_in_two_modes_sample_on_and_do_not_converge(monkeypatch):
    def on_either_side(run, seed):
        return np.array([0.5 - 140.0 * (run._chain.seed % 2)])

    monkeypatch.setattr(chains._Run, "_start", on_either_side)
    text = "$THETA MU = 1\n$SIGMA EPS = 0.001 FIX\n$ERROR Y = ABS(MU) + EPS"
    fitted = fit(text, by_subject([[1, 1, 1, 1, 1]]), method="NUTS", chains=6, draws=50)
    assert fitted.result["stop_reason"] == "chains_disagree" and "for MU" in fitted.message
    assert fitted.result["sampling"]["draws"] == 100


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("iterations", [50, 1500])
def test_ctrl_c_keeps_the_draws_so_far(monkeypatch, tmp_path, iterations):
    calls, values_at = iter(range(10**9)), Density.values_at

    def interrupting(self, variables):
        if next(calls) == iterations:
            interrupt_main()
        return values_at(self, variables)

    monkeypatch.setattr(Density, "values_at", interrupting)
    monkeypatch.setattr(chains, "WARM_UP", 1000 if iterations > 1000 else 10**6)
    fit(HIERARCHY, by_subject(VALUES), **NUTS | {"draws": 10**6}, threads=1, out=tmp_path / "f")
    fitted = pkdsl.load_fit(tmp_path / "f")
    assert not fitted.converged and "interrupted" in fitted.message
    assert fitted.draws is None if iterations < 1000 else 490 < len(fitted.draws) < 10**6


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    libraries.optional.cache_clear()
    monkeypatch.setitem(sys.modules, "nutpie", None)
    with pytest.raises(UsageError, match=r'pip install "pkdsl\[bayes\]"'):
        fit(HIERARCHY, by_subject(VALUES), method="NUTS")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 100}, "are for --method NUTS"),
        ({"method": "NUTS", "starts": 3}, "does not go with NUTS"),
        ({"method": "NUTS", "chains": 0}, "chains must be a whole number"),
        ({"method": "NUTS", "draws": 2.5}, "draws must be a whole number"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        fit(HIERARCHY, by_subject(VALUES), **options)
