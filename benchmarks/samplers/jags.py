"""JAGS, through its command line."""

import os
import re
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from time import perf_counter

import numpy as np
import pymc as pm

from benchmarks.case import Case, NoForm, Run, most_draws, observed
from benchmarks.harness import peak_megabytes

TUNE = 500


def r_dump(values: dict) -> str:
    lines = []
    for name, value in values.items():
        array = np.asarray(value, dtype=float)
        text = f"c({','.join(map(repr, array.ravel(order='F').tolist()))})"
        if array.ndim > 1:
            text = f"structure({text}, .Dim=c{array.shape})"
        lines.append(f'"{name}" <- {text}\n')
    return "".join(lines)


def starting_values(model: pm.Model) -> dict:
    """The model's `initval`s. JAGS counts categories from one."""
    return {
        variable.name: np.asarray(value) + isinstance(variable.owner.op, pm.Categorical)
        for variable, value in model.rvs_to_initial_values.items()
        if value is not None
    }


def read_coda(folder: Path, names: list[str]) -> dict[str, np.ndarray]:
    values = np.loadtxt(folder / "CODAchain1.txt", usecols=1)
    columns: dict[str, dict] = {name: {} for name in names}
    for line in (folder / "CODAindex.txt").read_text().splitlines():
        label, first, last = line.split()
        name, *index = re.findall(r"[^\[\],]+", label)
        columns[name][tuple(map(int, index))] = values[int(first) - 1 : int(last)]
    return {name: np.column_stack([each[i] for i in sorted(each)]) for name, each in columns.items()}


class Console:
    """A JAGS process. Its input is a terminal, because from a pipe it reads to the end before it acts."""

    def __init__(self, folder: str) -> None:
        self.keyboard, terminal = os.openpty()
        self.process = subprocess.Popen(
            ["jags"], cwd=folder, text=True, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        os.close(terminal)
        self.read_answer()  # The greeting ends as an answer does.

    def read_answer(self) -> None:
        output = ""
        while "bugs: ok" not in output and (line := self.process.stdout.readline()):
            output += line
        if "bugs: ok" not in output or re.search("error|failed|can't", output, re.IGNORECASE):
            raise RuntimeError(f"JAGS stopped:\n{output}")

    def execute(self, *commands: str) -> float:
        """Run the commands and return their time. The answer to reloading a module marks their end."""
        start = perf_counter()
        os.write(self.keyboard, "\n".join([*commands, "load bugs\n"]).encode())
        self.read_answer()
        return perf_counter() - start

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        os.close(self.keyboard)


def run_jags(case: Case, seconds: float) -> Run:
    if case.jags is None:
        raise NoForm
    model, names = case.build()
    data = {variable.name: observed(model, variable.name) for variable in model.observed_RVs}
    data |= {variable.name: variable.get_value() for variable in model.data_vars} | case.jags.data(model)
    seed = '".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- 1\n'
    with tempfile.TemporaryDirectory() as folder, closing(Console(folder)) as jags:
        Path(folder, "model.bug").write_text(f"model {{{case.jags.code}}}")
        Path(folder, "data.R").write_text(r_dump(data))
        Path(folder, "start.R").write_text(r_dump(starting_values(model)) + seed)
        jags.execute(*["load glm"] * case.jags.glm)
        setup = jags.execute(
            'model in "model.bug"',
            'data in "data.R"',
            "compile",
            'parameters in "start.R"',
            "initialize",
        )
        # JAGS adapts during the first half of its first update.
        per_sweep = jags.execute(f"update {TUNE}, by(0)") / TUNE
        draws = int(np.clip(seconds / per_sweep, 20, most_draws(model, names)))
        jags.execute(*(f"monitor {name}" for name in names))
        elapsed = jags.execute(f"update {draws}, by(0)")
        jags.execute("coda *")
        return Run(setup, elapsed, draws, read_coda(Path(folder), names), peak_megabytes(jags.process.pid))
