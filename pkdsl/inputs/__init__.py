"""What a command is given: a model, a fit and data, all read by one path."""
