"""BLAS on one thread, for many calls on small matrices, as in training a network.

NumPy's and SciPy's each have threads that spin while they wait, and beside other work that makes a
fit up to forty times slower.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

import scipy.linalg  # noqa: F401  (only a BLAS that is loaded can be limited)
from threadpoolctl import ThreadpoolController

_controller, _lock, _limit = cache(ThreadpoolController), Lock(), ExitStack()
_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last of several users at once lifts it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
