"""`kgd table`: trains and scores every row of a paper's table. Each step is skipped if it has been done."""

import gc
import json
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..backends.devices import choose_device
from ..corpora import prepare
from ..corpora.loading import Splits
from ..corpora.preparing import CORPORA, corpus_name
from ..evaluation import evaluate
from ..evaluation.baselines import load_system
from ..evaluation.timing import seconds_a_turn
from ..processing_kgd import require_positive
from ..training.encoding import data_digest
from ..training.run import is_finished
from .figures import draw_figures
from .findings import findings, measures_for
from .jobs import mapping
from .plans import Plan, Row, read_plan
from .typesetting import latex, markdown

_RANKER = Row("The passage ranker", train="ranker --no_scores_sentences --no_calibrate", recipe="ranker")
_COMMAND_FILE = "table_command.json"
_DATA_FILE = "table_data.json"


def table(
    paper: str,
    data: str,
    *,
    trainers: Mapping[str, Callable[[Sequence[str]], Any]],
    output: Path | None = None,
    source: Path | None = None,
    rows: Sequence[str] = (),
    splits: Sequence[str] = (),
    seeds: int = 1,
    limit: int | None = None,
    flags: Sequence[str] = (),
    ranker: str | None = None,
    ranker_flags: Sequence[str] = (),
    history: str | None = None,
    reply: bool = True,
    glove: str | None = None,
    device: str | None = None,
    figures: str = "png",
    jobs: int = 1,
) -> dict[str, Any]:
    """`trainers` are those of `kgd train`, by name. The other arguments are the command's flags."""
    require_positive(seeds=seeds, limit=limit, jobs=jobs)
    plan = read_plan(paper, trainers)
    plan = plan.only(rows or plan.rows)
    trial = f"--max_train_dialogues {limit} --max_eval_dialogues {limit} --num_train_epochs 1".split() if limit else []
    flags = [*shlex.split(plan.flags), *trial, *flags]
    ranker_flags = [*shlex.split(plan.ranker_flags), *trial, *ranker_flags]
    reply = reply and plan.reply
    measures, hardware = measures_for(plan, glove), _hardware(device)
    output = output or Path("runs", f"{Path(paper).stem}-{Path(data).stem}{'-trial' if limit else ''}")
    data = _prepared(data, source, output / "data")
    splits = _scored_splits(Splits(data), splits)
    _require_same_data(Splits(data), splits, output)
    scoring: dict[str, Any] = {"history": history or plan.history, "limit": limit, "reply": reply}
    study = _Study(plan, data, trainers, limit)

    runs = [(name, seed) for seed in range(1, seeds + 1) for name in plan.rows]
    with mapping(min(jobs, len(runs))) as each:
        if ranker is None and any(row.ranker for row in plan.rows.values()):
            ranker = str(study.trained(_RANKER, output / "ranker", ranker_flags))
        run = partial(study.run, output=output, flags=flags, ranker=ranker, splits=splits, device=device, **scoring)
        done = dict(zip(runs, each(run, runs), strict=True))
    files = {
        split: {name: [done[name, seed][split] for seed in range(1, seeds + 1)] for name in plan.rows}
        for split in splits
    }

    corpus = corpus_name(data)
    result: dict[str, Any] = {
        "title": plan.title,
        "data": corpus or Path(data).name,
        "seeds": seeds,
        **scoring,
        "device": hardware,
        "splits": {split: findings(plan, measures, files[split], f"{corpus}/{split}") for split in splits},
    }
    for split, found in result["splits"].items():
        for name, row in plan.rows.items():
            model, record = row.model or output / name / "seed-1", files[split][name][0].with_suffix(".time.json")
            found["rows"][name]["seconds_a_turn"] = study.timed(model, record, device, split, reply)
    for suffix, text in {"json": json.dumps(result, indent=1), "md": markdown(result), "tex": latex(result)}.items():
        (output / f"table.{suffix}").write_text(text + "\n", encoding="utf-8")
    drawn = [path.name for path in draw_figures(result, output, figures)]
    _say(f"Wrote {', '.join([*drawn, 'table.md', 'table.tex'])} and table.json in {output}.")
    return result


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _without(names: Sequence[str], flags: Sequence[str]) -> Iterator[str]:
    """Leaves out the flags of these names, with their values."""
    is_kept = True
    for word in flags:
        if word.startswith("--"):
            is_kept = word[2:].partition("=")[0].replace("-", "_") not in names
        if is_kept:
            yield word


def _hardware(name: str | None) -> str:
    device = choose_device(name)
    if device.type == "cpu":
        return f"{torch.get_num_threads()} CPU thread{'s' * (torch.get_num_threads() > 1)}"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _prepared(data: str, source: Path | None, folder: Path) -> str:
    if source is None:
        return data
    if data not in CORPORA:
        raise ValueError(f"--source is for {', '.join(CORPORA)}, and not for {data}.")
    if not (folder / "README.md").is_file():
        for note in prepare(data, source=source, output=folder)["notes"]:
            _say(note)
    return str(folder)


