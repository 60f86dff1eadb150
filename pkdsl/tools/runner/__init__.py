"""Many fits at once: Dask runs them, here or on a cluster, and a journal keeps their results."""

from pkdsl.tools.runner.journal import FolderJournal, Journal, digest
from pkdsl.tools.runner.refits import Problem, attempt, bare, refit_options
from pkdsl.tools.runner.tasks import Runner

__all__ = [
    "FolderJournal",
    "Journal",
    "Problem",
    "Runner",
    "attempt",
    "bare",
    "digest",
    "refit_options",
]
