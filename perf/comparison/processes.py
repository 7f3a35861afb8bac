"""Runs commands so that none can hang the comparison, or outlive it."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = Path(os.environ.get("BUILD_DIR") or ROOT / "build").resolve()

Command = Sequence[str | Path | int]


class Failure(Exception):
    """A case gave no result that can be believed."""


class Process:
    """A command in a process group of its own, whose output is read as it comes."""

    def __init__(self, command: Command, folder: Path, keep_stderr: bool = True) -> None:
        self.output: list[str] = []
        self._rest = b""
        try:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env=os.environ | {"BUILD_DIR": str(BUILD)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if keep_stderr else None,
                process_group=0,
            )
        except OSError as error:
            raise Failure(str(error)) from error

    def lines(self, seconds: float) -> Iterator[str]:
        """Yields lines until the command succeeds. It has `seconds` for all of them."""
        assert self._child.stdout
        pipe = self._child.stdout.fileno()
        deadline = time.monotonic() + seconds
        while True:
            while b"\n" in self._rest:
                line, self._rest = self._rest.split(b"\n", 1)
                self.output.append(line.decode(errors="replace"))
                yield self.output[-1]
            if not select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
                raise self.failure(f"no end after {seconds:g} s")
            if not (data := os.read(pipe, 1 << 16)):
                break
            self._rest += data
        try:
            if status := self._child.wait(max(1, deadline - time.monotonic())):
                raise self.failure(f"exit status {status}")
        except subprocess.TimeoutExpired:
            raise self.failure(f"no end after {seconds:g} s") from None

    def failure(self, cause: str) -> Failure:
        telling = [line for line in self.output if " INFO " not in line and " DIAG " not in line]
        return Failure("\n".join([cause, *telling[-8:]]))

    def close(self) -> None:
        # mpirun's ranks have groups of their own, so it must get the time to end them.
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, ending)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(10)
        assert self._child.stdout
        self._child.stdout.close()


def lines_of(
    command: Command, folder: Path, seconds: float, keep_stderr: bool = True
) -> Iterator[str]:
    with contextlib.closing(Process(command, folder, keep_stderr)) as process:
        yield from process.lines(seconds)
