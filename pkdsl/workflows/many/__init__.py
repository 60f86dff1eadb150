"""Many fits at once: Dask runs them, here or on a cluster, and a journal keeps their results."""

from pkdsl.workflows.many.journal import FolderJournal, Journal, digest
from pkdsl.workflows.many.refits import Problem, attempt, bare, refit_options
from pkdsl.workflows.many.runner import Runner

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
