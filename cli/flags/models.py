"""The flags of the commands that make, measure and publish models."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .shared import DATA, DEVICE, FAST, LOCATION, add_embedder_flag, add_part_flags, add_reading_flags, command

_SCRIPTS = ("genks", "ranker", "diffks")

TRAINERS = {
    "genks": "kgd.training.genks:train_genks",
    "bart": "kgd.training.barts:train_bart",
    "bart-cls": "kgd.training.barts:train_bart_cls",
    "bart-fid": "kgd.training.barts:train_bart_fid",
    "rag": "kgd.training.barts:train_rag",
    "rag-poly": "kgd.training.barts:train_rag_poly",
    "fid-rag": "kgd.training.barts:train_fid_rag",
    "ranker": "kgd.training.ranker:train_ranker",
    "diffks": "kgd.training.diffks:train_diffks",
    "memnet": "kgd.training.compared_with_diffks:train_memnet",
    "postks": "kgd.training.compared_with_diffks:train_postks",
    "slks": "kgd.training.compared_with_diffks:train_slks",
    "skt": "kgd.training.skt:train_skt",
}
"""What `kgd train NAME` calls, with the flags that follow."""

DECODING: dict[str, dict[str, Any]] = {
    **{name: {"type": int, "metavar": "N"} for name in ("max_new_tokens", "min_new_tokens", "num_beams")},
    "no_repeat_ngram_size": {"type": int, "metavar": "N"},
    **{name: {"type": float, "metavar": "X"} for name in ("length_penalty", "repetition_penalty")},
    "do_sample": {"action": "store_true", "default": None},
    **{name: {"type": float, "metavar": "X"} for name in ("temperature", "top_p")},
    "top_k": {"type": int, "metavar": "N"},
}
"""The settings of `generate` that `kgd evaluate` has flags for."""


def add_commands(commands: Any) -> None:
    add = command(
        commands, "prepare", "convert a corpus, or validate a dialogue file, and print its statistics"
    ).add_argument
    add(
        "data", metavar="{wow,holl-e,cmu-dog,FILE}", help="a corpus, a dialogue file, a folder of them or a Hub dataset"
    )
    add("--source", type=Path, metavar="PATH", help="the corpus's original folder or archive (default: download it)")
    add("--output", type=Path, metavar="DIR", help="where to write the splits (default: a corpus goes to the cache)")
    add("--keep-dropped-turns", action="store_true", help="wow: keep the last turn of wizard-first dialogues")
    add("--mine-pools", action="store_true", help="give a pool to labelled turns that have none")
    add("--negatives", type=int, default=15, metavar="N", help="other sentences in a mined pool (default: 15)")
    add("--documents", nargs="+", default=(), metavar="PATH", help="take pools, and pseudo-labels, from these files")
    add_embedder_flag(add)
    add("--holdout", type=float, default=0.0, metavar="SHARE", help="of one file, for validation and again for test")
    add("--seed", type=int, default=0, help="for mined pools and --holdout")

    add = command(
        commands, "teach", "fine-tune a model on corrected conversations, or on questions and answers"
    ).add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="the documents that the answers are in")
    add("--examples", nargs="+", required=True, type=Path, metavar="FILE", help="from /save, or a CSV or TSV table")
    add("--output", required=True, type=Path, metavar="DIR", help="a new folder for the model")
    add("--model", default="starter", help="the one to start from: a folder or a Hub id (default: starter)")
    add("--index", metavar="LOCATION", help=f"search this index, after updating it with any PATH: {LOCATION}")
    add("--strength", type=float, default=0.5, metavar="S", help="how much of the change to keep (default: 0.5)")
    add("--epochs", type=int, metavar="N", help="default: 3, or more for a handful of examples")
    add("--learning-rate", type=float, default=5e-4, metavar="R", help="default: 5e-4")
    add("--overwrite", action="store_true", help="write into DIR although it is not empty")
    add("--device", help=DEVICE)
    add_reading_flags(add)

    train = commands.add_parser("train", help="train a model: `kgd train genks --help` lists the flags")
    train.add_argument("script", choices=TRAINERS)
    train.add_argument("flags", nargs=argparse.REMAINDER)

    evaluate = command(commands, "evaluate", "score a model or a baseline on a split")
    decoding = evaluate.add_argument_group("decoding", "as in transformers' generate (default: the model's own)")
    for name, kind in DECODING.items():
        decoding.add_argument(f"--{name.replace('_', '-')}", **kind)
    add = evaluate.add_argument
    add("model", metavar="MODEL", help="starter, a folder, a Hub id, or a baseline: random, first, bm25, stock:TEXT")
    add("data", metavar="DATA", help=DATA)
    add("--split", help="default: test")
    modes = ("predicted", "gold")
    add("--history", choices=modes, default="predicted", help="earlier turns carry the model's selections, or labels")
    add("--knowledge", choices=modes, default="predicted", help="with gold, score replies from the labelled sentence")
    add("--answerable", action="store_true", help="score only the turns whose label names a sentence")
    add("--limit", type=int, metavar="N", help="score N turns, from a seeded sample of dialogues")
    add("--seed", type=int, default=0, help="for --limit, --do-sample and the random baseline")
    add("--index", metavar="LOCATION", help=f"answer dialogues without documents from this index: {LOCATION}")
    add_embedder_flag(add)
    add("--baselines", nargs="+", default=(), metavar="MODEL", help="more systems for the same table")
    add("--no-reply", dest="reply", action="store_false", help="score selection alone, which is faster")
    add("--no-perplexity", dest="perplexity", action="store_false", help="save the second pass that it takes")
    add("--glove", metavar="FILE", help="word vectors for the embedding metrics")
    add("--predictions", metavar="FILE", help="write each turn here as it is made, and resume from it")
    add("--plot", type=Path, metavar="IMAGE", help="draw precision against turns answered: a .png, .svg or .pdf file")
    add_part_flags(add)
    add("--max-sentences", type=int, metavar="N", help="the most that a reply may rest on")
    add("--min-confidence", type=float, metavar="P", help="decline where the answer's confidence is lower")
    add("--no-courtesies", dest="courtesies", action="store_false", help="let the model answer greetings and thanks")
    add("--batch-size", type=int, default=8, metavar="N")
    add("--device", help=DEVICE)
    add("--fast", action=argparse.BooleanOptionalAction, help=FAST)

    add = command(commands, "compare", "test predictions files against the first one").add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="from `kgd evaluate --predictions`, or another system")
    add("--data", metavar="DATA", help=f"{DATA}; needed if no file is from `kgd evaluate`")
    add("--split", help="of --data (default: test)")
    add("--plot", type=Path, metavar="IMAGE", help="draw accuracy by turn into a .png, .svg or .pdf file")

    _add_rating(commands)

    add = command(
        commands, "table", "train and score every row of a paper's table; run it again to resume"
    ).add_argument
    add("paper", metavar="{diffks,genks,genks-claims,FILE}", help="a bundled table, or a YAML file of rows")
    add("data", metavar="DATA", help="a corpus name, a folder of splits or a Hub dataset")
    add("--output", type=Path, metavar="DIR", help="for the models and the table (default: runs/PAPER-DATA)")
    add("--source", type=Path, metavar="PATH", help="the corpus's original folder or archive (default: download it)")
    add("--rows", nargs="+", default=(), metavar="NAME", help="default: all")
    add("--splits", nargs="+", default=(), metavar="NAME", help="default: every test split")
    add("--seeds", type=int, default=1, metavar="N", help="train each row N times (default: 1)")
    add("--jobs", type=int, default=1, metavar="N", help="train and score N rows or seeds at once (default: 1)")
    add("--limit", type=int, metavar="N", help="a trial: train for one epoch on N dialogues, and score N turns")
    add("--flags", default="", metavar="'FLAGS'", help="more training flags for every row: --flags='--bf16'")
    add("--ranker", metavar="MODEL", help="for the rows that use one, or none (default: train one)")
    add("--ranker-flags", default="", metavar="'FLAGS'", help="more flags for training the ranker")
    add("--history", choices=modes, help="as for evaluate (default: as the paper's authors test)")
    add("--no-reply", dest="reply", action="store_false", help="score selection alone, which is faster")
    add("--glove", metavar="FILE", help="word vectors for the embedding metrics")
    add("--device", help=f"for scoring and timing, {DEVICE}")
    add("--figures", choices=("png", "pdf", "svg"), default="png", help="the figures' format (default: png)")

    add = command(commands, "publish", "upload a checkpoint and its model card to the Hub, in one commit").add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a folder, or starter")
    add("repo_id", metavar="REPO_ID", help="such as your-name/genks-wow")
    add("--results", nargs="+", default=(), metavar="FILE", help="`kgd evaluate --json`'s output, for the card")
    add("--card", metavar="FILE", help="a card of your own, in place of the generated one")
    add("--revision", metavar="BRANCH", help="default: main")
    _add_hub_flags(add)

    add = command(
        commands, "release", "prepare a corpus, then train, evaluate and publish the papers' models"
    ).add_argument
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


def _add_rating(commands: Any) -> None:
    summary = "have people score replies for fluency, coherence, relevance and factuality"
    steps = commands.add_parser("rate", help=summary, description=summary).add_subparsers(dest="step", required=True)
    add = command(steps, "write", "write a blind, shuffled sheet for each rater").add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="from `kgd evaluate --predictions`, or another system")
    add("--output", required=True, type=Path, metavar="DIR", help="a new folder, for the sheets and their key")
    add("--data", metavar="DATA", help=f"{DATA} (default: the one that the files name)")
    add("--split", help="default: the one that the files name, or test")
    add("--turns", type=int, default=100, metavar="N", help="how many are sampled (default: 100)")
    add("--raters", type=int, default=3, metavar="N", help="default: 3")
    add("--seed", type=int, default=0, help="for the sample and the order")

    add = command(steps, "read", "make a table of the scores, with Fleiss' kappa").add_argument
    add("folder", type=Path, metavar="DIR", help="the one that `kgd rate write` made")
    add("sheets", nargs="*", type=Path, metavar="SHEET", help="filled in: .xlsx, .csv or .tsv (default: those in DIR)")


def _add_hub_flags(add: Callable[..., object]) -> None:
    add("--license", metavar="ID", help="the weights' licence, such as apache-2.0")
    add("--private", action="store_true", help="make the repository private")
    add("--dry-run", action="store_true", help="do everything but send")
