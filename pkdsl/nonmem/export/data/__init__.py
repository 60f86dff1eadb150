"""The data file of a control stream."""
