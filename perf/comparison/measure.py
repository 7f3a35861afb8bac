"""Runs the cases of one tier, and yields their results as they come."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import programs
from .cases import BANDWIDTH, HPCC, LAMMPS, LATENCY, NETPIPE, PERFTEST, Case
from .perftest import Pair
from .processes import ROOT, Command, Failure, lines_of
from .results import COUNTS, EXTRAS, Record, parse
from .stack import REBOUND, STOCK, Stack, built_version
from .tiers import EMULATOR, RIG, Tier

# Benchmarks that make their own rounds. Each is called with the tier and the port, prints the
# fields of a Record from `case` on as JSON lines, and prints nothing on a tier that it lacks.
EXTRA_SCRIPTS = {
    "scale": "perf/scale/report",
    "simulator": "perf/simulator-report",
    "fast path": "perf/fast_path/report",
    "failover": "perf/failover/report",
    "pause": "perf/pause/report",  # Last, as it resets the rig's device.
}
EXTRA_PATIENCE_S = 300
# By their names in the file that hns-emu --counts writes.
COUNTERS = {
    "send_requests": "work requests",
    "send_doorbells": "doorbells",
    "wire_bytes": "wire bytes",
}

Program = Callable[[Stack, Sequence[Case]], dict[Case, float]]


@dataclass(frozen=True)
class Job:
    """What one run measures. Without a program, it is one case of ucx_perftest."""

    cases: tuple[Case, ...]
    program: Program | None = None

    def rounds(self, tier: Tier) -> int:
        if self.program:
            return tier.mpi_rounds
        return tier.close_rounds if self.cases[0].goal in (LATENCY, BANDWIDTH) else tier.rounds


JOBS = (
    *(Job((case,)) for case in PERFTEST),
    *(Job(cases, partial(programs.netpipe, start)) for start, cases in NETPIPE.items()),
    Job(tuple(HPCC.values()), programs.hpcc),
    Job((LAMMPS,), programs.lammps),
)


def counts_name(case: Case) -> str:
    return f"counts {case.name}"


def names() -> list[str]:
    """All that --cases can pick."""
    timed = [case.name for job in JOBS for case in job.cases]
    return [*timed, *(counts_name(case) for case in PERFTEST if case.counted), *EXTRA_SCRIPTS]


def pick_jobs(tier: Tier, pattern: re.Pattern[str]) -> Iterator[Job]:
    for job in JOBS:
        affordable = (case for case in job.cases if case.in_rig or tier.name != RIG.name)
        if cases := tuple(case for case in affordable if pattern.search(case.name)):
            yield Job(cases, job.program)


class Side:
    """Runs jobs on one transport."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self._pair: Pair | None = None

    def run(self, job: Job) -> dict[Case, float]:
        try:
            if job.program:
                return job.program(self.stack, job.cases)
            self._pair = self._pair or Pair(self.stack)
            return {case: self._pair.time(case) for case in job.cases}
        except (Failure, OSError, ValueError) as failure:
            self.close()
            raise Failure(f"on {self.stack.transport}: {failure}") from failure

    def close(self) -> None:
        if self._pair:
            self._pair.close()
        self._pair = None


def compare(job: Job, sides: Sequence[Side]) -> list[Record]:
    """One round of a job, on the sides in this order."""
    where = sides[0].stack.tier.name, sides[0].stack.version
    times, error = {}, None
    try:
        times = {side.stack.transport: side.run(job) for side in sides}
    except Failure as failure:
        error = str(failure)
    records = []
    for case in job.cases:
        goal = case.goal
        figures = {name: goal.figure(time[case], case.size) for name, time in times.items()}
        records.append(
            Record(
                goal.title,
                case.name,
                *where,
                unit=goal.unit,
                value=figures.get(REBOUND),
                reference=figures.get(STOCK),
                at_least=goal.at_least,
                at_most=goal.at_most,
                error=error,
            )
        )
    return records


def alternate(stacks: Sequence[Stack], jobs: list[Job]) -> Iterator[Record]:
    """Each round has new processes, so that no one layout of memory decides a case."""
    tier = stacks[0].tier
    for turn in range(max((job.rounds(tier) for job in jobs), default=0)):
        with contextlib.ExitStack() as cleanup:
            sides = [cleanup.enter_context(contextlib.closing(Side(stack))) for stack in stacks]
            for job in list(jobs):
                if turn < job.rounds(tier):
                    records = compare(job, sides[::-1] if turn % 2 else sides)
                    yield from records
                    if records[0].error:
                        jobs.remove(job)


def work_per_message(stack: Stack, case: Case) -> dict[str, float]:
    """Both ends' work, less that of a run with one message, which is all setting up."""
    count, file = stack.tier.count(case.size), stack.folder / "counts.json"
    totals = []
    for iterations in (1, 1 + count):
        with contextlib.closing(Pair(stack, ["--counts", file])) as pair:
            pair.measure(case, iterations, warm_up=1)
            pair.finish()
        totals.append(json.loads(file.read_text()))
    messages = count * case.messages
    return {name: (totals[1][key] - totals[0][key]) / messages for key, name in COUNTERS.items()}


def count_work(stacks: Sequence[Stack], case: Case) -> Iterator[Record]:
    tier, version = stacks[0].tier.name, stacks[0].version
    try:
        work = {stack.transport: work_per_message(stack, case) for stack in stacks}
    except (Failure, OSError, ValueError) as failure:
        yield Record(COUNTS, case.name, tier, version, error=str(failure))
        return
    for name in COUNTERS.values():
        yield Record(COUNTS, case.name, tier, version, name, work[REBOUND][name], work[STOCK][name])


def run_extra(name: str, tier: Tier, folder: Path) -> Iterator[Record]:
    command: Command = [ROOT / EXTRA_SCRIPTS[name], tier.name, tier.port]
    version = built_version("system")
    try:
        for line in lines_of(command, folder, EXTRA_PATIENCE_S, keep_stderr=False):
            yield parse(line, section=EXTRAS, tier=tier.name, ucx=version)
    except (Failure, ValueError) as failure:
        yield Record(EXTRAS, name, tier.name, version, error=str(failure))


def measure(
    tier: Tier, releases: Sequence[str], pattern: re.Pattern[str], scratch: Path
) -> Iterator[Record]:
    def folder(name: str) -> Path:
        (scratch / name).mkdir(exist_ok=True)
        return scratch / name

    for release in releases:
        version = built_version(release)
        stacks = [Stack(tier, release, version, name, folder(name)) for name in (STOCK, REBOUND)]
        yield from alternate(stacks, list(pick_jobs(tier, pattern)))
        if tier.name == EMULATOR.name and release == releases[0]:
            for case in PERFTEST:
                if case.counted and pattern.search(counts_name(case)):
                    yield from count_work(stacks, case)
    for name in EXTRA_SCRIPTS:
        if pattern.search(name):
            yield from run_extra(name, tier, folder(name))
