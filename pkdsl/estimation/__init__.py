"""Objectives, optimisers and the covariance step."""

from pkdsl.estimation.run import Estimate, conditional_estimates, estimate
from pkdsl.likelihood.options import Options

__all__ = ["Estimate", "Options", "conditional_estimates", "estimate"]
