"""Knowledge-grounded dialogue for transformers. Importing this package registers its Auto classes and pipeline."""

import os
from typing import Any

from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoProcessor, pipeline
from transformers.pipelines import PIPELINE_REGISTRY

from .checkpoint_kgd import TASK
from .configuration_kgd import DiffKSConfig, GenKSConfig
from .dialogue_kgd import DialogueError, Reply, validate_dialogue
from .modeling_diffks import DiffKSModel
from .modeling_genks import GenKSModel, PassageRanker
from .pipeline_kgd import KnowledgeGroundedDialoguePipeline
from .processing_kgd import DiffKSProcessor, GenKSProcessor

__all__ = [
    "DialogueError",
    "DiffKSConfig",
    "DiffKSModel",
    "DiffKSProcessor",
    "GenKSConfig",
    "GenKSModel",
    "GenKSProcessor",
    "KnowledgeGroundedDialoguePipeline",
    "PassageRanker",
    "Reply",
    "load",
    "validate_dialogue",
]

for _config, _model, _processor in [
    (DiffKSConfig, DiffKSModel, DiffKSProcessor),
    (GenKSConfig, GenKSModel, GenKSProcessor),
]:
    AutoConfig.register(_config.model_type, _config, exist_ok=True)
    AutoModel.register(_config, _model, exist_ok=True)
    AutoProcessor.register(_config, _processor, exist_ok=True)
AutoModelForSeq2SeqLM.register(GenKSConfig, GenKSModel, exist_ok=True)
PIPELINE_REGISTRY.register_pipeline(TASK, KnowledgeGroundedDialoguePipeline, pt_model=AutoModel, type="text")


def load(
    model: str | os.PathLike[str], *, ranker: str | os.PathLike[str] | None = None, **options: Any
) -> KnowledgeGroundedDialoguePipeline:
    """The pipeline for a checkpoint, running none of the checkpoint's own code.

    Args:
        model: A folder or a Hub id.
        ranker: A passage ranker to use in place of a GenKS checkpoint's own.
        **options: For `transformers.pipeline`, such as `device`, `dtype` and `revision`, or the pipeline's defaults.
    """
    name = os.fspath(model)
    access = {key: options[key] for key in ("token", "local_files_only") if key in options}
    config = AutoConfig.from_pretrained(name, trust_remote_code=False, revision=options.get("revision"), **access)
    if not isinstance(config, DiffKSConfig | GenKSConfig):
        raise ValueError(f"{name} is a {config.model_type} model, not a GenKS or DiffKS checkpoint.")
    if ranker is not None:
        if not isinstance(config, GenKSConfig):
            raise ValueError(f"Only GenKS uses a passage ranker, and {name} is a DiffKS checkpoint.")
        config.ranker = None
    chat = pipeline(
        TASK, name, config, pipeline_class=KnowledgeGroundedDialoguePipeline, trust_remote_code=False, **options
    )
    if ranker is not None:
        chat.model.ranker = PassageRanker.from_pretrained(ranker, **access)
    return chat
