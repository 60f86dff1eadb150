"""Changes to a model's text that keep the user's comments and layout."""
