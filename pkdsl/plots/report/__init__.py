"""The report's page, and what is drawn only for it."""
