"""What the benchmarks share: timing a call or a whole process, and printing a table."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

CASES = Path(__file__).resolve().parents[2] / "shared" / "cases"
IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
AS_INSTALLED = {"PYTHONDONTWRITEBYTECODE": ""}
"""pip compiles a package's bytecode when it installs it. In a checkout, the first run has to."""


class Process(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def median_seconds(function: Callable[[], object], runs: int = 5) -> float:
    """Wall time, after a first call that compiles."""
    function()
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def run_python(*arguments: object, **environment: str) -> Process:
    """A whole process. Its peak memory is at least that of this one, which should be small."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | AS_INSTALLED | environment,
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(f"{arguments} failed:\n{text}")
    return Process(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), text)


def run_pkdsl(*arguments: object, **environment: str) -> Process:
    return run_python("-m", "pkdsl", *arguments, **environment)


def print_row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print_row(["---", *["--:"] * (len(names) - 1)])


def print_machine() -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
