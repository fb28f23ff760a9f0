"""Trains DiffKS: `kgd train diffks` as a script, for `accelerate launch`."""

import sys

from kgd_cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "diffks", *sys.argv[1:]]))
