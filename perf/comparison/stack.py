"""One side of the comparison: a tier, a release of UCX and a transport."""

import re
from dataclasses import dataclass
from pathlib import Path

from .processes import BUILD, HERE, Command, Failure, lines_of
from .tiers import EMULATOR, Tier

STOCK, REBOUND = "rc_verbs", "rebound"


def built_version(release: str) -> str:
    """The version of UCX that the module for this release was built against."""
    folder = BUILD if release == "system" else BUILD / f"ucx-{release}"
    cache = folder / "CMakeCache.txt"
    found = cache.exists() and re.search(r"^UCX_VERSION:\w+=(.+)", cache.read_text(), re.M)
    if not found:
        raise Failure(f"{folder} holds no build of Rebound; leave out --no-build")
    return found[1]


def check_log(log: str, version: str, transport: str) -> None:
    """UCP's own log must show that this UCX was loaded, and that it chose this transport."""
    versions = set(re.findall(r"Version (\S+) \(loaded from", log))
    if versions != {version}:
        raise Failure(f"wanted UCX {version}, but ran on {sorted(versions)}")
    lanes = " ".join(re.findall(r"(?:ep_cfg\[\d+\]:|cfg#\d+) (.*)", log))
    # Stock connects over ud_verbs.
    used = set(re.findall(r"(\w+)/", lanes)) - {"self", "ud_verbs"}
    if used != {transport}:
        raise Failure(f"wanted {transport}, but ran on {sorted(used)}")


@dataclass(frozen=True)
class Stack:
    tier: Tier
    release: str
    version: str
    transport: str
    folder: Path

    def wrap(self, command: Command, emulator_options: Command = ()) -> Command:
        on: Command = [HERE / "on", self.release, self.transport, self.tier.port, *command]
        if self.tier.name != EMULATOR.name:
            return on
        return [BUILD / "bin/hns-emu", *emulator_options, "--", *on]

    def run(self, command: Command) -> str:
        """Runs a program that uses UCP, and returns what it printed."""
        output = "\n".join(lines_of(self.wrap(command), self.folder, self.tier.patience_s))
        check_log(output, self.version, self.transport)
        return output
