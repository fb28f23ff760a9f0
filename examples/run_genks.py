"""Trains GenKS: `kgd train genks` as a script, for `accelerate launch`."""

import sys

from kgd_cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "genks", *sys.argv[1:]]))
