"""Carrying out the plans of a batch of tasks, on the arrays of any backend."""
