"""Training keeps BLAS to one thread.

It calls NumPy's and SciPy's in turn, on small matrices. Each has threads that spin while they wait,
and beside other work that makes a fit up to forty times slower.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

import scipy.linalg  # noqa: F401  (only a BLAS that is loaded can be limited)
from threadpoolctl import ThreadpoolController

_controller, _lock, _limit = cache(ThreadpoolController), Lock(), ExitStack()
_trainings = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last of several trainings at once lifts it."""
    global _trainings
    with _lock:
        if not _trainings:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _trainings += 1
    try:
        yield
    finally:
        with _lock:
            _trainings -= 1
            if not _trainings:
                _limit.close()
