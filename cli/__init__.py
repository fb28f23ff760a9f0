"""The `kgd` command. It is a package of its own so that arguments are parsed before `kgd`, and torch, are imported."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from .terminal import printable

_DEVICE = "such as cpu or cuda (default: an accelerator if there is one)"
_FAST = "run GenKS in 8 bits, on the CPU (default: on a CPU, for the starter and models taught from it)"
_LOCATION = "a folder, or s3://BUCKET/PREFIX"
_HOST = "default: 127.0.0.1, which only this machine can reach"
_ALLOW_HOST = "a name that the server is reached by, besides localhost and IP addresses"
_SCRIPTS = ("genks", "ranker", "diffks")
_DATA = "a corpus name, a file, a folder of splits or a Hub dataset"

TRAINERS = {
    "genks": "kgd.training.genks:train_genks",
    "bart": "kgd.training.barts:train_bart",
    "bart-cls": "kgd.training.barts:train_bart_cls",
    "bart-fid": "kgd.training.barts:train_bart_fid",
    "rag": "kgd.training.barts:train_rag",
    "ranker": "kgd.training.ranker:train_ranker",
    "diffks": "kgd.training.diffks:train_diffks",
    "memnet": "kgd.training.compared_with_diffks:train_memnet",
    "postks": "kgd.training.compared_with_diffks:train_postks",
    "slks": "kgd.training.compared_with_diffks:train_slks",
}
"""What `kgd train NAME` calls, with the flags that follow."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kgd", description="Knowledge-grounded dialogue with GenKS and DiffKS.")
    parser.add_argument("--version", action="version", version=version("kgd-transformers"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, as_json: str = "one object") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help=f"print JSON: {as_json}")
        return sub

    add = command(
        "chat", "answer questions from your documents, citing the sentence used", "a line for each reply"
    ).add_argument
    _add_answering_flags(add)
    add("--web", action="store_true", help="serve a page, where documents can also be added")
    add("--host", default="127.0.0.1", help=f"for --web ({_HOST})")
    add("--port", type=int, help="for --web (default: 7860, or the next that is free)")
    add("--allow-host", action="append", default=[], metavar="NAME", help=f"for --web: {_ALLOW_HOST}")

    summary = "answer over HTTP: OpenAI's chat completions, and MCP"
    add = commands.add_parser("serve", help=summary, description=summary, allow_abbrev=False).add_argument
    _add_answering_flags(add)
    add("--host", default="127.0.0.1", help=f"{_HOST}; another needs --api-key or --no-auth")
    add("--port", type=int, default=8000, help="default: 8000; with 0, any that is free")
    add("--api-key", metavar="KEY", help="which every client must send (default: $KGD_API_KEY)")
    add("--no-auth", action="store_true", help="serve other machines even without a key")
    add("--allow-host", action="append", default=[], metavar="NAME", help=_ALLOW_HOST)
    add("--allow-origin", action="append", default=[], metavar="URL", help="a site whose pages may call the server")
    add("--manage-documents", action="store_true", help="let clients list, add and remove documents")
    add("--max-queue", type=int, default=64, metavar="N", help="questions in hand before a 429 (default: 64)")

    summary = "give an agent tools to search, answer and check, over standard input and output"
    _add_answering_flags(commands.add_parser("mcp", help=summary, description=summary, allow_abbrev=False).add_argument)

    add = command("index", "create an index of your documents, or bring it up to date").add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="files and folders; the index's other files stay in it")
    add("--index", required=True, metavar="LOCATION", help=_LOCATION)
    instead = commands.choices["index"].add_mutually_exclusive_group().add_argument
    instead("--remove", action="store_true", help="take these paths out of the index")
    instead("--rebuild", action="store_true", help="replace the index with one of these paths")
    add("--device", help=_DEVICE)
    _add_reading_flags(add)

    add = command("prepare", "convert a corpus, or validate a dialogue file, and print its statistics").add_argument
    add(
        "data", metavar="{wow,holl-e,cmu-dog,FILE}", help="a corpus, a dialogue file, a folder of them or a Hub dataset"
    )
    add("--source", type=Path, metavar="PATH", help="the corpus's original folder or archive (default: download it)")
    add("--output", type=Path, metavar="DIR", help="where to write the splits (default: a corpus goes to the cache)")
    add("--keep-dropped-turns", action="store_true", help="wow: keep the last turn of wizard-first dialogues")
    add("--mine-pools", action="store_true", help="give a pool to labelled turns that have none")
    add("--negatives", type=int, default=15, metavar="N", help="other sentences in a mined pool (default: 15)")
    add("--documents", nargs="+", default=(), metavar="PATH", help="take pools, and pseudo-labels, from these files")
    _add_embedder_flag(add)
    add("--holdout", type=float, default=0.0, metavar="SHARE", help="of one file, for validation and again for test")
    add("--seed", type=int, default=0, help="for mined pools and --holdout")

    add = command("teach", "fine-tune a model on corrected conversations, or on questions and answers").add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="the documents that the answers are in")
    add("--examples", nargs="+", required=True, type=Path, metavar="FILE", help="from /save, or a CSV or TSV table")
    add("--output", required=True, type=Path, metavar="DIR", help="a new folder for the model")
    add("--model", default="starter", help="the one to start from: a folder or a Hub id (default: starter)")
    add("--index", metavar="LOCATION", help=f"search this index, after updating it with any PATH: {_LOCATION}")
    add("--strength", type=float, default=0.5, metavar="S", help="how much of the change to keep (default: 0.5)")
    add("--epochs", type=int, metavar="N", help="default: 3, or more for a handful of examples")
    add("--learning-rate", type=float, default=5e-4, metavar="R", help="default: 5e-4")
    add("--overwrite", action="store_true", help="write into DIR although it is not empty")
    add("--device", help=_DEVICE)
    _add_reading_flags(add)

    train = commands.add_parser("train", help="train a model: `kgd train genks --help` lists the flags")
    train.add_argument("script", choices=TRAINERS)
    train.add_argument("flags", nargs=argparse.REMAINDER)

    add = command("evaluate", "score a model or a baseline on a split").add_argument
    add("model", metavar="MODEL", help="starter, a folder, a Hub id, or a baseline: random, first, bm25, stock:TEXT")
    add("data", metavar="DATA", help=_DATA)
    add("--split", help="default: test")
    modes = ("predicted", "gold")
    add("--history", choices=modes, default="predicted", help="earlier turns carry the model's selections, or labels")
    add("--knowledge", choices=modes, default="predicted", help="with gold, score replies from the labelled sentence")
    add("--answerable", action="store_true", help="score only the turns whose label names a sentence")
    add("--limit", type=int, metavar="N", help="score N turns, from a seeded sample of dialogues")
    add("--seed", type=int, default=0, help="for --limit and the random baseline")
    add("--index", metavar="LOCATION", help=f"answer dialogues without documents from this index: {_LOCATION}")
    _add_embedder_flag(add)
    add("--baselines", nargs="+", default=(), metavar="MODEL", help="more systems for the same table")
    add("--no-reply", dest="reply", action="store_false", help="score selection alone, which is faster")
    add("--no-perplexity", dest="perplexity", action="store_false", help="save the second pass that it takes")
    add("--glove", metavar="FILE", help="word vectors for the embedding metrics")
    add("--predictions", metavar="FILE", help="write each turn here as it is made, and resume from it")
    add("--plot", type=Path, metavar="IMAGE", help="draw precision against turns answered: a .png, .svg or .pdf file")
    add("--ranker", metavar="MODEL", help="a passage ranker in place of a GenKS checkpoint's own")
    add("--max-sentences", type=int, metavar="N", help="the most that a reply may rest on")
    add("--min-confidence", type=float, metavar="P", help="decline where the answer's confidence is lower")
    add("--no-courtesies", dest="courtesies", action="store_false", help="let the model answer greetings and thanks")
    add("--batch-size", type=int, default=8, metavar="N")
    add("--device", help=_DEVICE)
    add("--fast", action=argparse.BooleanOptionalAction, help=_FAST)

    add = command("compare", "test predictions files against the first one").add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="from `kgd evaluate --predictions`, or another system")
    add("--data", metavar="DATA", help=f"{_DATA}; needed if no file is from `kgd evaluate`")
    add("--split", help="of --data (default: test)")
    add("--plot", type=Path, metavar="IMAGE", help="draw accuracy by turn into a .png, .svg or .pdf file")

    add = command("table", "train and score every row of a paper's table; run it again to resume").add_argument
    add("paper", metavar="{diffks,genks,FILE}", help="a paper, or a YAML file of rows")
    add("data", metavar="DATA", help="a corpus name, a folder of splits or a Hub dataset")
    add("--output", type=Path, metavar="DIR", help="for the models and the table (default: runs/PAPER-DATA)")
    add("--source", type=Path, metavar="PATH", help="the corpus's original folder or archive (default: download it)")
    add("--rows", nargs="+", default=(), metavar="NAME", help="default: all")
    add("--splits", nargs="+", default=(), metavar="NAME", help="default: every test split")
    add("--seeds", type=int, default=1, metavar="N", help="train each row N times (default: 1)")
    add("--limit", type=int, metavar="N", help="a trial: train for one epoch on N dialogues, and score N turns")
    add("--flags", default="", metavar="'FLAGS'", help="more training flags for every row: --flags='--bf16'")
    add("--ranker", metavar="MODEL", help="for the rows that use one, or none (default: train one)")
    add("--ranker-flags", default="", metavar="'FLAGS'", help="more flags for training the ranker")
    add("--history", choices=modes, help="as for evaluate (default: as the paper's authors test)")
    add("--no-reply", dest="reply", action="store_false", help="score selection alone, which is faster")
    add("--glove", metavar="FILE", help="word vectors for the embedding metrics")
    add("--device", help=f"for scoring, {_DEVICE}")

    add = command("publish", "upload a checkpoint and its model card to the Hub, in one commit").add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a folder, or starter")
    add("repo_id", metavar="REPO_ID", help="such as your-name/genks-wow")
    add("--results", nargs="+", default=(), metavar="FILE", help="`kgd evaluate --json`'s output, for the card")
    add("--card", metavar="FILE", help="a card of your own, in place of the generated one")
    add("--revision", metavar="BRANCH", help="default: main")
    _add_hub_flags(add)

    add = command("release", "prepare a corpus, then train, evaluate and publish the papers' models").add_argument
    add("namespace", metavar="NAMESPACE", help="your name or organisation on the Hub")
    add("corpus", nargs="?", default="wow", choices=("wow", "holl-e", "cmu-dog"), help="default: wow")
    add("--models", nargs="+", default=("diffks", "genks"), choices=("diffks", "genks"), help="default: both")
    add("--output", type=Path, default=Path("runs/release"), metavar="DIR", help="default: runs/release")
    add("--source", type=Path, metavar="PATH", help="the corpus's original folder or archive (default: download it)")
    add("--glove", metavar="FILE", help="word vectors, for DiffKS and for the embedding metrics")
    add("--limit", type=int, metavar="N", help="score N turns of each test split")
    for script in _SCRIPTS:
        add(f"--{script}-flags", default="", metavar="'FLAGS'", help=f"more training flags: --{script}-flags='--bf16'")
    _add_hub_flags(add)
    return parser


