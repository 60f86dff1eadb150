"""The portable runtime: what a generated module needs beside its model's equations.

The `scipy` and `torch` engines run it, and an exported module includes its source. So it needs no
library but NumPy, and no two of its files may define the same name. An array's first axis holds
*tasks*: subjects, each with its etas, that are solved together.
"""
