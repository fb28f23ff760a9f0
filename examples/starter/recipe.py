"""Teaches a GenKS adapter's ranker to answer from manuals, and writes the result as the bundled starter.

    python examples/starter/recipe.py DATA START

DATA holds the corpora that README.md names. Run the same command again to resume.
"""

import argparse
import json
import shutil
from dataclasses import asdict
from pathlib import Path

from export import export_adapter, read, write
from fitting import Case, fit_confidence, fit_prior, fit_trust
from mixing import HELD_OUT, for_fusion, for_ranker
from prepare import write as write_dialogues
from served import MANUALS, documents_of, served_turns

import kgd
from kgd.adapter_kgd import ADAPTER_FILE
from kgd.fusion_kgd import Fusion
from kgd.retrieval import DEFAULT_EMBEDDER, Collection, TransformerEmbedder
from kgd.training import train_ranker
from kgd.training.run import is_finished
from kgd.turns_kgd import last_turn

CHECKER = "cross-encoder/nli-deberta-v3-xsmall"
UNFITTED = Fusion({}, {}, {}, {}, word_cost=0.004, min_confidence=0.3, most_read=12)
RANKER_DATA = ["starter-manuals", "squad2", "doqa", "clapnq", "epqa", "doc2dial", "wow-valid-seen", "sample"]


def serve_manuals(work: Path) -> list[Path]:
    embedder, paths = TransformerEmbedder(DEFAULT_EMBEDDER), []
    for manual in sorted(MANUALS.iterdir()):
        paths.append(path := work / "served" / f"{manual.name}.jsonl")
        if not path.exists():
            collection = Collection.from_paths(documents_of(manual, work / "manuals"), embedder=embedder)
            turns = served_turns(manual / "questions.jsonl", collection, with_requests_for_more=manual.name in HELD_OUT)
            write_dialogues(path.with_suffix(".partial"), list(turns))
            path.with_suffix(".partial").rename(path)
    return paths


def fit(chat: kgd.KnowledgeGroundedDialoguePipeline, cases: list[Case], fusion: Fusion = UNFITTED) -> Fusion:
    for step in (fit_prior, fit_trust, fit_confidence):
        fusion = step(chat, cases, fusion)
    return fusion


def export(start: Path, ranker: Path, fusion: Fusion, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    for name in (ADAPTER_FILE, "generation_config.json", "processor_config.json"):
        shutil.copy(start / name, output)
    write(output / "config.json", read(start / "config.json") | {"checker": CHECKER, "declining_token_ids": None})
    *_, last = read(ranker / "config.json")["training_history"]
    history = [*read(start / "ranker/config.json")["training_history"], last | {"data": RANKER_DATA, "start": None}]
    export_adapter(ranker, output / "ranker", fusion=asdict(fusion), vote=None, training_history=history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("start", type=Path, help="an adapter checkpoint with a ranker, as export.py writes")
    parser.add_argument("--work", type=Path, default=Path("runs/starter-recipe"))
    parser.add_argument("--output", type=Path, default=kgd.resolve("starter"))
    arguments = parser.parse_args()
    work, start = arguments.work, str(arguments.start)
    served = serve_manuals(work)
    mixed, held_out = list(for_ranker(arguments.data, served)), for_fusion(arguments.data, served)
    if not is_finished(work / "ranker"):
        write_dialogues(work / "ranker.jsonl", mixed)
        flags = ["--model_name_or_path", f"{start}/ranker", "--genks", start, "--output_dir", str(work / "ranker")]
        train_ranker(["--recipe", "ranker-starter-reading", "--dataset_name", str(work / "ranker.jsonl"), *flags])
    ranker = max((work / "ranker").glob("checkpoint-*"), key=lambda path: int(path.name.partition("-")[2]))
    if not (fitted := work / "fusion.json").exists():
        cases = [Case(last_turn(kgd.validate_dialogue(row))) for rows in held_out.values() for row in rows]
        write(fitted, asdict(fit(kgd.load(start, ranker=ranker, device="cpu"), cases)))
    export(arguments.start, ranker, Fusion(**json.loads(fitted.read_bytes())), arguments.output)


if __name__ == "__main__":
    main()
