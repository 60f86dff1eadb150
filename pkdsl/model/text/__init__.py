"""Models and expressions as text for people to read."""
