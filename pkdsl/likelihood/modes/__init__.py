"""The conditional modes: each subject's most likely etas."""
