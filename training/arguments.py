"""The training scripts' flags: `TrainingArguments`', their own, and recipes that set both."""

import json
import multiprocessing
import os
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from transformers import HfArgumentParser, TrainingArguments

RECIPES = Path(__file__).with_name("recipes")

_DEFAULTS = {"save_total_limit": 2, "logging_steps": 20, "disable_tqdm": False}
_LOADING_WORKERS = 4


def option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass
class RunArguments:
    dataset_name: str | None = option(
        None, "A corpus name, a file, a folder of splits or a Hub dataset. Without it, a short demonstration runs."
    )
    dataset_title: str | None = option(None, "What the model card calls the data. By default, its file or folder.")
    recipe: str | None = option(None, "A YAML file of flags, or a bundled one's name. Other flags override it.")
    max_train_dialogues: int | None = option(None, "Train on a seeded sample of this many dialogues.")
    max_eval_dialogues: int | None = option(None, "Validate on a seeded sample of this many dialogues.")
    last_turn_only: bool = option(False, "Learn from each dialogue's last reply alone. The others are only history.")
    preprocessing_num_workers: int | None = option(None, "Processes that encode the turns. The result is cached.")
    overwrite_output_dir: bool = option(False, "Start again, although output_dir holds a model or another run.")


@dataclass
class BackboneArguments(RunArguments):
    lora_rank: int = option(0, "Train LoRA adapters of this rank, merged at the end. With 0, train every weight.")
    dropout: float | None = option(None, "Replaces all of the backbone's dropout rates. 0 is much faster on a CPU.")
    max_passage_sentences: int = option(8, "Cut documents into passages of at most this many sentences; 0 for whole.")


Arguments = TypeVar("Arguments", bound=RunArguments)


def parse(
    kind: type[Arguments], argv: Sequence[str] | None, defaults: Mapping[str, Any], demonstration: Mapping[str, Any]
) -> tuple[Arguments, TrainingArguments, dict[str, Any]]:
    """The script's arguments, the trainer's, and the settings that flags or a recipe gave."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = HfArgumentParser([kind, TrainingArguments], allow_abbrev=False)
    parser.set_defaults(**{**_DEFAULTS, **defaults})
    plain = vars(parser.parse_args([]))
    # argparse leaves alone what a namespace already holds, which tells a flag from its default.
    flags = vars(parser.parse_args(argv, Namespace(**dict.fromkeys(plain, ...))))
    settings = {name: value for name, value in flags.items() if value is not ...}
    if "recipe" in settings:
        settings = _read_recipe(settings["recipe"], plain) | settings
    if "dataset_name" not in settings:
        settings = {**demonstration, **settings}
    parser.set_defaults(**settings)
    given = parser.parse_args(argv)
    if given.output_dir is None:
        parser.error("--output_dir is required")
    if given.learning_rate is None:
        parser.set_defaults(learning_rate=4e-4 if given.lora_rank else 2e-5)
    parser.set_defaults(**_schedule(settings))
    arguments, training = parser.parse_args_into_dataclasses(argv, look_for_args_file=False)
    if "dataloader_num_workers" not in settings:
        training.dataloader_num_workers = _loading_workers(training)
    volatile = {
        "dataset_title",
        "output_dir",
        "overwrite_output_dir",
        "resume_from_checkpoint",
        "push_to_hub",
        "preprocessing_num_workers",
    }
    volatile |= {name for name in settings if name.startswith("hub_")}
    return arguments, training, json.loads(json.dumps({name: settings[name] for name in settings.keys() - volatile}))


def _loading_workers(training: TrainingArguments) -> int:
    """A GPU would idle while its process made the next batch. A worker that is not forked would import torch anew."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if training.device.type != "cuda" or method != "fork":
        return 0
    return max(0, min(_LOADING_WORKERS, (os.cpu_count() or 1) // training.world_size - 1))


def _schedule(settings: Mapping[str, Any]) -> dict[str, Any]:
    """To keep the best checkpoint, validating and saving must coincide: each follows what is set for the other."""
    steps = settings.get("eval_steps") or settings.get("save_steps")
    chosen = {settings.get("eval_strategy"), settings.get("save_strategy")}
    strategy = "steps" if "steps" in chosen or (steps and "epoch" not in chosen) else "epoch"
    schedule: dict[str, Any] = {"eval_strategy": strategy, "save_strategy": strategy, "load_best_model_at_end": True}
    if strategy == "steps":
        schedule |= dict.fromkeys(["eval_steps", "save_steps"], steps or 500)
    if "no" in chosen:
        schedule |= {"load_best_model_at_end": False, "metric_for_best_model": None}
    return {name: value for name, value in schedule.items() if name not in settings}


def _read_recipe(name: str, known: Mapping[str, Any]) -> dict[str, Any]:
    path = Path(name) if Path(name).is_file() else RECIPES / f"{name}.yaml"
    if not path.is_file():
        bundled = ", ".join(sorted(recipe.stem for recipe in RECIPES.glob("*.yaml")))
        raise FileNotFoundError(f"There is no recipe {name}. The bundled ones are: {bundled}.")
    try:
        settings = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{path} should hold one `flag: value` a line.")
    if unknown := [key for key in settings if key not in known]:
        raise ValueError(f"{path} sets {unknown[0]}, which is not a flag of this script.")
    # YAML reads `eval_strategy: no` as false.
    return {key: "no" if value is False and isinstance(known[key], str) else value for key, value in settings.items()}
