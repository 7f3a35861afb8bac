"""Checks the results of mpi4py's operations: pickled objects, buffers, and a window.

    workload.py ROUNDS

Prints the least number of bytes that the job has sent.
"""

import sys
from array import array

from mpi4py import MPI

WORDS = 20_000


def expect(holds: bool, what: str) -> None:
    if not holds:
        print(f"wrong: {what}", file=sys.stderr, flush=True)
        MPI.COMM_WORLD.Abort(1)


def block(turn: int, rank: int) -> "array[int]":
    first = (turn * 256 + rank) << 24
    return array("l", range(first, first + WORDS))


def main(rounds: int) -> None:
    world = MPI.COMM_WORLD
    rank, size = world.rank, world.size
    following, previous = (rank + 1) % size, (rank - 1) % size
    exposed, received = block(0, rank), block(0, rank)
    window = MPI.Win.Create(exposed, exposed.itemsize, comm=world)
    for turn in range(1, rounds + 1):
        mine, theirs = block(turn, rank), block(turn, previous)
        letter = world.sendrecv({"turn": turn, "words": mine}, following, source=previous)
        expect(letter == {"turn": turn, "words": theirs}, "a pickled object")
        world.Sendrecv(mine, following, recvbuf=received, source=previous)
        expect(received == theirs, "a buffer")
        expect(world.allgather((turn, rank)) == [(turn, r) for r in range(size)], "allgather")
        window.Fence()
        window.Put(mine, following)
        window.Fence()
        expect(exposed == theirs, "a put")
    window.Free()
    if rank == 0:
        print("payload:", 3 * rounds * size * WORDS * exposed.itemsize)


if __name__ == "__main__":
    main(int(sys.argv[1]))
