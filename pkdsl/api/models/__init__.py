"""The commands that show models, and take them in and out."""