def _add_embedder_flag(add: Callable[..., object]) -> None:
    summary = "for search by meaning: a folder, a Hub id, or none (default: the index's own, or intfloat/e5-small-v2)"
    add("--embedder", default=os.environ.get("KGD_EMBEDDER") or None, metavar="MODEL", help=summary)


def _add_answering_flags(add: Callable[..., object]) -> None:
    add(
        "paths", nargs="*", type=Path, metavar="PATH", help="files and folders: text, Markdown, HTML, PDF, Office, JSON"
    )
    add("--index", metavar="LOCATION", help=f"answer from this index, after updating it with any PATH: {_LOCATION}")
    add("--model", default="starter", help="a folder or a Hub id (default: starter)")
    add("--device", help=_DEVICE)
    add("--fast", action=argparse.BooleanOptionalAction, help=_FAST)
    add("--max-sentences", type=int, metavar="N", help="the most that a reply may rest on")
    add("--min-confidence", type=float, metavar="P", help="decline where the answer's confidence is lower")
    _add_reading_flags(add)


def _add_reading_flags(add: Callable[..., object]) -> None:
    _add_embedder_flag(add)
    add("--encoding", metavar="NAME", help="of text files, such as cp1251, where they are not read rightly without")


def _add_hub_flags(add: Callable[..., object]) -> None:
    add("--license", metavar="ID", help="the weights' licence, such as apache-2.0")
    add("--private", action="store_true", help="make the repository private")
    add("--dry-run", action="store_true", help="do everything but send")


def _import_kgd() -> None:
    """torch and transformers make a million objects that stay, which the collector would walk again and again."""
    if "kgd" not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module("kgd")
        finally:
            gc.freeze()
            gc.enable()


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # On Windows, a pipe's default encoding lacks most letters.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    arguments = vars(_parser().parse_args(argv))
    name, as_json = arguments.pop("command"), arguments.pop("json", False)
    try:
        _import_kgd()
        from . import commands

        commands.run(name, arguments, as_json)
    except BrokenPipeError:  # As after `| head`. Python would complain again on flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        if os.environ.get("KGD_TRACEBACK"):
            raise
        print(f"kgd {name}: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
