"""Draws of what no residual error gives: the families, Markov chains and event times."""
