"""`KEPT`: values that one record leaves to the next, on top of any engine."""
