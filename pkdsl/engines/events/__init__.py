"""The order of a subject's events: every dosing rule, written once.

Lags, durations and bioavailability depend on etas, so `schedule` runs anew at each evaluation. It
turns records into a *plan*: simple steps that an engine carries out. Times and amounts in a plan
are *registers*, each a constant, a static of the model, or arithmetic on two earlier registers. An
engine repeats that arithmetic in its own kind of number, and so has every derivative.

The native engine compiles these files with numba, and exported modules include their source: they
are plain Python on NumPy arrays, and allocate nothing outside `empty_plan`.
"""
