"""The commands that predict from a model."""
