"""The kernel cache, on folders of the tests' own."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pymc as pm
import pytest

import pymc_dobrushin as dob
from benchmarks.workloads import hmm, ising, mixture
from pymc_dobrushin.backend import cache

# The package's own __init__ is skipped, since importing PyMC would take most of each test's time.
CHILD = """
import os, sys, types
package = sys.modules["pymc_dobrushin"] = types.ModuleType("pymc_dobrushin")
package.__path__ = [{path!r}]
from pymc_dobrushin.backend import cache
def run(n):
    kernel = cache._load(f"def kernel(a, lo, hi):\\n    return lo + {{n}}\\n")
    assert kernel.ctypes(None, 1, 0) == n + 1
    return kernel.cache_hits
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PYMC_DOBRUSHIN_CACHE", str(tmp_path / "cache"))
    cache._warn_once.cache_clear()
    return tmp_path / "cache" / "kernels"


def was_cached(n=0):
    """Load a kernel as a new process would, and check what it computes."""
    kernel = cache._load(f"def kernel(a, lo, hi):\n    return lo + {n}\n")
    assert kernel.ctypes(None, 1, 0) == n + 1
    return bool(kernel.cache_hits)


def child(code):
    script = CHILD.format(path=str(cache._PACKAGE)) + code
    return subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, timeout=120)


def entries(root):
    return list(root.glob("dobrushin_*"))


def test_a_kernel_is_compiled_once():
    assert [was_cached(), was_cached(), was_cached(1)] == [False, True, False]


def test_two_processes_fill_it_at_once():
    with ThreadPoolExecutor(2) as pool:
        children = list(pool.map(child, ["print(sum(map(run, range(12))))"] * 2))
    assert [done.returncode for done in children] == [0, 0]
    assert sum(int(done.stdout) for done in children) == 12
    assert all(map(was_cached, range(12)))


def test_a_process_killed_while_writing(root):
    # Numba moves each file into place, so this dies holding the lock, with the index but no code.
    killed = child(
        "move = os.replace\n"
        "os.replace = lambda old, new: os._exit(9) if new.endswith('.nbc') else move(old, new)\n"
        "run(0)"
    )
    assert killed.returncode == 9
    assert len(entries(root)) == 1
    assert [was_cached(), was_cached()] == [False, True]


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi", "kernel.py", "seal"])
@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, path.stat().st_size // 2), os.remove])
def test_a_damaged_entry_is_built_again(root, pattern, damage):
    was_cached()
    damage(*root.rglob(pattern))
    assert [was_cached(), was_cached()] == [False, True]


@pytest.mark.parametrize(("method", "code"), [("mkdir", errno.EROFS), ("write_text", errno.ENOSPC)])
def test_a_read_only_home_or_a_full_disk(method, code, monkeypatch, caplog):
    # Permissions do not bind root, whom CI often runs as, so the system's answer is mocked.
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, method, refuse)
    assert [was_cached(), was_cached()] == [False, False]
    assert caplog.text.count("PYMC_DOBRUSHIN_CACHE") == 1


def test_an_upgrade_of_numba_compiles_again(monkeypatch, root):
    was_cached()
    monkeypatch.setattr(numba, "__version__", "99.0")
    assert not was_cached()
    assert len(entries(root)) == 2


def test_an_upgrade_of_a_helper_s_helper_changes_the_key(monkeypatch, tmp_path):
    def key(inner):
        (tmp_path / "inner.py").write_text(inner)
        cache._module_digest.cache_clear()
        return cache._digest("from pymc_dobrushin.outer import f\n")

    (tmp_path / "outer.py").write_text("from pymc_dobrushin.inner import (\n    f,\n)\n")
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    assert key("f = 1") == key("f = 1") != key("f = 2")


def test_kernels_import_helpers_only_in_the_form_that_the_key_follows():
    for path in (cache._PACKAGE / "kernels").glob("*.py"):
        text = path.read_text()
        lines = [line for line in text.splitlines() if "import " in line and "pymc_dobrushin" in line]
        assert len(lines) == len([cache._module_digest(module) for module in cache._IMPORT.findall(text)])


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_it_is_private(root, caplog):
    was_cached()
    assert root.stat().st_mode & 0o777 == 0o700
    root.chmod(0o777)
    assert not was_cached()
    assert "other users can write" in caplog.text


def test_the_least_recently_used_entries_make_room(root, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 4)
    for n in range(1, 9):
        assert was_cached(0) == (n > 1)
        was_cached(n)
        assert len(entries(root)) <= 4
    assert not was_cached(1)


def regression(size, seed):
    x = (rng := np.random.default_rng(seed)).normal(3, 1, size)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 10 + seed) + pm.Normal("b", seed / 7, 10) * x
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1 + rng.random()), observed=rng.normal(x))
    return model, []


@pytest.mark.parametrize(
    ("build", "sizes"),
    [
        (regression, (20, 50, 5000)),
        (ising, (8, 33, 128)),
        (mixture, (50, 300, 10_000)),
        (hmm, (30, 200, 5000)),
    ],
)
def test_new_data_sizes_and_constants_compile_nothing(build, sizes):
    def kernels(size, seed):
        calls = dob.SystematicGibbs(model=build(size, seed)[0]).current_plan().program.calls
        return {arg.kernel for call in calls for arg in (call, *call.args) if hasattr(arg, "kernel")}

    first, *later = (kernels(size, seed) for seed, size in enumerate(sizes, 1))
    assert set().union(*later) <= first
