import numpy as np
import pandas as pd
import pytest

import pkdsl

ONE_WAY = """
$THETA MU = 5
$OMEGA ETA = 1
$SIGMA ERR = 1
$ERROR Y = MU + ETA + ERR
"""


@pytest.fixture(scope="session")
def one_way():
    """A balanced one-way layout, whose estimates have a closed form. A subject is a row."""
    stream = np.random.default_rng(7)
    values = 10 + 2 * stream.standard_normal((20, 1)) + stream.standard_normal((20, 4))
    data = pd.DataFrame({"ID": np.arange(20).repeat(4), "TIME": 0.0, "DV": values.ravel()})
    data["ARM"] = np.where(data.ID < 5, "low", "high")
    data["WT"] = 60.0 + data.ID
    return values, data, pkdsl.fit(pkdsl.parse(ONE_WAY), data)


@pytest.fixture(scope="session")
def theophylline(tmp_path_factory):
    """A fit folder. Tests write elsewhere."""
    folder = tmp_path_factory.mktemp("theophylline")
    pkdsl.examples("theophylline", out=folder)
    pkdsl.fit(folder / "model.pkm", folder / "data.csv", out=folder / "fit")
    return folder / "fit"
