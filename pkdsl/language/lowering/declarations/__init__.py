"""Columns, compartments, parameters, settings and trained weights."""
