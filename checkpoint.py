"""Checkpoints: each carries its code, loads whole or not at all, and may be a LoRA adapter for a base model."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers.dynamic_module_utils import get_relative_import_files
from transformers.modeling_utils import load_state_dict
from transformers.utils import CONFIG_NAME, PROCESSOR_NAME, cached_file, logging

TASK = "knowledge-grounded-dialogue"
_HUB_ACCESS = ("cache_dir", "force_download", "local_files_only", "proxies", "token")
_ENTRY = Path(__file__).with_name("auto.py")
ADAPTER_FILE = "adapter_model.safetensors"
LORA_SCALE = 2
"""LoRA's alpha over its rank, where a config has no `adapter_scale`."""
PEFT_PREFIX = "base_model.model."


@cache
def backend(name: str) -> Any:
    """A checkpoint's own code is plain torch. Faster ways to run it come with kgd, and are `None` without it."""
    with contextlib.suppress(ImportError, KeyError):
        return entry_points(group="kgd.backends")[name].load()
    return None


def hub_access(options: Mapping[str, Any]) -> dict[str, Any]:
    """The loading options that hold for any repository, and so for a ranker or a base that a checkpoint names."""
    return {name: options[name] for name in _HUB_ACCESS if name in options}


def hub_location(options: Mapping[str, Any]) -> dict[str, Any]:
    """The loading options that find one checkpoint's files."""
    return hub_access(options) | {name: options[name] for name in ("revision", "subfolder") if options.get(name)}


def copy_root_modules(directory: str | os.PathLike[str]) -> None:
    Path(directory).mkdir(parents=True, exist_ok=True)
    for module in {_ENTRY, *get_relative_import_files(_ENTRY)}:
        with contextlib.suppress(shutil.SameFileError):
            shutil.copyfile(module, Path(directory, Path(module).name))


def class_reference(cls: type) -> str:
    """How an `auto_map` names a class of a root module."""
    return f"{_ENTRY.stem}.{cls.__name__}"


def own_class(model: object) -> type:
    """FSDP swaps a model's class for a subclass of its own making."""
    return next(cls for cls in type(model).__mro__ if not cls.__name__.startswith("FSDP"))


def require_all_weights(name: str | os.PathLike[str], loading_info: dict[str, Any]) -> None:
    """transformers only warns of a missing tensor, and fills it at random."""
    if missing := sorted(loading_info["missing_keys"]):
        raise OSError(f"{name} lacks {len(missing)} of the model's tensors, such as {missing[0]}.")


@contextlib.contextmanager
def naming_damage(name: str | os.PathLike[str] | None) -> Iterator[None]:
    """safetensors' own error names no file, and is no `OSError`."""
    try:
        yield
    except Exception as error:
        if type(error).__name__ != "SafetensorError":
            raise
        raise OSError(f"{name} has a weights file that is cut short or damaged: {error}") from None


def read_adapter(checkpoint: str | os.PathLike[str], **hub_options: Any) -> dict[str, Tensor]:
    tensors = load_state_dict(cached_file(os.fspath(checkpoint), ADAPTER_FILE, **hub_options))
    return {name.removeprefix(PEFT_PREFIX): tensor.float() for name, tensor in tensors.items()}


def take(adapter: dict[str, Tensor], name: str) -> Tensor:
    if name not in adapter:
        raise OSError(f"The checkpoint's {ADAPTER_FILE} lacks the tensor {name}.")
    return adapter.pop(name)


@torch.no_grad()
def merge_adapter(
    model: nn.Module, adapter: Mapping[str, Tensor], scale: float = LORA_SCALE, without: str | None = "lm_head"
) -> None:
    """Each layer that the adapter holds whole is replaced. Other linear ones, outside `without`, gain their LoRA."""
    tensors = dict(adapter)
    for name, layer in model.named_modules():
        if f"{name}.weight" in tensors:
            layer.load_state_dict({part: take(tensors, f"{name}.{part}") for part in layer.state_dict()})
        elif isinstance(layer, nn.Linear) and name.partition(".")[0] != without:
            up, down = take(tensors, f"{name}.lora_B.weight"), take(tensors, f"{name}.lora_A.weight")
            layer.weight.addmm_(up, down, alpha=scale)


def _is_unreachable(error: BaseException | None) -> bool:
    """transformers wraps the Hub client's error for a file that is not cached and cannot be asked for."""
    return error is not None and (type(error).__name__ == "LocalEntryNotFoundError" or _is_unreachable(error.__cause__))


