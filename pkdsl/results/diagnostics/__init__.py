"""The numbers behind the diagnostic plots and the report."""
