"""Many fits at once: Dask runs them, here or on a cluster, and a journal keeps their results."""

from pkdsl.tools.runner.journal import FolderJournal, Journal, digest
from pkdsl.tools.runner.refits import FitInputs, attempt, refit_options, without_table
from pkdsl.tools.runner.tasks import Runner

__all__ = [
    "FolderJournal",
    "Journal",
    "FitInputs",
    "Runner",
    "attempt",
    "without_table",
    "digest",
    "refit_options",
]
