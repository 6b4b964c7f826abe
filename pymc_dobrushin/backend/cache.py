"""Compile a kernel's source, or load it from the user's private cache on disk.

An entry is a folder: the source, Numba's own cache files, and a seal that hashes them all. The seal
is written last, so an entry that was cut short or damaged is seen to be so and is built again.
"""

import gc
import hashlib
import logging
import os
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import platformdirs
from filelock import FileLock, Timeout

from pymc_dobrushin.backend.native import OPTIONS, SIGNATURE

MAX_ENTRIES = 4000
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from pymc_dobrushin\.([\w.]+) import", re.MULTILINE)

_loaded: dict[str, Any] = {}
_loading = threading.Lock()


def directory() -> Path:
    """The cache's folder. Its files are run as code, so nobody else may be able to write there."""
    home = os.environ.get("PYMC_DOBRUSHIN_CACHE") or platformdirs.user_cache_path("pymc_dobrushin")
    path = Path(home) / "kernels"
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.name == "posix" and (path.stat().st_uid != os.getuid() or path.stat().st_mode & 0o022):
        raise PermissionError(f"other users can write to {path}")
    return path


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


def _lock(entry: Path) -> FileLock:
    """Entries share 256 locks, which are never deleted, since that would race with their next user."""
    return FileLock(entry.parent / f"{entry.name[-2:]}.lock")


def _last_used(entry: Path) -> float:
    with suppress(FileNotFoundError):
        return entry.stat().st_mtime
    return 0.0


def _evict(root: Path) -> None:
    """Make room for one more entry, by removing the least recently used that no process is loading."""
    entries = list(root.glob("dobrushin_*"))
    if len(entries) >= MAX_ENTRIES:
        for entry in sorted(entries, key=_last_used)[: len(entries) - MAX_ENTRIES * 9 // 10]:
            with suppress(Timeout), _lock(entry).acquire(timeout=0):
                shutil.rmtree(entry, ignore_errors=True)


def _compile(source: str, name: str, file: Path | None) -> Any:
    # Numba finds a cached function's globals through its module's name.
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source, str(file or name), "exec"), module.__dict__)
    return numba.cfunc(SIGNATURE, cache=file is not None, **OPTIONS)(module.kernel)


def _through_cache(source: str, entry: Path) -> Any:
    if not entry.exists():
        _evict(entry.parent)
    seal = entry / "seal"
    with _lock(entry):
        sealed = _seal(entry)
        if not (seal.exists() and seal.read_bytes() == sealed):
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir()
            (entry / "kernel.py").write_text(source, encoding="utf-8")
        kernel = _compile(source, entry.name, entry / "kernel.py")
        if (now := _seal(entry)) != sealed or not seal.exists():
            seal.write_bytes(now)
        os.utime(entry)
    return kernel


@cache
def _warn_once(reason: str | None) -> None:
    logging.getLogger("pymc").warning(
        f"Compiled kernels cannot be cached ({reason}). Set PYMC_DOBRUSHIN_CACHE to a folder of your own."
    )


def _load(source: str) -> Any:
    name = f"dobrushin_{_digest(source + _module_digest('backend.native'))}"
    try:
        return _through_cache(source, directory() / name)
    except OSError as error:
        _warn_once(error.strerror or str(error))
        return _compile(source, name, None)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Numba's many small objects set off full collections, each of which walks all of PyMC."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def address_of(source: str) -> int:
    """The address of the compiled `kernel` that the source defines."""
    with _loading:
        if source not in _loaded:
            with _without_collections():
                _loaded[source] = _load(source)
        return _loaded[source].address
