"""Fit folders as the first release wrote them, less their figures. They are never written again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pkdsl

HERE = Path(__file__).parent
FOLDERS = ["plain", "network", "network/distill/best", "bootstrapped"]


@pytest.fixture
def copy(tmp_path):
    return lambda name: Path(shutil.copytree(HERE / name, tmp_path / "fit"))


@pytest.mark.parametrize("name", FOLDERS)
def test_it_opens_whole(copy, name):
    folder = copy(name)
    stored, fit = json.loads((folder / "result.json").read_text()), pkdsl.load_fit(folder)
    assert fit.ofv == stored["ofv"] and fit.converged
    assert fit.parameters.se["TVV"] == stored["theta"]["TVV"]["se"]
    assert (len(fit.table), len(fit.etas), len(fit.covariance)) == (40, 8, len(fit.parameters))
    assert list(fit.networks) == list(stored["networks"])

    assert pkdsl.fit(folder, maxeval=0).ofv == pytest.approx(stored["ofv"], abs=1e-3)
    simulated = pkdsl.simulate(folder, folder / "data.csv", typical=True)
    observed = (fit.table.AMT == 0).to_numpy()
    assert list(simulated.PRED[observed]) == pytest.approx(list(fit.table.PRED[observed]), rel=1e-4)
    assert pkdsl.vpc(folder, replicates=40).table.observed.notna().any()


def test_the_report_shows_its_bootstrap_and_sir(copy):
    folder = copy("bootstrapped")
    html = pkdsl.report(folder, replicates=40).html
    for name in ("bootstrap", "sir"):
        row = pd.read_csv(folder / name / "intervals.csv", index_col="parameter").loc["TVCL"]
        assert f"{row.lower:.4g} to {row.upper:.4g}" in html


@pytest.mark.parametrize("name", ["plain", "network", "bootstrapped"])
def test_force_replaces_all_of_it(copy, name):
    folder = copy(name)
    again = pkdsl.fit(HERE / "plain", out=folder, force=True, cov=False)
    assert again.ofv == pytest.approx(pkdsl.load_fit(HERE / "plain").ofv, abs=1e-3)
    # These candidate models have no checksums to show that they were not edited.
    kept = set(folder.glob("distill/models/*.edited.pkm"))
    assert len(kept) == len(list(HERE.glob(f"{name}/distill/models/*")))
    left = {path.name for path in folder.rglob("*") if path.is_file() and path not in kept}
    assert left == {
        "model.pkm",
        "data.csv",
        "result.json",
        "table.csv",
        "etas.csv",
        "trace.csv",
        "parameters.csv",
    }


@pytest.mark.parametrize("keys", ["ofv", "bic", "theta TVCL estimate", "omega ETA_CL se"])
def test_an_edited_figure_shows_without_a_checksum(copy, keys):
    path = copy("plain") / "result.json"
    entry = result = json.loads(path.read_text())
    *outer, last = keys.split()
    for key in outer:
        entry = entry[key]
    entry[last] *= 1.001
    path.write_text(json.dumps(result))
    with pytest.raises(pkdsl.UsageError, match=r"result\.json has been edited"):
        pkdsl.load_fit(path.parent)
