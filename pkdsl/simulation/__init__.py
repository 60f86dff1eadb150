"""Simulated studies, exposure under a regimen, and forecasts for patients."""
