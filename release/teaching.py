"""`kgd teach`: from a few right answers to a model that gives them."""

import copy
import math
import os
import random
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import nn
from tqdm.auto import tqdm
from transformers import TrainingArguments, set_seed

from .. import load
from ..backends.devices import choose_device
from ..calibrating import LEAST_TURNS, fit_calibration
from ..corpora.contradictions import Denial
from ..corpora.features import FEATURES, in_one_shape
from ..corpora.lessons import ground, read_examples
from ..corpora.locating import read_dialogues
from ..dialogue import validate_dialogue
from ..files import SAMPLE
from ..processing_kgd import require_positive
from ..replying import SupportChecker, courtesy
from ..retrieval import Collection
from ..training.ranker import RankerTrainer
from ..training.saving import describe_run
from ..turns import last_turn

_RIVALS = 4
"""A turn keeps this many wrong passages: those that the model likes best. The rest would teach it little."""
_NEGATIVES, _SECOND_NEGATIVES = 3, 2
_LORA_RANK = 16
_BATCH = 4
_EPOCHS = 3
_LEAST_STEPS = 20
_LEAST_REPLAYED = 4
_SEED = 0
_SPARED = 4
"""One turn in this many is held out to fit the calibration, if that leaves `LEAST_TURNS` for it."""

Location = str | os.PathLike[str]


