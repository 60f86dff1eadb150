"""Recursive variables: those whose value NONMEM keeps from one record to the next."""
