"""Statements and expressions, as SymPy code in single-assignment form."""
