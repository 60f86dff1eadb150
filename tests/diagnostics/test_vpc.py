import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import ndtr, ndtri

import pkdsl
from pkdsl.cli import main
from pkdsl.results.diagnostics.bins import binned
from pkdsl.results.diagnostics.measurements import measurements_of
from pkdsl.results.diagnostics.predictive import predictive_check

SCALED = """
$INPUT DOSE
$THETA K = 0.3
$OMEGA ETA = 0.1
$SIGMA EPS = 0.05
$ERROR LOG(Y) = LOG(DOSE) - K*TIME + ETA + EPS
"""


def table_of(fit, **options):
    return predictive_check(fit, **options).table


def rows_of(table, statistic):
    return table[table.statistic == statistic]


def test_the_figures_are_those_of_the_normal_distribution(line_data, at_truth):
    data = line_data(subjects=400)
    table = table_of(at_truth(data))
    for name, fraction in ("p5", 0.05), ("p50", 0.5), ("p95", 0.95):
        rows, z = rows_of(table, name), ndtri(fraction)
        assert_allclose(rows.observed, data.groupby("TIME").DV.quantile(fraction))
        assert_allclose(rows["median"], 10 - rows.middle + np.sqrt(5) * z, atol=0.06)
        error = np.sqrt(5 * fraction * (1 - fraction) / 400 * 2 * np.pi * np.exp(z * z))
        assert_allclose(rows.upper - rows.lower, 2 * 1.96 * error, rtol=0.12)


def test_the_bands_hold_the_observed_percentiles_at_the_nominal_rate(line_data, at_truth):
    fits = (at_truth(line_data(subjects=20, seed=k), seed=k) for k in range(80))
    table = pd.concat(table_of(fit, replicates=200) for fit in fits)
    assert table.observed.between(table.lower, table.upper).mean() == pytest.approx(0.95, abs=0.025)


def test_the_censored_fraction(line_data, at_truth):
    data = line_data(subjects=200)
    data = data.assign(CENS=(data.DV < 5).astype(int), DV=data.DV.clip(lower=5))
    table = table_of(at_truth(data))
    below = rows_of(table, "below")
    assert_allclose(below.observed, data.groupby("TIME").CENS.mean())
    assert_allclose(below["median"], ndtr((below.middle - 5) / np.sqrt(5)), atol=0.01)
    assert rows_of(table, "p50").observed.isna().tolist() == [False] * 4 + [True]


def test_correction_leaves_censored_values_out_of_data_and_replicates(line_data, at_truth):
    data = line_data(subjects=400)
    data = data.assign(CENS=(data.DV < 4).astype(int), DV=data.DV.clip(lower=4))
    medians = rows_of(table_of(at_truth(data), corrected=True), "p50")
    assert_allclose(medians.observed, data.query("CENS == 0").groupby("TIME").DV.median())
    assert medians["median"].iloc[-1] == pytest.approx(4 + np.sqrt(5) * ndtri(0.75), abs=0.02)


def test_several_limits_are_replaced_by_the_strictest(line_data, at_truth, caplog):
    data = line_data(subjects=100)
    limit = np.where(data.ID % 2, 4, 6)
    censored = data.assign(CENS=(limit > data.DV).astype(int), DV=data.DV.clip(lower=limit))
    below = rows_of(table_of(at_truth(censored)), "below")
    assert_allclose(below.observed, (data.DV < 6).groupby(data.TIME).mean())
    assert "range from 4 to 6" in caplog.text


def test_correction_takes_out_the_dose(line_data, at_truth):
    data = line_data(subjects=30).assign(DOSE=10.0, DV=lambda d: np.exp(d.DV / 5))
    factor = np.array([0.1, 1, 10])[data.ID % 3]
    mixed = data.assign(DOSE=data.DOSE * factor, DV=data.DV * factor)
    corrected = table_of(at_truth(mixed, SCALED), corrected=True)
    pd.testing.assert_frame_equal(corrected, table_of(at_truth(data, SCALED)))


def test_correction_shifts_predictions_of_both_signs(line_data, line_text, at_truth):
    data = line_data(times=(0, 10, 20))
    table = table_of(at_truth(data), corrected=True, bins=1)
    assert_allclose(table.observed, (data.DV - 10 + data.TIME).quantile([0.05, 0.5, 0.95]))


def test_strata(line_data, at_truth):
    data = line_data(subjects=30).assign(
        ARM=lambda d: np.where(d.ID > 10, "b", "a"), WT=lambda d: d.ID
    )
    fit = at_truth(data)
    medians = rows_of(table_of(fit, by="arm"), "p50")
    assert_allclose(medians.observed, data.groupby(["ARM", "TIME"]).DV.median())
    assert list(table_of(fit, by="WT").stratum.unique()) == [
        "WT 1 to 10",
        "WT 11 to 20",
        "WT 21 to 30",
    ]


