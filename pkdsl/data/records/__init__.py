"""From plain columns to validated doses, observations and covariates."""
