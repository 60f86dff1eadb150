"""A model and its study as a NONMEM control stream with a data file. Start at `exporter`."""
