"""Times `kgd evaluate starter`, beside an earlier checkout's.

    git worktree add ../earlier aa0d18d
    python benchmarks/evaluation_speed.py ../earlier DATA

Each command runs with its defaults, on few turns and on more. The difference leaves out the time to start.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from measuring import command_environment, importable, kgd_command, timed
from tabulate import tabulate

FEW = 8


def seconds_for(turns: int, flags: list[str], packages: Path | None) -> float:
    command = kgd_command("evaluate", "starter", *flags, "--limit", str(turns))
    return timed(subprocess.run, command, env=command_environment(packages), check=True, capture_output=True)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("--turns", type=int, default=64)
    arguments, flags = parser.parse_known_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, packages in [("this checkout", None), ("the earlier", importable(arguments.earlier, Path(scratch)))]:
            seconds_for(1, flags, packages)  # Fills the caches.
            few, more = (seconds_for(turns, flags, packages) for turns in (FEW, FEW + arguments.turns))
            rows.append([name, more, arguments.turns / (more - few)])
    print(tabulate(rows, ["", f"seconds for {FEW + arguments.turns}", "turns a second"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