def test_a_dose_is_a_stratum_for_the_samples_after_it(library):
    fit = library("saturable")
    names = table_of(fit, by="AMT", replicates=40).stratum.unique()
    assert list(names) == [f"AMT {dose:g} mg" for dose in sorted(set(fit.table.AMT.dropna()) - {0})]


def test_time_after_dose():
    model = pkdsl.parse("$COMPARTMENTS a\n$SIGMA E = 1\n$DES DADT(a) = -0.1*a\n$ERROR Y = a + E")
    data = pd.DataFrame(
        [
            (0, 1, 100, 2, 12, 0),
            (5, 0, 0, 0, 0, 0),
            (26, 0, 0, 0, 0, 0),
            (48, 0, 0, 0, 0, 0),
            (48, 1, 100, 0, 0, 0),
            (0, 4, 100, 0, 24, 1),
            (3, 0, 0, 0, 0, 0),
        ],
        columns=["TIME", "EVID", "AMT", "ADDL", "II", "SS"],
    )
    fit = pkdsl.fit(model, data.assign(ID=1, DV=50.0), maxeval=0)
    assert measurements_of(fit).axis("tad").values.tolist() == [5, 2, 24, 3]
    assert table_of(fit, against="TAD", bins=[0, 10, 30]).middle.unique().tolist() == [3, 24]


def test_endpoints_are_kept_apart(library):
    fit = library("effect_compartment")
    table = table_of(fit, replicates=40)
    assert list(table.endpoint.unique()) == ["DVID 1", "DVID 2"]
    second = table_of(fit, endpoint=2, replicates=40)
    pd.testing.assert_frame_equal(second, table[table.endpoint == "DVID 2"].reset_index(drop=True))


@pytest.mark.parametrize("subjects", [12, 100])
@pytest.mark.parametrize("planned", [(0.25, 0.5, 1, 2, 4, 8, 12, 24), (1, 2, 4, 12, 313, 314, 316)])
def test_automatic_bins_find_the_planned_times(planned, subjects):
    nominal = np.tile(planned, subjects)
    times = nominal + np.random.default_rng(1).uniform(-0.04, 0.04, len(nominal))
    assert [set(nominal[b.members]) for b in binned(times)] == [{time} for time in planned]


@given(
    st.lists(
        st.integers(0, 40).map(lambda k: k / 4) | st.floats(-1e3, 1e3), min_size=1, max_size=200
    ),
    st.none() | st.integers(1, 12),
)
def test_bins_hold_all_values_and_never_part_equal_ones(values, bins):
    x = np.array(values)
    found = binned(x, bins)
    assert sorted(np.concatenate([b.members for b in found])) == list(range(len(x)))
    assert all(b.start <= x[b.members].min() and x[b.members].max() <= b.end for b in found)
    assert sum(len(set(x[b.members])) for b in found) == len(set(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "NOPE"}, "no column NOPE"),
        ({"by": "ID"}, "too many for strata"),
        ({"against": "ID"}, "cannot be an axis"),
        ({"bins": 0}, "at least one bin"),
        ({"bins": [3, 1]}, "rising edges"),
        ({"bins": [50, 60]}, "no observation lies within"),
        ({"endpoint": 2}, "no endpoint 2"),
        ({"replicates": 5}, "at least 40"),
        ({"replicates": 10**9}, "fewer replicates"),
        ({"seed": -1}, "seed must be"),
        ({"out": "vpc.txt"}, "must end in"),
    ],
)
def test_refusals(line_data, at_truth, options, message):
    with pytest.raises(pkdsl.PkdslError, match=message):
        pkdsl.vpc(at_truth(line_data()), **options)


def test_the_command_writes_the_figure_and_its_numbers(library, tmp_path):
    folder = library("censored").save(tmp_path / "fit")

    def run(out, *more):
        arguments = ["vpc", folder, "--out", out, "--bins", "0,3,10,24", "--corrected", *more]
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    assert run(tmp_path / "v.png").exit_code == 0
    assert (tmp_path / "v.png").read_bytes().startswith(b"\x89PNG")
    table = pd.read_csv(tmp_path / "v.csv")
    assert list(table.statistic) == ["p5", "p50", "p95", "below"] * 3
    assert "exists" in run(tmp_path / "v.svg").output
    assert "is an input" in run(folder / "data.png", "--force").output
    assert not (folder / "data.png").exists()
