"""Trains GenKS's passage ranker: `kgd train ranker` as a script, for `accelerate launch`."""

import sys

from kgd_cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "ranker", *sys.argv[1:]]))
