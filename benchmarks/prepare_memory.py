"""Shows the peak memory of `kgd prepare wow` as a training file grows to the full corpus's 18,430 dialogues.

    python benchmarks/prepare_memory.py WOW_FOLDER

The dialogues of the folder's `train.json` are repeated. At full size that takes about 2 GB of scratch space.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path


def replicate(source: Path, target: Path, dialogues: int) -> None:
    """Each copy's sentences end differently, so that no cache is spared the growth."""
    records = [json.dumps(record) for record in json.loads(source.read_text(encoding="utf-8"))]
    with target.open("w", encoding="utf-8") as file:
        for number, record in enumerate(islice(cycle(records), dialogues)):
            file.write(("," if number else "[") + record.replace('."', f' {number}."'))
        file.write("]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dialogues", type=int, nargs="+", default=[184, 1843, 18_430])
    arguments = parser.parse_args()
    for dialogues in arguments.dialogues:
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "train.json")
            replicate(arguments.folder / "train.json", source, dialogues)
            command = [
                sys.executable,
                "-m",
                "kgd_cli",
                "prepare",
                "wow",
                "--source",
                scratch,
                "--output",
                f"{scratch}/out",
            ]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit("kgd prepare failed")
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            print(f"{dialogues} dialogues, {source.stat().st_size / 1e6:.0f} MB: peak {peak / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
