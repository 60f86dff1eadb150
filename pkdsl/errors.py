"""Errors whose message is complete: the command line prints it and exits with status 2."""


class PkdslError(Exception):
    """Something that the user can put right."""


class ModelError(PkdslError):
    """The model cannot be read, or cannot be solved."""


class PlacedError(ModelError):
    """A mistake in a model's text, with its line and cause. Of several, these are the first's."""

    def __init__(self, message: str, line: int = 0, cause: str = "") -> None:
        super().__init__(message)
        self.line = line
        self.cause = cause


class DataError(PkdslError):
    """The data cannot be read, or do not suit the model."""


class UsageError(PkdslError):
    """An option or an output path is wrong."""