def _scored_splits(available: Splits, asked: Sequence[str]) -> list[str]:
    tests = [split for split in available if split.startswith("test")]
    if "train" not in available:
        raise ValueError(f"{available.name} has no train split. It has: {', '.join(available)}.")
    return [available.resolve(split, "test") for split in asked or tests or ["test"]]


def _require_same_data(available: Splits, scored: Sequence[str], output: Path) -> None:
    """Finished steps are skipped, so they must all have had the same dialogues."""
    record = output / _DATA_FILE
    before = json.loads(record.read_bytes()) if record.is_file() else {}
    now = {split: data_digest(available[split]) for split in ("train", "validation", *scored) if split in available}
    if changed := [split for split in now if before.get(split, now[split]) != now[split]]:
        raise ValueError(f"The {changed[0]} split has changed since {output} was begun. Choose another --output.")
    output.mkdir(parents=True, exist_ok=True)
    _write_whole(record, before | now)


def _write_whole(path: Path, value: Any) -> None:
    unfinished = path.with_suffix(".partial")
    unfinished.write_text(json.dumps(value) + "\n", encoding="utf-8")
    unfinished.replace(path)


@dataclass
class _Study:
    plan: Plan
    data: str
    trainers: Mapping[str, Callable[[Sequence[str]], Any]]
    limit: int | None

    def run(
        self,
        name: str,
        seed: int,
        *,
        output: Path,
        flags: Sequence[str],
        ranker: str | None,
        splits: Sequence[str],
        **scoring: Any,
    ) -> dict[str, Path]:
        """Trains one seed of a row, and gives each split's predictions. It writes only in that seed's own folders."""
        row, folder = self.plan.rows[name], output / name / f"seed-{seed}"
        parts = ["--ranker", ranker] if row.ranker and ranker and ranker != "none" else []
        if row.retriever:
            first = replace(row, label=f"the retriever of {row.label}", train=row.retriever)
            parts += ["--retriever", str(self.trained(first, output / name / f"retriever-{seed}", flags, seed))]
        model = row.model or self.trained(row, folder, [*_without(row.skips, flags), *parts], seed)
        return {split: self.scored(model, folder, split=split, **scoring) for split in splits}

    def trained(self, row: Row, folder: Path, flags: Sequence[str], seed: int = 1) -> Path:
        """A row's own flags come last, so that those for the whole table cannot make it another system."""
        script, *own = shlex.split(row.train or "")
        corpus = corpus_name(self.data)
        recipe = ["--recipe", f"{row.recipe}-{corpus}"] if row.recipe and corpus in CORPORA else []
        argv = [*recipe, *flags, *own, "--dataset_name", self.data, "--seed", str(seed)]
        command, record = json.dumps([script, *argv]), folder / _COMMAND_FILE
        if not is_finished(folder):
            _say(f"Training {row.label} in {folder}.")
            folder.mkdir(parents=True, exist_ok=True)
            record.write_text(command, encoding="utf-8")
            self.trainers[script]([*argv, "--output_dir", str(folder)])
            gc.collect()
        elif not record.is_file() or record.read_text(encoding="utf-8") != command:
            raise FileExistsError(f"{folder} was trained with other flags or data. Choose another --output.")
        for checkpoint in folder.glob("checkpoint-*"):
            shutil.rmtree(checkpoint)
        return folder

    def scored(self, model: str | Path, folder: Path, device: str | None, **settings: Any) -> Path:
        """The predictions file. It lies in the model's folder, so that deleting a model deletes it too."""
        named = [settings["split"], settings["history"], settings["limit"], not settings["reply"] and "no-reply"]
        predictions = folder / "results" / f"{'-'.join(map(str, filter(None, named)))}.jsonl"
        if not (report := predictions.with_suffix(".json")).is_file():
            settings |= {"perplexity": "perplexity" in self.plan.metrics, "courtesies": False, "device": device}
            _write_whole(report, evaluate(model, self.data, predictions=predictions, **settings))
            gc.collect()
        return predictions

    def timed(self, model: str | Path, record: Path, device: str | None, split: str, reply: bool) -> float:
        """Seconds a turn. They are kept by hardware, so that a table never mixes two kinds."""
        times = json.loads(record.read_bytes()) if record.is_file() else {}
        if (hardware := _hardware(device)) not in times:
            system = load_system(str(model), device=device, courtesies=False)
            times[hardware] = seconds_a_turn(system, Splits(self.data)[split], reply, self.limit)
            _write_whole(record, times)
        return times[hardware]
