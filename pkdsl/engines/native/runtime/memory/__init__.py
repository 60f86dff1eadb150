"""Raw memory for numba code: vectors, jets, and the record that says where everything is."""
