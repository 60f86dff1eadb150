"""Predictive checks of categories, counts and events."""
