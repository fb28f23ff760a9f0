"""`kgd release`: the papers' models, from their corpora to the Hub. Each step is skipped if it has been done."""

import gc
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub.utils import validate_repo_id
from transformers import HfArgumentParser, TrainingArguments

from ..corpora import prepare
from ..corpora.loading import Splits
from ..evaluation import evaluate
from ..publishing.metadata import check_licence
from ..publishing.upload import check_access, publish
from ..training.diffks import DiffKSArguments, train_diffks
from ..training.genks import GenKSArguments, train_genks
from ..training.ranker import RankerArguments, train_ranker
from ..training.run import is_finished

_SCRIPTS = {"diffks": train_diffks, "genks": train_genks, "ranker": train_ranker}
_ARGUMENTS = {"diffks": DiffKSArguments, "genks": GenKSArguments, "ranker": RankerArguments}
_HISTORIES = {"diffks": ["predicted"], "genks": ["predicted", "gold"]}
"""GenKS's authors test with gold history, so its card gives both."""


def release(
    namespace: str,
    corpus: str = "wow",
    *,
    models: Sequence[str] = ("diffks", "genks"),
    output: str | os.PathLike[str] = "runs/release",
    source: str | os.PathLike[str] | None = None,
    glove: str | None = None,
    flags: Mapping[str, Sequence[str]] | None = None,
    limit: int | None = None,
    license: str | None = None,
    private: bool = False,
    dry_run: bool = False,
) -> dict[str, Any]:
    """`flags` holds more training flags, under `diffks`, `genks` and `ranker`."""
    repositories = {model: f"{namespace}/{model}-{corpus}" for model in models}
    check_licence(license)
    for repository in repositories.values():
        validate_repo_id(repository)
    if not dry_run:
        check_access(next(iter(repositories.values())))
    if glove and not Path(glove).is_file():
        raise FileNotFoundError(f"{glove}: no such file.")
    parsed = {
        script: HfArgumentParser([kind, TrainingArguments], prog=f"--{script}-flags", allow_abbrev=False).parse_args(
            (flags or {}).get(script, ())
        )
        for script, kind in _ARGUMENTS.items()
    }
    data = Path(output, corpus)
    if not (data / "README.md").is_file():
        for note in prepare(corpus, source=source, output=data)["notes"]:
            _say(note)

    def train(script: str, *more: str) -> Path:
        name = f"{script}-{corpus}"
        place = ["--recipe", name, "--dataset_name", str(data), "--output_dir", str(folder := Path(output, name))]
        if is_finished(folder):
            _say(f"{folder} is already trained.")
        else:
            _SCRIPTS[script]([*place, *more, *(flags or {}).get(script, ())])
            gc.collect()
        return folder

    published = []
    for model, repository in repositories.items():
        if model == "genks":
            is_trained = is_finished(Path(output, f"genks-{corpus}"))  # Then it holds its ranker.
            served_by = ["--genks", parsed["genks"].model_name_or_path]
            folder = train(model, *([] if is_trained else ["--ranker", str(train("ranker", *served_by))]))
        else:
            if not glove:
                _say("No --glove: DiffKS's embeddings start at random, unlike the paper's.")
            folder = train(model, *(["--glove", glove] if glove else []))
        splits = [split for split in Splits(data) if split.startswith("test")]
        results = [
            _evaluated(folder, data, split=split, history=history, limit=limit, glove=glove)
            for split in splits
            for history in _HISTORIES[model]
        ]
        result = publish(folder, repository, results=results, license=license, private=private, dry_run=dry_run)
        Path(output, f"{folder.name}.md").write_text(result["card"], encoding="utf-8")
        published.append({**result, "card": str(Path(output, f"{folder.name}.md"))})
    return {"models": published}


def format_release(result: Mapping[str, Any]) -> str:
    return "\n".join(
        f"{model['repo_id']}: {model['url'] or 'not sent'}; its card is {model['card']}" for model in result["models"]
    )


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _evaluated(model: Path, data: Path, **settings: Any) -> Path:
    """The report's file. It lies in the model's folder, so that deleting a model to train it again deletes it too."""
    name = "-".join(str(settings[key]) for key in ("split", "history", "limit") if settings[key])
    report = model / "results" / f"{name}.json"
    if not report.is_file():
        scores = evaluate(model, data, predictions=report.with_suffix(".jsonl"), **settings)
        partial = report.with_suffix(".partial")
        partial.write_text(json.dumps(scores) + "\n", encoding="utf-8")
        partial.replace(report)
    return report
