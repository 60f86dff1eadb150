"""One compartment whose volume has the eta, with log-normal errors.

Its logarithm is a linear mixed model, so its likelihood and posteriors have closed forms.
"""

import numpy as np
import pandas as pd
import pytest

import pkdsl

TEXT = """
$INPUT WT, SEX
$COMPARTMENTS central
$THETA
  K = (0, 0.1)
  TVV = (0, 20)
  POWER = 1
$OMEGA ETA = 0.09
$SIGMA ERR = 0.04
$PK
  V = TVV * (WT/70)**POWER * EXP(ETA)
  IF (SEX == "F") V = V * 0.8
  CL = K * V
$DES
  C = central / V
  DADT(central) = -K*central
$ERROR LOG(Y) = LOG(C) + ERR
$TABLE C
"""


@pytest.fixture(scope="session")
def edited():
    """The model, with pieces of its text replaced."""

    def model(*pairs):
        text = TEXT
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        return pkdsl.parse(text)

    return model


@pytest.fixture(scope="session")
def study():
    """Women are lighter, so the covariates are correlated."""
    random, rows = np.random.default_rng(3), []
    for subject in range(25):
        sex, weight = ("F", 45.0 + subject) if subject % 3 == 0 else ("M", 65.0 + 2 * subject)
        volume = 20 * weight / 70 * (0.8 if sex == "F" else 1) * random.lognormal(0, 0.3)
        rows.append((subject, 0, 100, np.nan, weight, sex))
        for time in (1, 6, 12):
            level = 100 / volume * np.exp(-0.1 * time) * random.lognormal(0, 0.2)
            rows.append((subject, time, 0, level, weight, sex))
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV", "WT", "SEX"])


@pytest.fixture(scope="session")
def fit(edited, study):
    return pkdsl.fit(edited(), study)
