"""The kernels' disk cache, on a small package that is edited between processes."""

import gc
import os
import shutil
import subprocess
import sys

import pytest

from convexreg import collector, jit

FILES = {
    "__init__.py": "",
    "unrelated.py": "",
    "deep/__init__.py": "from convexreg.deep.constants import SHIFT",
    "deep/constants.py": "SHIFT = 10",
    "callee.py": """
from convexreg.deep import (
    SHIFT,
)
from convexreg.jit import njit
@njit(cache=True)
def inner(x): return 2 * x + SHIFT
""",
    "caller.py": """
from convexreg import callee
from convexreg.jit import cfunc, njit
@njit(cache=True)
def outer(x): return callee.inner(x)
@cfunc("f8(f8)", cache=True)
def pointer(x): return callee.inner(x)
""",
}
SCRIPT = """
from convexreg.caller import *
print(outer(1.0), pointer.ctypes(1.0), outer.stats.cache_hits.total() + pointer.cache_hits)
"""


@pytest.fixture
def package(tmp_path):
    (tmp_path / "convexreg" / "deep").mkdir(parents=True)
    for name, source in FILES.items():
        (tmp_path / "convexreg" / name).write_text(source)
    for module in collector, jit:
        shutil.copy(module.__file__, tmp_path / "convexreg")
    assert run(tmp_path / "convexreg") == [12, 12, 0]
    return tmp_path / "convexreg"


def run(package):
    """The two kernels' answers, and how many of them came from the cache."""
    env = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", SCRIPT]
    return list(map(float, subprocess.check_output(command, cwd=package.parent, env=env).split()))


def test_a_kernel_is_compiled_again_when_what_it_uses_changes(package):
    count = len(list(package.parent.rglob("*.nb?")))
    (package / "unrelated.py").write_text("changed = True")
    assert run(package) == [12, 12, 2]
    (package / "callee.py").write_text(FILES["callee.py"].replace("2 * x", "3 * x"))
    assert run(package) == [13, 13, 0]
    (package / "deep" / "constants.py").write_text("SHIFT = 20")
    assert run(package) == [23, 23, 0]
    assert len(list(package.parent.rglob("*.nb?"))) == count


def test_a_damaged_cache_is_replaced(package):
    damages = [("nbi", lambda data: b""), ("nbc", lambda data: data[: len(data) // 2])]
    for suffix, damage in [*damages, ("nb?", lambda data: bytes(len(data)))]:
        for file in package.parent.rglob(f"*.{suffix}"):
            file.write_bytes(damage(file.read_bytes()))
        assert run(package) == [12, 12, 0]
    assert run(package) == [12, 12, 2]


@pytest.mark.parametrize("switch", [gc.disable, gc.enable])
def test_the_collector_is_left_as_it_was_even_after_an_error(switch):
    switch()
    before = gc.isenabled()
    with pytest.raises(ZeroDivisionError), collector.collector_paused():
        assert not gc.isenabled()
        _ = 1 / 0
    after = gc.isenabled()
    gc.enable()
    assert after == before
