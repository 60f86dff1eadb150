"""From a table to records, by the rules of NONMEM and the columns that a model declares."""
