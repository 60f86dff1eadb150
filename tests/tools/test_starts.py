import math

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import pkdsl
from pkdsl.cli import main
from pkdsl.estimation import Options
from pkdsl.tools.fitting import starts

TIMES = np.linspace(0, 30, 100)
NOISE = 0.05 * np.random.default_rng(1).standard_normal(100)
WAVE = {"ID": np.ones(100), "TIME": TIMES, "X": TIMES, "DV": np.sin(3 * TIMES) + NOISE}
MODEL = pkdsl.parse("$INPUT X\n$THETA W = (0, 1)\n$SIGMA ERR = 1\n$ERROR Y = SIN(W*X) + ERR")
"""A fit scans the periods of a wave in time by itself, but not those of one in a covariate."""


def test_other_starts_leave_a_local_minimum(tmp_path):
    alone, several = pkdsl.fit(MODEL, WAVE), pkdsl.fit(MODEL, WAVE, starts=30, out=tmp_path / "fit")
    assert abs(alone.parameters.estimate["W"] - 3) > 1
    assert several.parameters.estimate["W"] == pytest.approx(3, abs=0.02)
    summary = several.result["starts"]
    assert summary["ofvs"][0] == alone.ofv
    assert summary["ofvs"][summary["best"] - 1] == pytest.approx(several.ofv, abs=1e-6)
    assert summary["reached_best"] == sum(ofv < several.ofv + 0.01 for ofv in summary["ofvs"])
    assert pkdsl.load_fit(tmp_path / "fit").result["starts"] == summary
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]
    assert pkdsl.fit(MODEL, WAVE, starts=30, threads=1).result["starts"] == summary
    assert pkdsl.fit(MODEL, WAVE, starts=30, seed=5).result["starts"]["ofvs"] != summary["ofvs"]


def test_the_users_own_start_wins_a_tie(theophylline, tmp_path):
    model, data = (str(theophylline.parent / name) for name in ("model.pkm", "data.csv"))
    result = CliRunner().invoke(main, ["fit", model, data, "--starts=4", f"--out={tmp_path}/f"])
    assert "4 starts: 4 converged, and 4 reached this optimum" in result.stdout
    assert (tmp_path / "f/model.pkm").read_text() == (theophylline / "model.pkm").read_text()


def stop_after(count, error, monkeypatch):
    real, calls = starts._fit_from, []

    def fit_from(problem, number):
        if len(calls) == count:
            raise error
        calls.append(number)
        return real(problem, number)

    monkeypatch.setattr(starts, "_fit_from", fit_from)
    return calls


def test_ctrl_c_keeps_the_best_so_far(monkeypatch):
    stop_after(3, KeyboardInterrupt, monkeypatch)
    fit = pkdsl.fit(MODEL, WAVE, starts=30, threads=1)
    assert fit.ofv < min(fit.result["starts"]["ofvs"]) + starts.SAME_OFV
    assert "interrupted: this is the best of 3 starts, not of 30" in fit.warnings


def test_a_run_that_died_resumes(monkeypatch, tmp_path):
    whole = pkdsl.fit(MODEL, WAVE, starts=8).result["starts"]
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        stop_after(5, MemoryError, patch)
        pkdsl.fit(MODEL, WAVE, starts=8, threads=1, out=tmp_path / "fit")
    calls = stop_after(8, MemoryError, monkeypatch)
    assert pkdsl.fit(MODEL, WAVE, starts=8, out=tmp_path / "fit").result["starts"] == whole
    assert len(calls) == 3


@given(
    bounds=st.sampled_from([(0, 1), (0, math.inf), (-math.inf, 2), (-math.inf, math.inf)]),
    value=st.floats(0, 1),
    number=st.integers(2, 1000),
)
def test_a_start_keeps_to_its_bounds_and_leaves_fixed_values(bounds, value, number):
    text = f"$THETA A = ({bounds[0]}, {value}, {bounds[1]}) B = 3 FIX\n$ERROR Y = A + B"
    moved, fixed = starts.start(pkdsl.parse(text), Options(), number)[0].thetas
    assert bounds[0] <= moved.value <= bounds[1] and fixed.value == 3


@pytest.mark.parametrize(
    "options", [{"starts": 0}, {"starts": 3, "maxeval": 0}, {"scheduler": "tcp://127.0.0.1:1"}]
)
def test_options_that_make_no_sense_are_refused(options):
    with pytest.raises(pkdsl.UsageError, match="starts"):
        pkdsl.fit(MODEL, WAVE, **options)
