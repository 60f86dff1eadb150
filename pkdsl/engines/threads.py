"""Work on several threads. Compiled code runs without the GIL, so they do run at once."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked process needs its own: it has none of the threads of its parent."""
    return ThreadPoolExecutor(threads, thread_name_prefix="pkdsl")


def on_threads(work: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> list[Result]:
    """The results in the tasks' order. Each thread, this one too, takes the next task left."""
    if threads == 1 or len(tasks) < 2:
        return list(map(work, tasks))
    left, results = deque(enumerate(tasks)), list[Any]([None] * len(tasks))

    def take_tasks() -> None:
        try:
            with np.errstate(all="ignore"):  # each thread has its own
                while task := _next(left):
                    results[task[0]] = work(task[1])
        finally:
            left.clear()  # after an error or Ctrl-C, the other threads stop too

    pool = _pool(threads - 1, os.getpid())
    others = [pool.submit(take_tasks) for _ in range(min(threads, len(tasks)) - 1)]
    take_tasks()
    for other in others:
        if not other.cancel():
            other.result()
    return results


def _next(left: deque[tuple[int, Task]]) -> tuple[int, Task] | None:
    with suppress(IndexError):
        return left.popleft()
    return None
