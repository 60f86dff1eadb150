"""The syntax tree of .pkm files and of NONMEM's code, with its parser and its printer."""
