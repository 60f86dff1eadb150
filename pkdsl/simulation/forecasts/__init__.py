"""A patient's etas, given that patient's own samples."""
