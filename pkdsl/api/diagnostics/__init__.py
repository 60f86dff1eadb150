"""The commands that check and compare fits."""
