"""The fit folder, and the command that writes it."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pandas.testing import assert_frame_equal
from studies import INTERCEPT, ORAL, by_subject, dosed, fit, oral_values

import pkdsl
from pkdsl.cli import main
from pkdsl.estimation.optimiser.iterations import Progress

VALUES = abs(oral_values(12))
DATA = dosed(VALUES)
NAMES = ["007", "7.0", "=A1", "a,b", 'say "x"', "é", "-3", "1e5", "x y", "nan0", "'q", "+1"]

FITS = {
    "plain": (ORAL + "$TABLE CL", DATA, {}),
    "evaluated": (ORAL, DATA, {"maxeval": 0}),
    "by another method": (ORAL, DATA, {"method": "FO"}),
    "pooled": (ORAL, DATA, {"method": "POOLED"}),
    "censored": (ORAL, dosed(VALUES, CENS=[0, 0, 0, 0, 1]), {}),
    "a loss": (ORAL + "$ESTIMATION LOSS = WMSE", DATA, {}),
    "odd text": (ORAL, DATA | {"ID": np.repeat(NAMES, 6), "NOTE": NAMES * 6}, {}),
    "ignored rows": (ORAL + "$IGNORE TIME == 4 AND ID == 3", DATA, {}),
    "on a bound": (INTERCEPT.format(1, 1, 1), by_subject([[1, 3], [4, 0], [2, 2]]), {}),
    "parameters named like columns": (
        "$THETA ofv = 1\n$OMEGA OBJ = 1\n$SIGMA iteration = 1\n$ERROR Y = ofv + OBJ + iteration",
        by_subject(VALUES + np.arange(12)[:, None]),
        {},
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_a_folder_holds_the_whole_fit(name, tmp_path):
    text, data, options = FITS[name]
    found = fit(text, data, **options)
    loaded = pkdsl.load_fit(found.save(tmp_path / "run"))
    assert loaded.result == found.result and repr(loaded) == repr(found)
    for table in ("parameters", "table", "etas", "trace", "covariance"):
        if getattr(found, table) is not None:
            assert_frame_equal(getattr(loaded, table), getattr(found, table), check_exact=True)
    assert len(loaded.etas.columns) == 2 + len(found.model.etas)
    assert loaded.etas["OBJ"].sum() == pytest.approx(found.ofv)
    assert loaded.trace["ofv"].iloc[-1] == pytest.approx(found.ofv, abs=1e-4)


@pytest.mark.parametrize("name", FITS)
def test_the_saved_model_gives_the_same_ofv(name, tmp_path):
    text, data, options = FITS[name]
    found = fit(text, data, out=tmp_path / "run", **options)
    again = pkdsl.fit(tmp_path / "run" / "model.pkm", tmp_path / "run" / "data.csv", maxeval=0)
    assert again.ofv == pytest.approx(found.ofv, abs=1e-4)


def test_the_result_is_strict_json_with_the_agreed_keys(tmp_path):
    fit(ORAL, DATA, maxeval=0, out=tmp_path / "run")
    result = json.loads((tmp_path / "run" / "result.json").read_text(), parse_constant=pytest.fail)
    keys = "format pkdsl method engine converged message ofv aic bic subjects observations"
    assert set(result) >= {*keys.split(), "iterations", "networks", "seconds", "warnings"}
    assert list(result["theta"]) == ["TVKA", "TVCL", "TVV"]
    assert result["theta"]["TVKA"] == {"estimate": 1.2, "se": None, "fixed": False}


class TestDamage:
    @pytest.fixture
    def folder(self, tmp_path):
        return fit(ORAL, DATA).save(tmp_path / "run")

    @pytest.mark.parametrize("name", ["result.json", "table.csv", "etas.csv", "covariance.csv"])
    @pytest.mark.parametrize("kept", [0, 0.5])
    def test_a_file_that_is_cut_short(self, folder, name, kept):
        lines = (folder / name).read_text().splitlines(keepends=True)
        (folder / name).write_text("".join(lines[: int(kept * len(lines))]))
        with pytest.raises(pkdsl.UsageError, match="fit again"):
            pkdsl.load_fit(folder)

    @pytest.mark.parametrize("name", ["result.json", "model.pkm", "data.csv", "etas.csv"])
    def test_a_file_that_is_missing(self, folder, name):
        (folder / name).unlink()
        with pytest.raises(pkdsl.PkdslError, match=name):
            pkdsl.load_fit(folder)

    @pytest.mark.parametrize(
        ("name", "old", "new"),
        [
            ("model.pkm", "(0, ", "(0, 1"),
            ("model.pkm", "C*(1", "2*C*(1"),
            ("data.csv", ",100", ",50"),
        ],
    )
    def test_an_edited_model_or_data_no_longer_belongs_to_the_results(self, folder, name, old, new):
        (folder / name).write_text((folder / name).read_text().replace(old, new, 1))
        with pytest.raises(pkdsl.UsageError, match="edited"):
            pkdsl.load_fit(folder)

    def test_a_new_comment_or_new_line_ends_do_no_harm(self, folder):
        for name, added in (("model.pkm", "; accepted\n"), ("data.csv", "")):
            (folder / name).write_text((folder / name).read_text() + added, newline="\r\n")
        assert pkdsl.load_fit(folder).converged


class TestCommand:
    @pytest.fixture
    def run(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "oral.pkm").write_text(ORAL)
        pd.DataFrame(DATA).to_csv("data.csv", index=False)
        return lambda *words: CliRunner().invoke(main, ["fit", "oral.pkm", "data.csv", *words])

    @pytest.mark.parametrize(
        ("words", "status"), [((), 0), (("--maxeval", "0"), 0), (("--maxeval", "2"), 1)]
    )
    def test_the_status_says_whether_it_converged(self, run, words, status):
        result = run("--out", "run", *words)
        assert result.exit_code == status
        assert result.stdout.strip() == repr(pkdsl.load_fit("run"))
        assert ("not converged" in result.stderr) == bool(status)

    def test_bad_input_writes_nothing(self, run, tmp_path):
        (tmp_path / "data.csv").write_text("ID,TIME,DV\n1,0,high\n")
        result = run()
        assert (result.exit_code, result.stdout) == (2, "")
        assert {path.name for path in tmp_path.iterdir()} == {"oral.pkm", "data.csv"}

    def test_an_earlier_fit_is_replaced_only_by_force_and_then_wholly(self, run, tmp_path):
        assert run("--out", "run").exit_code == 0
        assert run("--out", "run", "--no-cov").exit_code == 2
        assert pkdsl.load_fit("run").covariance is not None
        assert run("--out", "run", "--no-cov", "--force").exit_code == 0
        assert pkdsl.load_fit("run").covariance is None

    def test_without_out_each_fit_takes_the_next_folder(self, run, tmp_path):
        run(), run()
        assert sorted(path.suffix for path in tmp_path.glob("oral*.fit*")) == [".fit1", ".fit2"]

    def test_ctrl_c_writes_the_best_so_far(self, run, monkeypatch):
        advance = Progress.advance

        def interrupted(progress, point):
            advance(progress, point)
            if progress.iterations == 2:
                raise KeyboardInterrupt

        monkeypatch.setattr(Progress, "advance", interrupted)
        assert run("--out", "run").exit_code == 1
        found = pkdsl.load_fit("run")
        assert "interrupted" in found.message and found.ofv < found.trace["ofv"][0]
