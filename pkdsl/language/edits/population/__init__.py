"""Edits of a population model: its covariates, etas and residual errors."""
