"""Where the comparison runs, and how much of it each place can afford."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tier:
    name: str
    port: str
    # Of ucx_perftest's cases; of those whose target is within the noise; of jobs that start MPI.
    rounds: int
    close_rounds: int
    mpi_rounds: int
    # How long one measurement should take, and a guess at stock's speed.
    sample_us: float
    message_us: float
    bytes_per_us: float
    hpcc_order: int
    lammps_steps: int
    # A case that takes longer has hung.
    patience_s: float

    def count(self, size: int) -> int:
        """How many messages make one measurement."""
        return max(3, round(self.sample_us / (self.message_us + size / self.bytes_per_us)))


EMULATOR = Tier(
    name="emulator",
    port="hns_0:1",
    rounds=5,
    close_rounds=17,
    mpi_rounds=7,
    sample_us=30_000,
    message_us=2,
    bytes_per_us=12_000,
    hpcc_order=1100,
    lammps_steps=2000,
    patience_s=60,
)
RIG = Tier(
    name="rig",
    port="rxe0:1",
    rounds=3,
    close_rounds=7,
    mpi_rounds=3,
    sample_us=60_000,
    message_us=15,
    bytes_per_us=200,
    hpcc_order=300,
    lammps_steps=200,
    patience_s=90,
)
