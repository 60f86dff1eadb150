"""The likelihood of a model for a study: of a row, of a subject's etas, and over them."""
