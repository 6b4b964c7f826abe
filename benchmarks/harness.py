"""Plumbing shared by the benchmarks: fresh processes, runs sized by time, memory and tables (Linux)."""

import contextlib
import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import cloudpickle

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Failed(Exception):
    """A measurement crashed or ran out of time."""


def isolated[T](job: Callable[[], T], cap: float, cores: int = 1, env: dict[str, str] | None = None) -> T:
    """Run `job` in a fresh process that may use `cores` cores for `cap` seconds."""
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:]))
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange")
        exchange.write_bytes(cloudpickle.dumps(job))
        process = subprocess.Popen(
            ["taskset", "-c", cpus, sys.executable, "-m", "benchmarks.harness", exchange],
            env=os.environ | ONE_THREAD | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        try:
            output, _ = process.communicate(timeout=cap)
        except subprocess.TimeoutExpired:
            raise Failed(f"timed out after {cap:.0f} s") from None
        finally:
            # The whole group, so that no JAGS or compiler outlives its job.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if process.returncode:
            print(output[-3000:], file=sys.stderr)
            raise Failed(f"failed with exit status {process.returncode}")
        return cloudpickle.loads(exchange.read_bytes())


def fill[T](
    run: Callable[[int], tuple[float, T]], seconds: float, least: int, most: int
) -> tuple[int, float, T]:
    """Call `run(draws) -> (time, result)` with more and more draws, until it takes about `seconds`."""
    draws = least
    while True:
        elapsed, result = run(draws)
        if elapsed >= 0.6 * seconds or draws >= most:
            return draws, elapsed, result
        draws = min(most, round(draws * seconds / max(elapsed, seconds / 1000)))


def peak_megabytes(process: int | str = "self") -> float:
    # getrusage would count the parent's memory too.
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


def figure(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def print_table(header: list[str], rows: Iterable[list]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
    print(f"\nHardware: {processor or os.uname().machine}, {os.cpu_count()} cores.\n")
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = [*row, *[None] * (len(header) - len(row))]
        print(f"| {' | '.join(map(figure, cells))} |", flush=True)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    path = Path(sys.argv[1])
    path.write_bytes(cloudpickle.dumps(cloudpickle.loads(path.read_bytes())()))
