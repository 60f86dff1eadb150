"""The solver of the differential equations between two events."""
