"""From a file, a DataFrame or a dict to a table of plain columns. No model is involved."""
