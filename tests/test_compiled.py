"""numba's cache, damaged or filled ahead. A fresh decoration finds it as a new process would."""

import subprocess
import sys

import numba
import pytest

from pkdsl.compiled import ahead, callback, entry_point, inlined, routine

DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed inside": lambda content: content[:-300] + bytes(200) + content[-100:],
}


def tripled(as_callback=False):
    def triple(x):
        return 3 * x

    return callback("float64(float64)")(triple) if as_callback else entry_point()(triple)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_once(tmp_path, suffix, damage):
    tripled()(1.0), tripled(as_callback=True).compile()
    for file in tmp_path.rglob(f"*.{suffix}"):
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
    for hits in (0, 1):
        function, pointer = tripled(), tripled(as_callback=True)
        assert function(2.0) == pointer.ctypes(2.0) == 6.0
        assert function.stats.cache_hits.total() == pointer.cache_hits == hits


def test_the_code_of_another_signature_is_never_taken(tmp_path):
    tripled()(1), tripled()(1.0)
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert tripled()(0.5) == 1.5


@inlined
def halved(x):
    return x / 2


@routine
def at_least(x, least=0.0):
    return max(halved(x), least)


@routine
def both(x):
    return at_least(x) + at_least(-x, least=1.0) + halved(x)


def test_routines_that_share_others_are_linked_into_each_caller():
    def first(x):
        return both(x) + at_least(x)

    def second(x):
        return both(-x)

    assert entry_point()(first)(8.0) == first(8.0) == 13
    assert callback("float64(float64)")(second).ctypes(8.0) == second(8.0) == 0


def test_code_from_the_cache_runs_in_a_new_process_and_can_be_linked_into_a_caller(tmp_path):
    (tmp_path / "kept.py").write_text(
        "from pkdsl.compiled import entry_point\n"
        "@entry_point()\ndef inner(x):\n    return 3 * x\n"
        "@entry_point()\ndef outer(x):\n    return inner(x) + 1\n"
    )
    for call, printed in (("inner", "6.0 0"), ("inner", "6.0 1"), ("outer", "7.0 1")):
        code = f"import kept; print(kept.{call}(2.0), kept.inner.stats.cache_hits.total())"
        ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
        assert ran.stdout.decode().strip() == printed


def test_a_second_process_starts_only_when_something_is_missing_and_ends_with_ctrl_c(
    tmp_path, monkeypatch
):
    (tmp_path / "sleeper.py").write_text("import time\ntime.sleep(60)")
    monkeypatch.syspath_prepend(tmp_path)
    tripled()(1.0)
    with pytest.raises(KeyboardInterrupt), ahead.compiling_ahead("sleeper"):
        tripled()(1.0)
        assert not ahead._started
        tripled()(1), tripled(as_callback=True).compile()
        (process,) = ahead._started
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        raise KeyboardInterrupt
    assert process.poll() is not None


def test_a_second_process_that_cannot_start_is_not_missed(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    with ahead.compiling_ahead("anything"):
        assert tripled()(2.0) == 6.0


REHEARSED = """
import sys
import pkdsl
from pkdsl.engines.contract import ENGINES
from pkdsl.estimation.rehearsal import rehearse

def compiled():
    found = (f for n, m in list(sys.modules.items()) if "pkdsl" in n for f in vars(m).values())
    return {(f.__name__, s) for f in found if hasattr(f, "py_func") for s in f.signatures}

native = ENGINES["native"]
rehearse()
ENGINES["native"], rehearsed = native, compiled()
pkdsl.examples("theophylline", out="theo")
pkdsl.fit("theo/model.pkm", "theo/data.csv")
print(*(name for name, _ in compiled() - rehearsed))
"""


def test_the_rehearsal_leaves_a_first_fit_only_the_engine_to_compile(tmp_path):
    command = [sys.executable, "-c", REHEARSED]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ended.stdout.split() == ["solve_subjects"]
