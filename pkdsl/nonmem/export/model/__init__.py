"""Each part of a model, rewritten in NONMEM's terms."""