def teach(
    collection: Collection,
    examples: Location | Sequence[Location],
    output: Location,
    *,
    model: Location = "starter",
    strength: float = 0.5,
    epochs: int | None = None,
    learning_rate: float = 5e-4,
    overwrite: bool = False,
    device: str | None = None,
) -> dict[str, Any]:
    """Fine-tunes a model's ranker, and any second ranker, on examples of right answers, and saves a whole checkpoint.

    Args:
        collection: The documents that the answers are in.
        examples: Files of saved conversations, or CSV or TSV files with a question and an answer in each row.
        output: A new or empty folder.
        model: A GenKS checkpoint that has a ranker, or a ranker alone.
        strength: The share of the learned change to keep, up to 1. Less forgets less, and learns less.
        epochs: By default 3, or more if that would be under 20 steps.
        learning_rate: LoRA's.
        overwrite: Write into `output`, although it holds a model or other files.
        device: By default, an accelerator if there is one.

    Returns:
        What `kgd teach --json` prints.

    Example:
        >>> teach(Collection.from_paths("handbook"), "answers.csv", "runs/taught")["skipped"]
    """
    require_positive(epochs=epochs)
    if not 0 < strength <= 1:
        raise ValueError(f"strength must be above 0 and at most 1, not {strength}.")
    if not 0 < learning_rate < math.inf:
        raise ValueError(f"learning_rate must be above 0, not {learning_rate}.")
    folder = Path(output).resolve()
    if folder.exists() and any(folder.iterdir()) and not overwrite:
        raise FileExistsError(f"{output} is not empty. Choose another --output, or pass --overwrite.")
    given = read_examples(
        [Path(path) for path in ([examples] if isinstance(examples, str | os.PathLike) else examples)]
    )
    collection.wait()
    chat = load(model, device=choose_device(device))
    lessons = ground(given, collection, _denial(chat))
    turns = list(lessons.turns.values())
    if not turns:
        raise ValueError(" ".join(["There is no example to learn from.", *(f"{why}." for why in lessons.skipped[:3])]))
    if chat.ranker is None:
        raise ValueError(f"Teaching changes a model's ranker, and {model} has none. `kgd train` trains any model.")

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".kgd-teach-", dir=folder.parent) as scratch:
        narrowed = [_with_rivals(chat, turn) for turn in tqdm(turns, desc="Finding the near misses", disable=None)]
        replayed = _replayed(max(_LEAST_REPLAYED, len(turns) // 2))
        steps_an_epoch = math.ceil((len(turns) + len(replayed)) / _BATCH)
        arguments = TrainingArguments(
            scratch,
            num_train_epochs=epochs or max(_EPOCHS, math.ceil(_LEAST_STEPS / steps_an_epoch)),
            learning_rate=learning_rate,
            per_device_train_batch_size=1,  # Nothing is padded to another turn's length.
            gradient_accumulation_steps=_BATCH,
            save_strategy="no",
            logging_strategy="no",
            use_cpu=chat.device.type == "cpu",
            seed=_SEED,
        )
        train = partial(_train_ranker, chat, os.fspath(model), arguments, strength)
        spared, calibration = turns[::_SPARED], chat.ranker.calibration
        if len(spared) < LEAST_TURNS or not (calibration and calibration.is_fitted):
            spared = []
        else:  # Turns that a ranker has learned would make it look surer than it is, so a copy is kept from these.
            trial = copy.deepcopy(chat.ranker)
            train(trial, [turn for place, turn in enumerate(narrowed) if place % _SPARED] + replayed)
            held_out = [last_turn(validate_dialogue(turn)) for turn in spared]
            calibration = fit_calibration(trial, held_out, chat.processor and chat.model)
        steps = train(chat.ranker, narrowed + replayed)
        chat.ranker.calibration = calibration
        if chat.second_ranker:  # It reads only what a search found, so the replayed turns are no use to it.
            train(chat.second_ranker.to(chat.device), narrowed, _SECOND_NEGATIVES)
        chat.save_pretrained(Path(scratch, "model"))
        _move_into(Path(scratch, "model"), folder)
    return {
        "output": os.fspath(output),
        "turns": len(turns),
        "unanswerable": sum(not turn["messages"][-1]["knowledge"] for turn in turns),
        "replayed": len(replayed),
        "steps": steps,
        "calibrated_on": len(spared),
        "labels": {turn["id"]: [entry["sentence"] for entry in turn["messages"][-1]["knowledge"]] for turn in turns},
        "skipped": lessons.skipped,
        "not_retrieved": lessons.not_retrieved,
        "doubtful": lessons.doubtful,
    }


def format_teaching(result: Mapping[str, Any]) -> str:
    lines = [f"Skipped {reason}." for reason in result["skipped"]]
    lines += [
        f"The search misses the answer to {name}, and teaching cannot mend that." for name in result["not_retrieved"]
    ]
    lines += [
        f'Learned that the documents do not answer {name}, although they say "{sentence}"'
        for name, sentence in result["doubtful"].items()
    ]
    learned = f"{result['turns']} turn{'s' * (result['turns'] != 1)} ({result['unanswerable']} without an answer)"
    lines += [f"Fitted the calibration on {result['calibrated_on']} of the turns."] if result["calibrated_on"] else []
    return "\n".join([*lines, f"Learned from {learned}, and saved the model to {result['output']}."])


def _denial(chat: Any) -> Denial | None:
    """By the model's own checker, if it has one that knows a contradiction from silence."""
    if isinstance(checker := chat.checker, SupportChecker):
        with suppress(ValueError):
            return SupportChecker(checker.model, checker.tokenizer, "contradiction")
    return None


def _with_rivals(chat: Any, turn: Mapping[str, Any]) -> dict[str, Any]:
    *history, closing = turn["messages"]
    ranking = chat({"messages": history, "documents": closing["documents"]}, reply=False, return_passages=True)
    order = [sentence for passage in ranking["passages"] for sentence in passage["sentences"]]
    places = {sentence: place for place, sentence in reversed(list(enumerate(order)))}
    gold = {entry["sentence"] for entry in closing["knowledge"]}
    wrong = [passage for passage in closing["documents"] if gold.isdisjoint(passage["sentences"])]
    wrong.sort(key=lambda passage: min(places.get(sentence, len(order)) for sentence in passage["sentences"]))
    kept = [passage for passage in closing["documents"] if passage not in wrong[_RIVALS:]]
    return {**turn, "messages": [*history, {**closing, "documents": kept}]}


def _replayed(count: int) -> list[dict[str, Any]]:
    """Turns on other subjects, so that the model is not fitted to the examples alone."""
    turns = list(_sample_turns())
    return random.Random(_SEED).sample(turns, min(count, len(turns)))


def _sample_turns() -> Iterator[dict[str, Any]]:
    for dialogue in read_dialogues(SAMPLE, "sample"):
        messages = dialogue["messages"]
        for place, message in enumerate(messages[1:], 1):
            if message["knowledge"] is not None and not courtesy(messages[place - 1]["content"] or ""):
                yield {**dialogue, "messages": messages[: place + 1]}


def _train_ranker(
    chat: Any,
    name: str,
    arguments: TrainingArguments,
    strength: float,
    ranker: Any,
    turns: Sequence[Any],
    negatives: int = _NEGATIVES,
) -> int:
    """Trains it in place, and returns the number of steps."""
    ranker.to(torch.float32)
    for layer in ranker.model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    before = {key: weight.detach().clone() for key, weight in ranker.model.named_parameters()}
    dialogues = Dataset.from_list([in_one_shape(validate_dialogue(turn)) for turn in turns], FEATURES)
    settings: dict[str, Any] = {"negatives": negatives, "calibrate": True, "lora_rank": _LORA_RANK}
    set_seed(_SEED)
    served = {"passages": chat.processor.passages} if chat.processor else {}
    trainer = RankerTrainer(ranker, arguments, dialogues, last_turn_only=True, **served, **settings)
    described = describe_run({"model_name_or_path": name, "strength": strength, **settings}, arguments, None)
    trainer.description = {**described, "data": ["own"] if ranker is chat.second_ranker else ["own", "sample"]}
    steps = trainer.train().global_step
    with torch.no_grad():
        for key, weight in ranker.model.named_parameters():
            weight.lerp_(before[key].to(weight.device), 1 - strength)
    return steps


def _move_into(saved: Path, folder: Path) -> None:
    """Files are replaced, not written over, since the model that was taught may have been read from them."""
    for path in [path for path in saved.rglob("*") if path.is_file()]:
        target = folder / path.relative_to(saved)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
