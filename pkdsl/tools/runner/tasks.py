"""Runs tasks with Dask: on this machine's threads, or on a `dask.distributed` cluster.

Threads serve locally because a fit spends most of its time in compiled code that releases the GIL.
They open no port, share the compiled kernels, and ask nothing of the user's script.
"""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from typing import Any, Self
from uuid import uuid4

from pkdsl.errors import UsageError
from pkdsl.likelihood.options import thread_count
from pkdsl.output.messages import show_progress
from pkdsl.tools.runner.journal import Journal
from pkdsl.version import VERSION

log = logging.getLogger("pkdsl")

CONNECT_SECONDS = 10

Work = Callable[[Any, Any], Any]
Keep = Callable[[str, Any], None]


class Runner:
    """A context. `scheduler` is None for this machine, or an address, or a `distributed.Client`."""

    def __init__(self, scheduler: Any = None, threads: int | None = None) -> None:
        self._scheduler, self._threads = scheduler, thread_count(threads)
        self._client: Any = None
        self._exits = ExitStack()
        self._is_saved = False

    def __enter__(self) -> Self:
        if self._scheduler is not None:
            self._client = self._exits.enter_context(_connected(self._scheduler))
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        if kind is KeyboardInterrupt and self._is_saved:
            log.info("The results so far are kept: the same command resumes")
        self._exits.close()

    def map(
        self,
        work: Work,
        shared: Any,
        tasks: Mapping[str, Any],
        journal: Journal,
        label: str,
        on_result: Callable[[], None] = lambda: None,
    ) -> list[Any]:
        """`work(shared, task)` for each of the named tasks that the journal lacks; all, in order.

        `work` is a module's function, and its result is JSON that depends on its arguments alone.
        `shared` is sent to a cluster once.
        """
        self._is_saved = journal.path is not None
        left = {name: task for name, task in tasks.items() if name not in journal.results}
        done = count(len(tasks) - len(left))
        show_progress(label, next(done), len(tasks))

        def keep(name: str, result: Any) -> None:
            journal.add(name, result)
            on_result()
            show_progress(label, next(done), len(tasks))

        if left and self._client is None:
            _run_here(partial(work, shared), left, keep, self._threads)
        elif left:
            with closing(_from_cluster(self._client, work, shared, left)) as results:
                for name, result in results:
                    keep(name, result)
        return [journal.results[name] for name in tasks]


def _run_here(
    work: Callable[[Any], Any], tasks: Mapping[str, Any], keep: Keep, threads: int
) -> None:
    from dask.threaded import get

    def finished(name: str, result: Any, *state: Any) -> None:
        keep(name, result)

    graph = {name: (partial(work, task),) for name, task in tasks.items()}
    pool = ThreadPoolExecutor(threads, thread_name_prefix="pkdsl-runner")
    try:
        get(graph, list(graph), pool=pool, callbacks=[(None, None, None, finished, None)])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _connected(scheduler: Any) -> Iterator[Any]:
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    if isinstance(scheduler, Client):
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise UsageError(f"the scheduler is an address such as tcp://HOST:8786, not {scheduler!r}")
    with silence_logging_cmgr(logging.CRITICAL):  # Dask logs a lost connection as a traceback
        try:
            client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot reach a Dask scheduler at {scheduler} ({error})\nhelp: give the address"
                " that `dask scheduler` printed, or leave out --scheduler to use this machine"
            ) from None
        with client:
            yield client


def _from_cluster(
    client: Any, work: Work, shared: Any, tasks: Mapping[str, Any]
) -> Generator[tuple[str, Any], None, None]:
    """What is shared is itself a task, so that the scheduler can make it again if it is lost."""
    from distributed import KilledWorker, as_completed

    names: dict[Any, str] = {}
    try:
        if not client.nthreads():
            log.info("Waiting for the cluster's first worker")
        bound = client.submit(partial(_bind, work, shared), key=_unique("shared"))
        for name, task in tasks.items():
            names[client.submit(partial(_call, task, VERSION), bound, key=_unique("fit"))] = name
        for future in as_completed(names, loop=client.loop):
            yield names.pop(future), future.result()
    except (KilledWorker, CancelledError, ImportError, OSError, RuntimeError) as error:
        raise UsageError(
            f"the cluster could not finish ({type(error).__name__}: {error})\nhelp: its scheduler"
            f" and workers must be running, with pkdsl {VERSION}; the same command then resumes"
        ) from None
    finally:
        for future in names:
            future.release()


def _unique(kind: str) -> str:
    return f"pkdsl_{kind}-{uuid4().hex}"


def _bind(work: Work, shared: Any) -> Callable[[Any], Any]:
    return partial(work, shared)


def _call(task: Any, version: str, work: Callable[[Any], Any]) -> Any:
    if version != VERSION:
        raise UsageError(f"a worker has pkdsl {VERSION}: install {version} there, as it is here")
    return work(task)
