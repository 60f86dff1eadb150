"""`pkdsl fit`, and the options that need more than one fit."""
