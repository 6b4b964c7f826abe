"""Compile a kernel's source, or load it from the user's private cache on disk.

An entry is a folder: the source, Numba's own cache files, and a seal that hashes them all. The seal
is written last, so an entry that was cut short or damaged is seen to be so and is built again.
"""

import hashlib
import importlib.util
import os
import re
import shutil
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from filelock import FileLock

from pymc_dobrushin.backend.native import OPTIONS, SIGNATURE

MAX_ENTRIES = 4000
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from pymc_dobrushin\.([\w.]+) import", re.MULTILINE)

_loaded: dict[str, Any] = {}
_loading = threading.Lock()


@cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="pymc_dobrushin-")


def directory() -> Path:
    """The cache's folder, or a temporary one if that is not this user's alone to write."""
    path = (
        Path(os.environ.get("PYMC_DOBRUSHIN_CACHE") or platformdirs.user_cache_path("pymc_dobrushin"))
        / "kernels"
    )
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return Path(_temporary().name)
    is_private = os.name != "posix" or (path.stat().st_uid == os.getuid() and not path.stat().st_mode & 0o022)
    return path if is_private and os.access(path, os.W_OK) else Path(_temporary().name)


@cache
def _module_digest(module: str) -> str:
    return _digest(_PACKAGE.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8"))


def _digest(source: str) -> str:
    """Covers the helpers that the source imports, whose changes Numba would not notice."""
    parts = [source, numba.__version__, llvmlite.__version__, *map(_module_digest, _IMPORT.findall(source))]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def _seal(entry: Path) -> bytes:
    files = sorted(path for path in entry.rglob("*") if path.suffix in (".py", ".nbi", ".nbc"))
    return hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in files)).digest()


def _evict(root: Path) -> None:
    entries = [path for path in root.iterdir() if path.is_dir()]
    if len(entries) > MAX_ENTRIES:
        for entry in sorted(entries, key=lambda path: path.stat().st_mtime)[
            : len(entries) - MAX_ENTRIES * 9 // 10
        ]:
            shutil.rmtree(entry)


def _load(source: str) -> Any:
    root, name = directory(), f"dobrushin_{_digest(source)}"
    entry, seal = root / name, root / name / "seal"
    # One lock for the whole cache, so that eviction never removes an entry in use.
    with FileLock(root / "lock"):
        if not (seal.exists() and seal.read_bytes() == _seal(entry)):
            shutil.rmtree(entry, ignore_errors=True)
            _evict(root)
            entry.mkdir()
            (entry / "kernel.py").write_text(source, encoding="utf-8")
        spec: Any = importlib.util.spec_from_file_location(name, entry / "kernel.py")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        exec(compile(source, spec.origin, "exec"), module.__dict__)
        kernel = numba.cfunc(SIGNATURE, cache=True, **OPTIONS)(module.kernel)
        if not kernel.cache_hits:
            seal.write_bytes(_seal(entry))
        entry.touch()
    return kernel


def address_of(source: str) -> int:
    """The address of the compiled `kernel` that the source defines."""
    with _loading:
        if source not in _loaded:
            _loaded[source] = _load(source)
        return _loaded[source].address
