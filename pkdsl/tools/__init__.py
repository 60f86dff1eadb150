"""Analyses that take many fits or evaluations."""
