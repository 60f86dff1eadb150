"""Work on abbreviated code that needs no knowledge of the model."""
