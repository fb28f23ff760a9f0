"""The `kgd` command. It is a package of its own so that arguments are parsed before `kgd`, and torch, are imported."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from .terminal import printable

_DATA = "a corpus name, a file, a folder of splits or a Hub dataset"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kgd", description="Knowledge-grounded dialogue with GenKS and DiffKS.")
    parser.add_argument("--version", action="version", version=version("kgd-transformers"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        return sub

    add = command("prepare", "convert a corpus, or validate a dialogue file, and print its statistics").add_argument
    add(
        "data", metavar="{wow,holl-e,cmu-dog,FILE}", help="a corpus, a dialogue file, a folder of them or a Hub dataset"
    )
    add("--source", type=Path, metavar="PATH", help="the corpus's original folder or archive (default: download it)")
    add("--output", type=Path, metavar="DIR", help="where to write the splits (default: a corpus goes to the cache)")
    add("--keep-dropped-turns", action="store_true", help="wow: keep the last turn of wizard-first dialogues")
    add("--mine-pools", action="store_true", help="give a pool to labelled turns that have none")
    add("--negatives", type=int, default=15, metavar="N", help="other sentences in a mined pool (default: 15)")
    add("--seed", type=int, default=0, help="for the order of mined pools")

    add = command("evaluate", "score a model or a baseline on a split").add_argument
    add("model", metavar="MODEL", help="a folder, a Hub id, a cross-encoder, or random, first or bm25")
    add("data", metavar="DATA", help=_DATA)
    add("--split", help="default: test")
    modes = ("predicted", "gold")
    add("--history", choices=modes, default="predicted", help="earlier turns carry the model's selections, or labels")
    add("--knowledge", choices=modes, default="predicted", help="with gold, score replies from the labelled sentence")
    add("--limit", type=int, metavar="N", help="score N turns, from a seeded sample of dialogues")
    add("--seed", type=int, default=0, help="for --limit and the random baseline")
    add("--baselines", nargs="+", default=(), metavar="MODEL", help="more systems for the same table")
    add("--no-reply", dest="reply", action="store_false", help="score selection alone, which is faster")
    add("--glove", metavar="FILE", help="word vectors for the embedding metrics")
    add("--predictions", metavar="FILE", help="write each turn here as it is made, and resume from it")
    add("--ranker", metavar="MODEL", help="a passage ranker in place of a GenKS checkpoint's own")
    add("--batch-size", type=int, default=8, metavar="N")
    add("--device", help="such as cpu or cuda (default: an accelerator if there is one)")

    add = command("compare", "test predictions files against the first one").add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="from `kgd evaluate --predictions`, or another system")
    add("--data", metavar="DATA", help=f"{_DATA}; needed if no file is from `kgd evaluate`")
    add("--split", help="of --data (default: test)")
    add("--plot", type=Path, metavar="IMAGE", help="draw accuracy by turn into a .png, .svg or .pdf file")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    name, as_json = arguments.pop("command"), arguments.pop("json")
    try:
        from . import commands

        commands.run(name, arguments, as_json)
    except (ValueError, OSError) as error:
        print(f"kgd {name}: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