@contextlib.contextmanager
def fetching_base(base: str | None, need: str = "is an adapter for") -> Iterator[None]:
    """Says why a model that the user never named is needed, when it cannot be had."""
    try:
        yield
    except OSError as error:
        if base is None:
            raise
        if not _is_unreachable(error):
            raise OSError(f"This checkpoint {need} {base}, which did not load: {error}") from None
        raise OSError(
            f"This model {need} {base}, which is not in the cache and could not be downloaded from the Hub. "
            "Connect once, or copy in a Hugging Face cache (HF_HOME) that has it."
        ) from error


@contextlib.contextmanager
def without_load_report() -> Iterator[None]:
    """For a base model, whose missing heads its adapter is about to supply."""
    logger = logging.get_logger("transformers.modeling_utils")
    logger.addFilter(silence := lambda _: False)
    with contextlib.ExitStack() as stack:
        stack.callback(logger.removeFilter, silence)
        yield


class CompleteCheckpointMixin:
    """Goes before `PreTrainedModel` among a model's bases. The model's `processor` is loaded and saved with it."""

    auto_classes: ClassVar[tuple[str, ...]] = ("AutoModel",)
    carries_code: ClassVar[bool] = True
    """False for a model outside the root modules, which only the installed package can load."""
    processor_type: ClassVar[Any] = None
    processor: Any = None
    ranker: Any = None
    checker: Any = None
    can_stream = False
    config: Any

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoModel") -> None:
        """Nothing to register: `save_pretrained` always writes the code and the whole `auto_map`."""

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        wants_info = kwargs.pop("output_loading_info", False)
        with naming_damage(pretrained_model_name_or_path):
            model, info = super().from_pretrained(  # type: ignore[misc]
                pretrained_model_name_or_path, *args, output_loading_info=True, **kwargs
            )
        require_all_weights(pretrained_model_name_or_path, info)
        if pretrained_model_name_or_path is not None:
            model.load_parts(pretrained_model_name_or_path, kwargs)
        return (model, info) if wants_info else model

    def load_parts(self, checkpoint: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
        """Loads what a checkpoint holds beside the weights, under `from_pretrained`'s `options`."""
        location = hub_location(options)
        if cached_file(checkpoint, PROCESSOR_NAME, _raise_exceptions_for_missing_entries=False, **location):
            self.processor = self.processor_type.from_pretrained(checkpoint, trust_remote_code=False, **location)

    def save_parts(self, save_directory: str | os.PathLike[str], is_main_process: bool = True) -> None:
        """Saves all but the weights and the config."""
        self.save_code(save_directory, is_main_process)
        if self.processor is not None and is_main_process and not self._has_given_processor(Path(save_directory)):
            self.processor.save_pretrained(save_directory)

    def _has_given_processor(self, folder: Path) -> bool:
        """Whether the caller has begun a checkpoint there with another processor that suits this model."""
        if (folder / CONFIG_NAME).exists() or not (folder / PROCESSOR_NAME).exists():
            return False
        suits = json.loads((folder / PROCESSOR_NAME).read_bytes())["processor_class"] == type(self.processor).__name__
        return suits and self.processor.last_saved_in != folder.resolve()

    def save_code(self, save_directory: str | os.PathLike[str], is_main_process: bool = True) -> None:
        """Copies the root modules, and points the config at them."""
        if not self.carries_code:
            return
        self.config.auto_map = {
            "AutoConfig": class_reference(type(self.config)),
            **dict.fromkeys(self.auto_classes, class_reference(own_class(self))),
        }
        self.config.custom_pipelines = {
            TASK: {"impl": f"{_ENTRY.stem}.KnowledgeGroundedDialoguePipeline", "pt": ["AutoModel"]}
        }
        if is_main_process:
            copy_root_modules(save_directory)

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, **kwargs: Any
    ) -> None:
        """Writes a whole checkpoint: the weights, the processor, any ranker and checker, and their code."""
        if kwargs.get("push_to_hub"):
            helpers = [role for role in ("ranker", "checker") if vars(self).get(role)]
            files = (path for path in Path(save_directory).glob("*") if path.name not in helpers)
            self._times_before_saving = {path.name: path.stat().st_mtime for path in files}
        self.save_parts(save_directory, is_main_process)
        super().save_pretrained(save_directory, is_main_process=is_main_process, **kwargs)  # type: ignore[misc]

    def _get_files_timestamps(self, working_dir: str | os.PathLike[str]) -> dict[str, float]:
        """transformers pushes what is newer than these. It asks too late, once the parts are written."""
        earlier = vars(self).pop("_times_before_saving", None)
        return super()._get_files_timestamps(working_dir) if earlier is None else earlier  # type: ignore[misc]
