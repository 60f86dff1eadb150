"""Trained networks as NumPy functions, their shapes, and the limits on their use."""
