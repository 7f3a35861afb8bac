"""What is measured, and the target that each measurement has."""

from collections.abc import Callable
from dataclasses import dataclass

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Goal:
    """A section of the table. Its bounds are on Rebound's figure divided by stock's."""

    title: str
    unit: str
    # From the microseconds that one message takes, and its size.
    figure: Callable[[float, int], float]
    at_least: float | None = None
    at_most: float | None = None


RATE = Goal("Message rate", "M/s", lambda us, _: 1 / us, at_least=2)
LATENCY = Goal("Ping-pong latency", "µs", lambda us, _: us, at_most=1.03)
BANDWIDTH = Goal("Bandwidth", "GB/s", lambda us, size: size / us / 1e3, at_least=0.98)
OTHER = Goal("Time of other operations", "µs", lambda us, _: us, at_most=1.25)
PROGRAMS = Goal("Time of programs", "ms", lambda us, _: us / 1e3, at_most=1)


def size_text(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


@dataclass(frozen=True)
class Case:
    """A row of the table."""

    goal: Goal
    level: str
    test: str
    size: int = 0
    # UCT's way to send: short, bcopy or zcopy.
    layout: str = ""
    in_rig: bool = False
    # Whether its work requests, doorbells and wire bytes are counted too.
    counted: bool = False

    @property
    def name(self) -> str:
        words = (self.level, self.test, self.layout, size_text(self.size) if self.size else "")
        return " ".join(word for word in words if word)

    @property
    def messages(self) -> int:
        """In one iteration of ucx_perftest."""
        return 2 if self.test.endswith("_lat") else 1


PERFTEST = (
    Case(RATE, "UCT", "am_bw", 8, "short", in_rig=True, counted=True),
    Case(RATE, "UCT", "am_bw", 64, "bcopy"),
    Case(RATE, "UCT", "put_bw", 8, "short", in_rig=True, counted=True),
    Case(RATE, "UCT", "put_bw", 64, "bcopy"),
    Case(RATE, "UCT", "add_mr", 8, "short", in_rig=True, counted=True),
    Case(RATE, "UCP", "tag_bw", 8, in_rig=True, counted=True),
    Case(RATE, "UCP", "tag_bw", 33),
    Case(RATE, "UCP", "tag_bw", 64, in_rig=True),
    Case(RATE, "UCP", "ucp_put_bw", 8, in_rig=True),
    Case(RATE, "UCP", "ucp_add", 8),
    Case(LATENCY, "UCT", "am_lat", 8, "short", in_rig=True, counted=True),
    Case(LATENCY, "UCT", "am_lat", 777, "bcopy"),
    Case(LATENCY, "UCT", "am_lat", 8 * KIB, "bcopy"),
    Case(LATENCY, "UCP", "tag_lat", 8, in_rig=True),
    Case(LATENCY, "UCP", "tag_lat", 64),
    Case(LATENCY, "UCP", "tag_lat", 777, in_rig=True, counted=True),
    Case(LATENCY, "UCP", "tag_lat", 4001),
    Case(LATENCY, "UCP", "tag_lat", 8 * KIB, in_rig=True),
    Case(BANDWIDTH, "UCT", "put_bw", 64 * KIB, "zcopy", in_rig=True, counted=True),
    Case(BANDWIDTH, "UCT", "put_bw", MIB, "zcopy"),
    Case(BANDWIDTH, "UCT", "get", 64 * KIB, "zcopy", in_rig=True, counted=True),
    Case(BANDWIDTH, "UCT", "get", MIB, "zcopy"),
    Case(BANDWIDTH, "UCP", "ucp_put_bw", 64 * KIB),
    Case(BANDWIDTH, "UCP", "ucp_put_bw", 1_000_003, in_rig=True),
    Case(BANDWIDTH, "UCP", "ucp_get", 64 * KIB),
    Case(BANDWIDTH, "UCP", "ucp_get", 1_000_003),
    Case(BANDWIDTH, "UCP", "tag_bw", 64 * KIB, in_rig=True),
    Case(BANDWIDTH, "UCP", "tag_bw", 300_007),
    Case(BANDWIDTH, "UCP", "tag_bw", MIB, in_rig=True, counted=True),
    Case(BANDWIDTH, "UCP", "tag_bw", 64 * MIB),
    Case(OTHER, "UCT", "put_lat", 8, "short", in_rig=True, counted=True),
    Case(OTHER, "UCT", "get", 8, "bcopy", in_rig=True),
    Case(OTHER, "UCT", "fadd", 8, "short", in_rig=True, counted=True),
    Case(OTHER, "UCT", "cswap", 8, "short"),
    Case(OTHER, "UCP", "ucp_put_lat", 8),
    Case(OTHER, "UCP", "ucp_put_lat", 20_001),
    Case(OTHER, "UCP", "ucp_put_bw", 4001),
    Case(OTHER, "UCP", "ucp_put_bw", 20_001),
    Case(OTHER, "UCP", "ucp_get", 4001),
    Case(OTHER, "UCP", "ucp_fadd", 8),
    Case(OTHER, "UCP", "ucp_am_lat", 8),
    Case(OTHER, "UCP", "ucp_am_bw", 4001),
    Case(OTHER, "UCP", "stream_lat", 8),
    Case(OTHER, "UCP", "stream_bw", 20_001),
    Case(OTHER, "UCP", "tag_sync_lat", 8),
    Case(OTHER, "UCP", "tag_bw", 777),
    Case(OTHER, "UCP", "tag_bw", 8193),
    Case(OTHER, "UCP", "tag_bw", 20_001, in_rig=True),
    Case(OTHER, "UCP", "tag_lat", 12_289),
    Case(OTHER, "UCP", "tag_lat", 40_001, in_rig=True),
    Case(OTHER, "UCP", "tag_lat", 256 * KIB),
)

# By the size at which a run of NetPIPE starts. It goes on to 1.5, 2, 3, 4, 6... times that.
NETPIPE = {
    8: (Case(RATE, "MPI", "stream", 8, in_rig=True), Case(RATE, "MPI", "stream", 64, in_rig=True)),
    2: (
        Case(LATENCY, "MPI", "ping-pong", 8, in_rig=True),
        Case(LATENCY, "MPI", "ping-pong", 768, in_rig=True),
        Case(LATENCY, "MPI", "ping-pong", 8 * KIB, in_rig=True),
    ),
    64 * KIB: (
        Case(BANDWIDTH, "MPI", "stream", 64 * KIB, in_rig=True),
        Case(BANDWIDTH, "MPI", "stream", MIB),
    ),
    MIB: (Case(BANDWIDTH, "MPI", "stream", 64 * MIB),),
    12_289: (Case(OTHER, "MPI", "ping-pong", 12_289), Case(OTHER, "MPI", "ping-pong", 49_153)),
}

# By the name under which the run prints its seconds.
HPCC = {
    "Whole_time": Case(PROGRAMS, "hpcc", "whole run", in_rig=True),
    "HPL_time": Case(PROGRAMS, "hpcc", "HPL", in_rig=True),
    "MPIRandomAccess_time": Case(PROGRAMS, "hpcc", "RandomAccess", in_rig=True),
}
LAMMPS = Case(PROGRAMS, "LAMMPS", "argon", in_rig=True)
