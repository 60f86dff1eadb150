"""`pkdsl search`: from data, or from a user's model, to the model that the data support best.

A `space` says which models there are and writes each as text. The `steps` and the `stepwise`
selection propose changes, the `ledger` has them fitted and ranks them, and `run` goes round.
"""
