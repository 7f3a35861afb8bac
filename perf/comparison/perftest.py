"""Drives ucx_perftest.

Starting its two ends takes longer than a measurement. So they stay, asleep on batch files that are
pipes, and stock's and Rebound's measurements of a case follow each other within milliseconds.
"""

import contextlib
import os
import socket

from .cases import BANDWIDTH, LATENCY, RATE, Case
from .processes import HERE, Command, Process
from .stack import Stack, check_log

# Transfers in flight in the bandwidth cases, some of which would otherwise have one.
WINDOW = 16


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def microseconds(result: str) -> float:
    """The mean time of a message, from whichever of two columns has more digits."""
    columns = result.split(",")
    time, rate = float(columns[4]), float(columns[8])
    return time if time * 1e3 > rate else 1e6 / rate


class Pair:
    def __init__(self, stack: Stack, emulator_options: Command = ()) -> None:
        self._stack = stack
        self._pipes = contextlib.ExitStack()
        self._batches = []
        for end in ("server", "client"):
            path = stack.folder / f"{end}.batch"
            path.unlink(missing_ok=True)
            os.mkfifo(path)
            # Opening it for reading too does not wait for the other end.
            self._batches.append(self._pipes.enter_context(path.open("r+b", buffering=0)))
        cores = sorted(os.sched_getaffinity(0))[:2]
        command = stack.wrap([HERE / "pair", free_port(), *cores], emulator_options)
        self._process = Process(command, stack.folder)
        self._checked = False

    def measure(self, case: Case, count: int, warm_up: int) -> float:
        if not self._checked:
            # UCT logs neither its version nor its transport.
            self._run(Case(LATENCY, "UCP", "tag_lat", 8), 1, 1)
            self._checked = True
        time = self._run(case, count, warm_up)
        check_log("\n".join(self._process.output), self._stack.version, self._stack.transport)
        return time

    def time(self, case: Case) -> float:
        count = self._stack.tier.count(case.size) // case.messages
        # Rebound would be done with the usual count before it had got going.
        if case.goal is RATE:
            count *= 2
        # The warm-up is long enough to touch every receive buffer.
        return self.measure(case, count, max(1, count * 2 // 3))

    def finish(self) -> None:
        """Lets both ends exit by themselves."""
        self._pipes.close()
        list(self._process.lines(self._stack.tier.patience_s))

    def close(self) -> None:
        self._process.close()
        self._pipes.close()

    def _run(self, case: Case, count: int, warm_up: int) -> float:
        line = f"result -t {case.test} -s {case.size} -n {count} -w {warm_up}"
        if case.level == "UCT":
            line += f" -D {case.layout} -x {self._stack.transport} -d {self._stack.tier.port}"
        if case.goal is BANDWIDTH:
            line += f" -O {WINDOW}"
        for batch in self._batches:
            batch.write(f"{line}\n".encode())
        for output in self._process.lines(self._stack.tier.patience_s):
            if output.startswith("result,"):
                return microseconds(output)
            # It would go on to wait for the next line.
            if " ERROR " in output:
                break
        raise self._process.failure("ucx_perftest gave no result")
