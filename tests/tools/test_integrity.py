"""Intervals that rest only on what the samples say, and belong to the fit that shows them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import pkdsl
from pkdsl.results.analyses.intervals import stored_intervals
from pkdsl.tools.resampling import bootstrap as bootstrapping
from pkdsl.tools.runner import Journal

SAMPLES = 30


@pytest.mark.parametrize(
    ("effect", "blank"),
    [
        ("THETA*RARE", {"THETA"}),
        ("THETA*(1 - RARE)", {"THETA", "MU"}),  # without the reference group, only their sum shows
        ("(THETA + OWN)*RARE", {"THETA", "OWN"}),
    ],
)
def test_a_sample_without_the_rare_subjects_gives_no_value(one_way, effect, blank):
    data = one_way[1].assign(RARE=lambda d: (d.ID < 2) * 1)
    data["DV"] += 20 * (data.ID == 0)
    own = ", OWN = 4" * ("OWN" in effect)
    text = f"$INPUT RARE\n$THETA MU = 9, SHIFT = 1\n$OMEGA ETA = 1{own}\n$SIGMA ERR = 1\n"
    text += f"$ERROR Y = MU + {effect.replace('THETA', 'SHIFT')} + ETA + ERR"
    found = pkdsl.bootstrap(pkdsl.fit(pkdsl.parse(text), data), samples=SAMPLES, seed=1)
    blank = {name.replace("THETA", "SHIFT") for name in blank}
    drawn = (bootstrapping.resampled([np.arange(20)], 1, k + 1) for k in range(SAMPLES))
    lacking = np.array([subjects.min() >= 2 for subjects in drawn])
    assert lacking.any() and found.samples.converged.all()
    for name in found.intervals.index:
        assert list(found.samples[name].isna()) == list(lacking & (name in blank))
        assert found.intervals.sd[name] == pytest.approx(found.samples[name].std())
    assert f"{lacking.sum()} of {SAMPLES} samples say nothing of SHIFT" in " ".join(found.warnings)


def test_a_value_on_its_bound_counts(one_way):
    text = "$THETA MU = 9, SLOPE = (0, 0.1)\n$INPUT X\n$OMEGA ETA = 1\n$SIGMA ERR = 1\n"
    model = pkdsl.parse(text + "$ERROR Y = MU + SLOPE*X + ETA + ERR")
    data = one_way[1].assign(X=np.tile([0, 1, 2, 3], 20))
    slope = np.polyfit(data.X, data.DV, 1)[0]
    fit = pkdsl.fit(model, data.assign(DV=data.DV + (0.02 - slope) * data.X))
    slopes = pkdsl.bootstrap(fit, samples=SAMPLES, seed=1).samples.SLOPE
    assert slopes.notna().all() and slopes.min() < 1e-4


def during_refit(monkeypatch, number, action):
    real = bootstrapping._refit

    def refit(shared, sample):
        if sample == number:
            monkeypatch.setattr(bootstrapping, "_refit", real)
            action()
        return real(shared, sample)

    monkeypatch.setattr(bootstrapping, "_refit", refit)


@pytest.mark.parametrize("force", [False, True])
def test_old_results_stay_until_the_new_are_complete(one_way, tmp_path, monkeypatch, force):
    def interrupt():
        raise KeyboardInterrupt

    fit, options = one_way[2], {"threads": 1, "out": tmp_path}
    pkdsl.bootstrap(fit, samples=3, seed=1, **options)
    old = {path: path.read_bytes() for path in tmp_path.iterdir()}
    during_refit(monkeypatch, 3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        pkdsl.bootstrap(fit, samples=5, seed=2, force=True, **options)
    assert {path: path.read_bytes() for path in old} == old
    assert pkdsl.bootstrap(fit, samples=5, force=force, **options).seed == 2
    assert set(tmp_path.iterdir()) == set(old) and len(pd.read_csv(tmp_path / "samples.csv")) == 5


def test_a_run_whose_fit_is_replaced_meanwhile_writes_nothing(one_way, tmp_path, monkeypatch):
    folder = one_way[2].save(tmp_path / "fit")
    during_refit(monkeypatch, 3, lambda: one_way[2].save(folder, force=True))
    with pytest.raises(pkdsl.UsageError, match="another command"):
        pkdsl.bootstrap(folder, samples=5, threads=1)
    assert not (folder / "bootstrap").exists()


def test_a_journal_drops_altered_lines_and_those_of_another_run(tmp_path):
    path = tmp_path / "journal"
    other, own = Journal({"seed": 1}, path), Journal({"seed": 2}, path)
    other.add("a", 0.25), own.add("b", 0.5), own.add("c", 0.75)
    path.write_text(path.read_text().replace("0.75", "0.76"))
    assert Journal({"seed": 2}, path).results == {"b": 0.5}


@pytest.mark.parametrize("command", [pkdsl.bootstrap, pkdsl.sir])
def test_stored_intervals_count_only_unedited_and_for_their_own_fit(one_way, tmp_path, command):
    fit, folder = one_way[2], tmp_path / "run"
    found = command(fit, samples=5, seed=1, out=folder)
    bounds, warnings = stored_intervals(fit, folder)
    assert bounds["MU"] == tuple(found.intervals.loc["MU", ["lower", "upper"]])
    assert warnings == json.loads((folder / "summary.json").read_text())["warnings"]
    assert stored_intervals(pkdsl.fit(fit.model, one_way[1][4:], maxeval=0), folder) is None
    path = shutil.copytree(folder, tmp_path / "edited") / "intervals.csv"
    path.write_text(path.read_text().replace(repr(bounds["MU"][0]), "1"))
    assert stored_intervals(fit, path.parent) is None
