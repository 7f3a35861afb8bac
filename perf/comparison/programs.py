"""Runs the MPI programs. Each function gives microseconds for each of its cases."""

import re
from collections.abc import Sequence

from .cases import HPCC, LAMMPS, MIB, RATE, Case
from .processes import HERE, ROOT, Command, Failure
from .stack import Stack

MPIRUN: Command = ("mpirun.openmpi", "-n", 2, "--bind-to", "core")


def figure(pattern: str, text: str) -> float:
    if not (found := re.search(pattern, text, re.M)) or float(found[1]) <= 0:
        raise Failure(f"the output has no figure that matches {pattern}")
    return float(found[1])


def netpipe(start: int, stack: Stack, cases: Sequence[Case]) -> dict[Case, float]:
    last = cases[-1]
    # It makes three trials of every size on the way, and reports the best.
    repeats = max(2, stack.tier.count(last.size) // (1 if last.goal is RATE else 4))
    results = stack.folder / "netpipe.out"
    results.unlink(missing_ok=True)
    options: Command = ["-l", start, "-u", last.size, "-p", 0, "-n", repeats, "-o", results]
    stack.run([*MPIRUN, "NPopenmpi", *options, *(["-s"] if last.test == "stream" else [])])
    # Its time has too few digits. Its megabit is 2^20 bits.
    text = results.read_text()
    return {case: case.size * 8e6 / MIB / figure(rf"^ *{case.size} +(\S+)", text) for case in cases}


def hpcc(stack: Stack, _: Sequence[Case]) -> dict[Case, float]:
    output = stack.run([HERE / "hpcc", stack.tier.hpcc_order, *MPIRUN])
    return {case: 1e6 * figure(rf"^{key}=(\S+)", output) for key, case in HPCC.items()}


def lammps(stack: Stack, _: Sequence[Case]) -> dict[Case, float]:
    script = ROOT / "tests/programs/argon.lammps"
    steps = stack.tier.lammps_steps
    output = stack.run([*MPIRUN, "lmp", "-log", "none", "-in", script, "-var", "steps", steps])
    return {LAMMPS: 1e6 * figure(r"^Loop time of (\S+)", output)}
