"""The same digits on threads, on a cluster and after a kill. All sockets are on loopback."""

import logging
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
from distributed import Client, LocalCluster

import pkdsl
from pkdsl.tools.runner import Journal, Runner
from pkdsl.tools.runner import tasks as runner

SAMPLES = 120


@pytest.fixture(scope="module")
def local(theophylline, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    pkdsl.bootstrap(theophylline, samples=SAMPLES, seed=1, threads=1, out=folder)
    return folder


def assert_same_files(first, second):
    for name in ("samples.csv", "intervals.csv", "summary.json"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


@contextmanager
def on_progress(action):
    """Call `action` with each line of progress."""
    handler, logger = logging.Handler(), logging.getLogger("pkdsl")
    handler.emit = lambda record: hasattr(record, "progress") and action(record.getMessage())
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def listening():
    return {c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN}


def test_threads_change_nothing_open_no_port_and_report_progress(theophylline, local, tmp_path):
    before, seen = listening(), {}
    with on_progress(lambda line: seen.update({line: listening() if "60/" in line else before})):
        pkdsl.bootstrap(theophylline, samples=SAMPLES, seed=1, threads=3, out=tmp_path)
    assert_same_files(local, tmp_path)
    assert all(ports <= before for ports in seen.values())
    assert f"Refits: {SAMPLES}/{SAMPLES}" in seen


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler, and two worker processes that run in an empty folder."""
    folder = tmp_path_factory.mktemp("workers")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, protocol="tcp://", silence_logs=50, **loopback) as scheduler:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        command += ["--no-nanny", "--nthreads=1", f"--local-directory={folder}"]
        workers = [subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) for _ in "ab"]
        try:
            with Client(scheduler, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
                yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_gives_the_local_results(cluster, theophylline, local, tmp_path):
    address = cluster[0].scheduler.address
    pkdsl.bootstrap(theophylline, samples=SAMPLES, seed=1, scheduler=address, out=tmp_path)
    assert_same_files(local, tmp_path)

    fit = pkdsl.load_fit(theophylline)
    here, there = (
        (
            pkdsl.sir(fit, samples=20, draws=200, seed=1, scheduler=scheduler).samples.to_csv(),
            pkdsl.fit(fit, starts=4, scheduler=scheduler).result["starts"],
        )
        for scheduler in (None, cluster[0])
    )
    assert here == there


def test_a_worker_with_another_version_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(runner, "VERSION", "0.0")
    with Runner(cluster[0]) as running, pytest.raises(pkdsl.UsageError, match="install 0.0 there"):
        running.map(max, 1, {"one": 2}, Journal({}), "Test")


def test_a_worker_that_is_killed_midway_changes_nothing(cluster, theophylline, local, tmp_path):
    client, workers = cluster
    address = client.scheduler.address
    with on_progress(lambda line: " 10/" in line and workers[0].kill()):
        pkdsl.bootstrap(theophylline, samples=SAMPLES, seed=1, scheduler=address, out=tmp_path)
    assert workers[0].wait(10) == -signal.SIGKILL
    assert_same_files(local, tmp_path)


def test_a_scheduler_that_is_not_there_is_an_error(theophylline, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused, pytest.raises(pkdsl.UsageError, match="cannot reach"):
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        pkdsl.bootstrap(theophylline, scheduler=address, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_killed_run_resumes_to_the_same_results(theophylline, local, tmp_path):
    command = [sys.executable, "-m", "pkdsl", "bootstrap", theophylline, "--threads=1"]
    run = subprocess.Popen([*command, f"--samples={SAMPLES}", "--seed=1", "--out", tmp_path])
    while run.poll() is None and not (tmp_path / "samples.csv").exists():
        time.sleep(0.005)
    time.sleep(0.03)
    run.kill()
    run.wait()
    assert not (tmp_path / "intervals.csv").exists()
    with (tmp_path / "run.jsonl").open("a") as journal:
        journal.write('["7", {"converged": true, "ofv": 10')

    lines = []
    with on_progress(lines.append):
        pkdsl.bootstrap(theophylline, samples=SAMPLES, out=tmp_path)
    assert 1 < len(lines) <= SAMPLES
    assert_same_files(local, tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"seed": 2}, "seed: 1"), ({"samples": 4}, "samples: 3"), ({"stratify": "ARM"}, "its strata")],
)
def test_a_folder_is_resumed_only_by_its_own_run(one_way, tmp_path, change, cause):
    fit, options = one_way[2], {"samples": 3, "seed": 1, "out": tmp_path}
    pkdsl.bootstrap(fit, **options)
    before = (tmp_path / "samples.csv").read_text()
    with pytest.raises(pkdsl.UsageError, match=cause):
        pkdsl.bootstrap(fit, **options | change)
    with pytest.raises(pkdsl.UsageError, match="its fit"):
        pkdsl.bootstrap(pkdsl.fit(fit.model, one_way[1][4:]), **options)
    with pytest.raises(pkdsl.UsageError, match="command: bootstrap"):
        pkdsl.sir(fit, **options)
    assert (tmp_path / "samples.csv").read_text() == before
    pkdsl.bootstrap(fit, force=True, **options | change)
    assert (tmp_path / "samples.csv").read_text() != before


def test_a_folder_of_the_users_is_kept(one_way, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(pkdsl.UsageError, match="not empty"):
        pkdsl.bootstrap(one_way[2], samples=2, out=tmp_path)
    pkdsl.bootstrap(one_way[2], samples=2, out=tmp_path, force=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"
