"""A second process that fills numba's cache with what this one will need next.

Neither waits for the other, and each file of the cache appears whole or not at all. So the second
process may fail or be ended at any time: this one then compiles what it does not find.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_waiting: list[str] = []
_started: list[subprocess.Popen[bytes]] = []


@contextmanager
def compiling_ahead(module: str) -> Iterator[None]:
    """If anything must be compiled meanwhile, run `module` in a second process until the end."""
    _waiting[:] = [module]
    try:
        yield
    finally:
        _waiting.clear()
        with suppress(IndexError):  # none was started, or another thread has ended it
            process = _started.pop()
            process.kill()
            process.wait()


def note_missing() -> None:
    """Something is missing from a cache that can be written to."""
    with suppress(IndexError, OSError):
        # With -P and this process's own path it imports what this one does, wherever it runs.
        command = [sys.executable or "", "-P", "-m", _waiting.pop()]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        nowhere = subprocess.DEVNULL
        _started.append(
            subprocess.Popen(
                command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=environment
            )
        )
