"""numba's cache, damaged. A fresh decoration of a function finds it as a new process would."""

import numba
import pytest

from pkdsl.compiled import callback, entry_point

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
    tripled()(1.0), tripled(as_callback=True)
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
