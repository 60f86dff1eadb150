"""Estimators, and the search and the covariance step that they share."""

from pkdsl.estimation.contract import Estimate
from pkdsl.estimation.run import estimate
from pkdsl.likelihood.options import Options

__all__ = ["Estimate", "Options", "estimate"]
