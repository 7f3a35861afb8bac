"""The command line of perf/compare."""

import argparse
import dataclasses
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .measure import measure, names
from .plot import plot
from .processes import BUILD, HERE, ROOT, Command, Failure, lines_of
from .results import EXTRAS, Record, load, parse
from .stack import built_version
from .table import splice, table
from .tiers import EMULATOR, RIG, Tier

TIERS = {tier.name: tier for tier in (EMULATOR, RIG)}
# For each round that is asked for, the rig's guest gets this long.
RIG_ROUND_S = 600


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def release(text: str) -> str:
    if not re.fullmatch(r"system|1\.\d+", text):
        raise argparse.ArgumentTypeError(f"{text} is neither 'system' nor a release such as 1.22")
    return text


def pattern(text: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    if not any(compiled.search(name) for name in names()):
        raise argparse.ArgumentTypeError(f"no case matches {text}; see --list")
    return compiled


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="perf/compare",
        description="Times Rebound and stock rc_verbs in alternation, and writes results.jsonl,"
        " table.md and plot.svg. Exits with 1 if a case failed, but not for a missed target.",
    )
    add, where = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    where("--tier", nargs="+", choices=TIERS, default=list(TIERS), help="default: both")
    where("--device", metavar="PORT", help="use this host's own port instead, such as hns_0:1")
    where("--from", dest="raw", type=Path, metavar="FILE", help="run nothing; use these results")
    where("--list", action="store_true", help="print the names of the cases")
    add(
        "--ucx",
        nargs="+",
        type=release,
        default=["system", "1.22"],
        metavar="RELEASE",
        help="'system', or a release from conda-forge (default: system 1.22)",
    )
    add("--cases", type=pattern, default=".", metavar="REGEX", help="only cases with such a name")
    add("--rounds", type=positive, metavar="N", help="default: 3 to 17, by tier and case")
    add("--no-build", action="store_true", help="install and build nothing first")
    add(
        "--output", type=Path, default=BUILD / "compare", metavar="DIR", help="default: %(default)s"
    )
    add(
        "--publish",
        type=Path,
        nargs="?",
        const=ROOT / "docs/performance.md",
        metavar="PAGE",
        help="put the table in docs/performance.md or PAGE too, and the plot beside it",
    )
    # How the command calls itself inside the rig's guest, where it only prints the results.
    add("--in-guest", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def measure_here(tier: Tier, options: argparse.Namespace) -> Iterator[Record]:
    if rounds := options.rounds:
        tier = dataclasses.replace(tier, rounds=rounds, close_rounds=rounds, mpi_rounds=rounds)
    with tempfile.TemporaryDirectory() as scratch:
        yield from measure(tier, options.ucx, options.cases, Path(scratch))


def measure_in_rig(options: argparse.Namespace) -> Iterator[Record]:
    seconds = RIG_ROUND_S * (options.rounds or RIG.mpi_rounds)
    command: Command = [
        # The benchmark of pauses registers 4 GiB.
        *("env", "RXE_VM_MEMORY=6G", ROOT / "tests/rig/rxe-vm", "--timeout", seconds, "--"),
        *(ROOT / "perf/compare", "--in-guest"),
        *(f"--cases={options.cases.pattern}", "--ucx", *options.ucx),
        *(("--rounds", options.rounds) if options.rounds else ()),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            # Its first use downloads a kernel, before its own limit starts.
            yield from map(parse, lines_of(command, Path(scratch), 2 * seconds, keep_stderr=False))
        except (Failure, ValueError) as failure:
            yield Record(EXTRAS, "the guest", RIG.name, built_version("system"), error=str(failure))


def measure_all(options: argparse.Namespace) -> Iterator[Record]:
    if options.device:
        device = dataclasses.replace(EMULATOR, name="device", port=options.device)
        yield from measure_here(device, options)
        return
    for name in dict.fromkeys(options.tier):
        yield from measure_in_rig(options) if name == RIG.name else measure_here(EMULATOR, options)


def run(options: argparse.Namespace, raw: Path) -> None:
    if len(os.sched_getaffinity(0)) < 2:
        raise Failure("each end needs a core of its own, and there is only one")
    if not options.no_build:
        subprocess.run([HERE / "prepare", *options.ucx], stdout=sys.stderr, check=True)
    for name in options.ucx:
        built_version(name)
    start, seen = time.monotonic(), set()
    with raw.open("w") as file:
        for record in measure_all(options):
            print(record.line(), file=file, flush=True)
            where = f"{record.tier}, UCX {record.ucx}"
            if record.error:
                print(f"FAILED: {record.case} ({where}) {record.error}", file=sys.stderr)
            elif (step := f"{where}: {record.section}") not in seen:
                seen.add(step)
                print(f"{time.monotonic() - start:5.0f} s  {step}", file=sys.stderr)


def report(records: list[Record], options: argparse.Namespace) -> None:
    if not records:
        raise Failure("there are no results; do these tiers have such cases?")
    text = table(records)
    print(text, end="")
    (options.output / "table.md").write_text(text)
    pictures = [options.output / "plot.svg"]
    if page := options.publish:
        page.write_text(splice(page.read_text(), text))
        pictures.append(page.with_suffix(".svg"))
    picture = plot(records)
    for path in pictures:
        path.unlink(missing_ok=True)
        if picture:
            path.write_text(picture)


def main() -> int:
    options = read_options()
    # Unwinding ends the processes that are running.
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    if options.list:
        print("\n".join(name for name in names() if options.cases.search(name)))
        return 0
    if options.in_guest:
        for record in measure_here(RIG, options):
            print(record.line(), flush=True)
        return 0
    try:
        if options.publish:
            splice(options.publish.read_text(), "")  # Better to fail now than after the run.
        options.output.mkdir(parents=True, exist_ok=True)
        raw = options.raw or options.output / "results.jsonl"
        if not options.raw:
            run(options, raw)
        records = load(raw)
        report(records, options)
    except (Failure, OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"perf/compare: {error}", file=sys.stderr)
        return 1
    return int(any(record.error is not None for record in records))
