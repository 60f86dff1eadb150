"""The report advises another method only on an exact likelihood that can be trusted."""

import pytest

import pkdsl
from pkdsl.tools import approximation


@pytest.fixture(scope="module")
def theophylline(tmp_path_factory):
    folder = pkdsl.examples("theophylline", out=tmp_path_factory.mktemp("exact") / "theo")
    return pkdsl.fit(folder / "model.pkm", folder / "data.csv")


def test_integrals_that_do_not_settle_give_no_figure_and_no_advice(theophylline, monkeypatch):
    figure = approximation.exact_check(theophylline).ofv
    exact = pkdsl.fit(theophylline, method="QUADRATURE", maxeval=0)
    assert float(figure.split()[0]) == pytest.approx(exact.ofv, abs=0.2)
    monkeypatch.setattr(approximation, "UNSETTLED", 1e-9)
    found = approximation.exact_check(theophylline)
    assert found == ("not known: the subjects' integrals did not settle", [])
