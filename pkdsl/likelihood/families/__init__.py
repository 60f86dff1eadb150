"""The likelihood of one observation."""
