"""The `knowledge-grounded-dialogue` pipeline: the one inference path, for chat and for evaluation alike."""

import copy
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from torch import nn
from transformers import GenerationConfig, Pipeline

from .decoding_kgd import Layers, answer, beyond_greedy
from .dialogue_kgd import Dialogue, Reply, new_message
from .inputs_kgd import DialogueInputs, require_positive, validate_batch
from .int8_kgd import Int8Layers, Int8Ranker
from .ranking_kgd import PassageRanker

_GENERATION_OPTIONS = {
    *vars(GenerationConfig()),
    "generation_config",
    "logits_processor",
    "stopping_criteria",
    "prefix_allowed_tokens_fn",
    "streamer",
}
_IGNORED_OPTIONS = {"local_files_only", "num_workers"}


class KnowledgeGroundedDialoguePipeline(Pipeline):
    """Returns the next assistant message of a dialogue, with the sentence that it rests on.

    A closing assistant message whose `content` is `None` stands for that next message, and can give it `documents`.
    Options can be given when the pipeline is made or when it is called.

    Args:
        num_candidates: Also list this many of the best sentences, with scores, under `candidates`.
        reply: With `False`, only select: `content` is `None`.
        knowledge: Reply from this sentence (text, or a citation), or from none if it is `[]`.
        select: With `False`, reply from the `knowledge` of each dialogue's own closing message.
        avoid_repeats: Never select a sentence that an earlier reply used.
        return_passages: Also list the ranked passages, best first, under `passages`. Empty for DiffKS.
        fast: Run GenKS and its ranker in 8 bits, on a CPU. Decoding is greedy, and the weights are read once.
        batch_size: How many dialogues go through the model at once.
        **options: For `generate`, such as `max_new_tokens` or `num_beams`.
    """

    _load_processor = True
    _load_tokenizer = False
    _load_image_processor = False
    _load_video_processor = False
    _load_feature_extractor = False
    _rankers: tuple[PassageRanker | None, PassageRanker | None] = (None, None)
    """The model's ranker, and what stands for it under `fast`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self._forward_params.get("fast"):  # So that the wait, or the error, comes now and not at the first question.
            _ = self._int8_layers, self._int8_ranker()
            self._can_draft(**self._forward_params)

    def __getstate__(self) -> dict[str, Any]:
        """ONNX Runtime's sessions cannot be pickled, and are built again."""
        return {name: value for name, value in vars(self).items() if name not in ("_int8_layers", "_rankers")}

    def __call__(self, inputs: Any, *, batch_size: int | None = None, **options: Any) -> Any:
        """One dialogue gives one `Reply`. A list or a `Dataset` gives a list of them."""
        require_positive(batch_size=batch_size)
        dialogues, single = validate_batch(inputs)
        defaults = (self._preprocess_params, self._forward_params, self._postprocess_params)
        stages = [{**old, **new} for old, new in zip(defaults, self._sanitize_parameters(**options), strict=True)]
        size = batch_size or self._batch_size or 8
        replies: list[Reply] = []
        for start in range(0, len(dialogues), size):
            replies += self.run_single(dialogues[start : start + size], *stages)
        return replies[0] if single else replies

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        stages = (
            {"knowledge", "select", "avoid_repeats", "fast"},
            {"reply", "fast", *_GENERATION_OPTIONS},
            {"num_candidates", "return_passages"},
        )
        if unknown := sorted(set(options).difference(*stages, _IGNORED_OPTIONS)):
            raise TypeError(f"The pipeline has no option {unknown[0]!r}.")
        if (options.get("num_candidates") or 0) < 0:
            raise ValueError("num_candidates cannot be negative.")
        if options.get("num_return_sequences", 1) != 1:
            raise ValueError("The pipeline gives one reply a dialogue. For several, call model.generate.")
        before, during, after = ({name: options[name] for name in names & options.keys()} for names in stages)
        return before, during, after

    def preprocess(
        self,
        dialogues: list[Dialogue],
        knowledge: Any = None,
        select: bool = True,
        avoid_repeats: bool = False,
        fast: bool = False,
    ) -> DialogueInputs:
        if ranker := self._int8_ranker() if fast else self.model.ranker:
            ranker.model.to(self.device)
        return self.processor(
            [_with_open_turn(dialogue, knowledge, keep_label=not select) for dialogue in dialogues],
            ranker=ranker,
            select=select and knowledge is None,
            avoid_repeats=avoid_repeats,
        )

    def forward(self, inputs: DialogueInputs, **options: Any) -> tuple[Any, DialogueInputs]:
        return super().forward(dict(inputs), **options), inputs

    @property
    def _is_genks(self) -> bool:
        """Not by class: as remote code, the model's module and this one's copy of it are imported apart."""
        return self.model.config.model_type == "genks"

    @cached_property
    def _int8_layers(self) -> Layers:
        if not self._is_genks:
            raise ValueError("The fast option is for GenKS, and this is a DiffKS model.")
        if self.device.type != "cpu":
            raise ValueError(f"The fast option runs on a CPU, and the device is {self.device}.")
        return Int8Layers(self.model)

    def _int8_ranker(self) -> PassageRanker | None:
        ranker = self.model.ranker
        if ranker is not self._rankers[0]:
            self._rankers = ranker, Int8Ranker(ranker) if ranker and Int8Ranker.runs(ranker.model) else ranker
        return self._rankers[1]

    def _can_draft(self, reply: bool = True, fast: bool = False, **options: Any) -> bool:
        if not (fast or (self._is_genks and self.device.type == "cpu" and type(self.model.lm_head) is nn.Linear)):
            return False
        unusual = beyond_greedy(self.model, options) if reply and self.processor.writes_replies else []
        if fast and unusual:
            raise ValueError(f"The fast option decodes greedily, and cannot follow {', '.join(unusual)}.")
        return not unusual

    def _forward(self, inputs: dict[str, Any], reply: bool = True, fast: bool = False, **options: Any) -> Any:
        writes = reply and self.processor.writes_replies
        layers = self._int8_layers if fast else Layers(self.model)
        if self._can_draft(reply, fast, **options):
            most = options.get("max_new_tokens", self.model.generation_config.max_new_tokens) if writes else 0
            return answer(layers, inputs, most, options.get("streamer") if writes else None)
        if not writes:
            return {"selection_logits": self.model(**inputs).selection_logits}
        if "generation_config" in options:
            options["generation_config"] = copy.copy(options["generation_config"])
            options["generation_config"].return_dict_in_generate = True
        else:
            options["return_dict_in_generate"] = True
        output = self.model.generate(**inputs, **options)
        return {"selection_logits": output["selection_logits"], "sequences": output["sequences"]}

    def postprocess(
        self, result: tuple[Any, DialogueInputs], num_candidates: int = 0, return_passages: bool = False
    ) -> list[Reply]:
        outputs, inputs = result
        replies: list[Reply] = self.processor.decode(outputs, inputs, num_candidates)
        if return_passages:
            for reply, turn in zip(replies, inputs.turns, strict=True):
                reply["passages"] = [
                    {"title": passage[0].title, "sentences": [sentence.text for sentence in passage]}
                    for passage in turn.ranking
                ]
        return replies

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)


def _with_open_turn(dialogue: Dialogue, knowledge: Any, keep_label: bool) -> Dialogue:
    """The dialogue, closed by an assistant message that has no content, and a label only if it is to be followed."""
    history = dialogue["messages"]
    closing = new_message("assistant")
    if history and history[-1]["content"] is None:
        *history, closing = history
    if knowledge is None and keep_label:
        knowledge = closing["knowledge"]
    elif isinstance(knowledge, str | Mapping):
        knowledge = [knowledge]
    closing = new_message("assistant", documents=closing["documents"], knowledge=knowledge)
    return {**dialogue, "messages": [*history, closing]}
