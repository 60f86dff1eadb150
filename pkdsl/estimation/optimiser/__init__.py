"""The local search for a minimum of the OFV."""
