"""The bootstrap, SIR and cross-validation."""
