"""The `knowledge-grounded-dialogue` pipeline: the one inference path, for chat and for evaluation alike."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import GenerationConfig, Pipeline, TextStreamer

from .checkpoint import backend
from .dialogue import Dialogue, Reply, new_message
from .processing_kgd import asked_of, require_positive, validate_batch
from .ranking import PassageRanker, Ranker
from .replying import (
    Pairs,
    Quoter,
    Statement,
    Writer,
    best_candidates,
    checked,
    compose,
    courtesy,
    is_worded,
    overlap_support,
    quotations,
    require_lines,
    with_wording,
    without_content,
)
from .rereading import RereadingSelector, SecondRanker
from .selecting import Choice, EncodedTurn, RankerSelector, Selection, Selector, select
from .turns import NO_KNOWLEDGE, Turn, as_document

_GENERATION_OPTIONS = {
    *vars(GenerationConfig()),
    "generation_config",
    "logits_processor",
    "stopping_criteria",
    "prefix_allowed_tokens_fn",
}
_IGNORED_OPTIONS = {"local_files_only", "num_workers"}


class _Read(NamedTuple):
    """A turn's `row` in a batch that a model has read, and how to `write` from that batch."""

    encoded: EncodedTurn
    row: int
    write: Callable[..., Any]


@dataclass
class ModelStages(Selector, Writer):
    """A model and its processor, as selector and as writer. It reads a turn once for both."""

    model: Any
    processor: Any
    ranker: Ranker | None

    def select(self, turns: Sequence[Turn], choices: Sequence[Choice]) -> list[Selection]:
        encoded = [self.processor.encode_turn(*asked, self.ranker) for asked in zip(turns, choices, strict=True)]
        logits, write = self.model.score(self.processor.batch(encoded).to(self.model.device))
        return [
            select(encoded[row], own, choices[row])._replace(state=_Read(encoded[row], row, write))
            for row, own in enumerate(logits.cpu())
        ]

    def write(self, selections: Sequence[Selection], **options: Any) -> list[list[Statement]]:
        """The decoder words the best sentence, or says that it has none. Any other sentence is quoted."""
        statements = [quotations(selection.cited) for selection in selections]
        worded = {place: selection for place, selection in enumerate(selections) if is_worded(selection)}
        if not worded:
            return statements
        if not all(isinstance(selection.state, _Read) for selection in worded.values()):
            turns, cited = zip(*((selection.turn, selection.cited) for selection in worded.values()), strict=True)
            read = self.select(turns, [Choice([*best, NO_KNOWLEDGE][0], forced=True) for best in cited])
            for place, own, given in zip(list(worded), read, cited, strict=True):
                worded[place] = own._replace(cited=own.cited and given)  # A model that reads no knowledge cites none.
        states = [selection.state for selection in worded.values()]
        chosen = [each.state.encoded.candidates.index([*each.cited, NO_KNOWLEDGE][0]) for each in worded.values()]
        rows = torch.tensor([[state.row for state in states], chosen], device=self.model.device)
        output = states[0].write(*rows, **options)
        for (place, selection), sequence in zip(worded.items(), getattr(output, "sequences", output), strict=True):
            _, wording = self.processor.read(sequence.tolist(), selection.state.encoded)
            statements[place] = with_wording(selection, wording)
        return statements


class _Relay(TextStreamer):
    """Gives `on_text` a decoder's words as they are written, and then what the reply has beyond them."""

    def __init__(self, tokenizer: Any, on_text: Callable[[str], object]) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        self.on_text, self.ahead = on_text, ""

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        if text := text if self.ahead else text.lstrip():
            self.ahead += text
            self.on_text(text)

    def on_statement(self, text: str) -> None:
        rest, self.ahead = text[len(self.ahead.rstrip()) :], ""
        if rest:
            self.on_text(rest)


class _Asked(NamedTuple):
    """A `turn`, and either the kind of `stock` line that it gets or what is asked of its selection."""

    turn: Turn
    choice: Choice
    stock: str | None


class KnowledgeGroundedDialoguePipeline(Pipeline):
    """Returns the next assistant message of a dialogue, with the sentences that it rests on.

    A closing assistant message whose `content` is `None` stands for that next message, and can give it `documents`.
    Options can be given when the pipeline is made or when it is called.

    Args:
        model: A checkpoint's model, or a `PassageRanker`, which then selects alone.
        selector: A `Selector` in place of the model's own selection.
        writer: A `Writer` in place of the model's own words.
        max_sentences: The most sentences that a reply may rest on. By default, the checkpoint's own choice.
        min_confidence: Cite nothing, rather than give an answer whose `confidence` is lower.
        num_candidates: Also list this many of the best sentences, with scores, under `candidates`.
        reply: With `False`, only select: `content` is `None`.
        check: With `False`, keep a written reply even if the model's checker finds it unsupported.
        quote: Reply with the cited sentences as they stand. By default the starter does, and other models write.
        on_text: Is given the reply's `content` in pieces, each as soon as it is sure to stand.
        knowledge: Reply from this sentence (text, or a citation), or from none if it is `[]`.
        select: With `False`, reply from the `knowledge` of each dialogue's own closing message.
        avoid_repeats: Never select a sentence that an earlier reply used.
        return_passages: Also list the ranked passages, best first, under `passages`. Empty for DiffKS.
        courtesies: Give a remark that asks nothing, such as thanks, a stock line. On by default.
        quote_all: Reply with every sentence of the documents as it stands, without the model.
        lines: Your own words for stock lines, by kind, such as `unknown`, `greeting` or `person`.
        fast: Run GenKS and its ranker in 8 bits, on a CPU. The weights are read once.
        batch_size: How many dialogues go through the model at once.
        **options: For `generate`, such as `max_new_tokens` or `num_beams`.

    Returns:
        A `Reply` for one dialogue, and a list of them for a list or a `Dataset`.

    Example:
        >>> chat = kgd.load()
        >>> messages = [{"role": "user", "content": "Where is tea from?"}]
        >>> reply = chat({"documents": ["Tea is from China."], "messages": messages})
    """

    processor: Any
    _load_processor = True
    _load_tokenizer = False
    _load_image_processor = False
    _load_video_processor = False
    _load_feature_extractor = False

    def __init__(
        self, model: Any, *args: Any, selector: Selector | None = None, writer: Writer | None = None, **kwargs: Any
    ) -> None:
        for role, part, protocol in [("selector", selector, Selector), ("writer", writer, Writer)]:
            if part is not None and not isinstance(part, protocol):
                raise TypeError(f"A {role} must be a kgd.{protocol.__name__}, and a {type(part).__name__} is not.")
        self._lone_ranker = model if isinstance(model, PassageRanker) else None
        super().__init__(model.model if self._lone_ranker else model, *args, **kwargs)
        if not self._lone_ranker:
            self.processor = self.model.processor = self.processor or self.model.processor
        self.selector, self.writer = selector, writer
        self._rounded: dict[Any, Any] = {}
        self.stages(self._forward_params.get("fast", False))  # So that a wait, or an error, comes now.
        if self._forward_params.get("check", True) and not self.quotes:
            _ = self.checker

    def __getstate__(self) -> dict[str, Any]:
        """ONNX Runtime's sessions cannot be pickled, and are built again."""
        return {**vars(self), "_rounded": {}}

    @property
    def ranker(self) -> Ranker | None:
        return self._lone_ranker or self.model.ranker

    @property
    def second_ranker(self) -> SecondRanker | None:
        """It serves beside a ranker that has a calibration, unless a `selector` was given."""
        is_wanted = not self.selector and self.ranker and self.ranker.calibration
        return getattr(self.model, "second_ranker", None) if is_wanted else None

    @property
    def checker(self) -> Callable[[Pairs], list[float]] | None:
        return None if self._lone_ranker else self.model.checker

    @property
    def can_write(self) -> bool:
        """Whether it has words of its own."""
        return bool(self.writer or (self.processor and self.processor.writes_replies))

    @property
    def scores_replies(self) -> bool:
        """Whether its replies are the model's, whose loss on a reference then says something of them."""
        return self.can_write and not (self.writer or self.quotes)

    @property
    def quotes(self) -> bool:
        """Whether it quotes, unless a call says otherwise."""
        return self._quotes(self._forward_params.get("quote"))

    def _quotes(self, quote: bool | None) -> bool:
        if quote is None:
            return not self.writer and bool(self._lone_ranker or getattr(self.model.config, "quotes", False))
        return quote

    def stages(self, fast: bool = False) -> tuple[Selector, Writer | None]:
        """The selector, and any writer, on the backend that `fast` asks for."""
        model, ranker = self._in_8_bits(self.model) if fast else self.model, self._on_backend(self.ranker, fast)
        own: Any = (
            RankerSelector(ranker) if self._lone_ranker and ranker else ModelStages(model, self.processor, ranker)
        )
        writer = self.writer or (own if self.can_write else None)
        if second := self._on_backend(self.second_ranker, fast):
            return RereadingSelector(RankerSelector(ranker), second, own), writer
        return self.selector or own, writer

    def _on_backend(self, ranker: Any, fast: bool) -> Any:
        if not isinstance(ranker, PassageRanker):
            return ranker
        ranker.to(self.model.device)  # It may have been put there since the model was moved.
        if fast:
            ranker = copy.copy(ranker)
            ranker.model, ranker.cpu_batch_tokens = self._in_8_bits(ranker.model), 16_384
        return ranker

    def _in_8_bits(self, model: Any) -> Any:
        if not (rounded := backend("int8")):
            raise ImportError("The fast option needs the package kgd-transformers to be installed.")
        if model not in self._rounded:
            self._rounded[model] = rounded(model)
        return self._rounded[model]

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
            {"knowledge", "select", "avoid_repeats", "courtesies", "max_sentences", "min_confidence"},
            {"reply", "quote", "quote_all", "check", "fast", "lines", "on_text", "streamer", *_GENERATION_OPTIONS},
            {"num_candidates", "return_passages"},
        )
        if unknown := sorted(set(options).difference(*stages, _IGNORED_OPTIONS)):
            raise TypeError(f"The pipeline has no option {unknown[0]!r}.")
        if (options.get("num_candidates") or 0) < 0:
            raise ValueError("num_candidates cannot be negative.")
        require_positive(max_sentences=options.get("max_sentences"))
        require_lines(options.get("lines") or {})
        if not 0 <= (options.get("min_confidence") or 0) <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, not {options['min_confidence']}.")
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
        courtesies: bool = True,
        **limits: Any,
    ) -> list[_Asked]:
        dialogues = [_with_open_turn(dialogue, knowledge, keep_label=not select) for dialogue in dialogues]
        select = select and knowledge is None
        by_pattern = courtesies and select and not self.second_ranker
        stock = [_stock_reply(dialogue) if by_pattern else None for dialogue in dialogues]
        return [
            _Asked(*asked_of(dialogue, select, avoid_repeats, courtesies=courtesies, **limits), said)
            for dialogue, said in zip(dialogues, stock, strict=True)
        ]

    @torch.no_grad()
    def forward(
        self,
        batch: list[_Asked],
        on_text: Callable[[str], object] | None = None,
        streamer: Any = None,
        lines: Mapping[str, str] | None = None,
        **options: Any,
    ) -> list[tuple[Selection, Reply]]:
        if (on_text or streamer) and len(batch) > 1:
            raise ValueError("A streamer, or on_text, takes one dialogue at a time.")
        tokenizer = (self._lone_ranker or self.processor).tokenizer
        if streamer:
            streamer.put(torch.zeros(1, 0, dtype=torch.long))  # A streamer's first call is the prompt.
            on_text = partial(_put_text, streamer, tokenizer)
        relay: Any = on_text and _Relay(tokenizer, on_text)
        on_statement = relay and relay.on_statement
        answers = [
            (selection, without_content(selection) if said is None else compose(selection, said, on_statement, lines))
            for selection, said in self._forward(batch, relay, **options)
        ]
        if streamer:
            streamer.end()
        return answers

    def _forward(
        self,
        batch: list[_Asked],
        relay: Any,
        reply: bool = True,
        quote: bool | None = None,
        quote_all: bool = False,
        check: bool = True,
        fast: bool = False,
        **options: Any,
    ) -> list[tuple[Selection, Iterable[Statement] | None]]:
        """Selects, writes and checks."""
        if quote_all:
            return [(_all_of(asked.turn), quotations(asked.turn.pool) if reply else None) for asked in batch]
        selector, writer = self.stages(fast)
        quotes = self._quotes(quote)
        writer = None if not reply else Quoter() if quotes else writer
        asking = [asked for asked in batch if asked.stock is None]
        if not asking or asking[0].choice.forced:
            selections = list(map(_as_given, asking))
        else:
            choices = [replace(asked.choice, writing=writer is selector, generation=dict(options)) for asked in asking]
            selections = selector.select([asked.turn for asked in asking], choices)
        checker = self.checker if writer and check and not quotes else None
        beams = options.get("num_beams") or getattr(getattr(self.model, "generation_config", None), "num_beams", 1)
        if relay and isinstance(writer, ModelStages) and self.model.can_stream and beams in (None, 1) and not checker:
            options["streamer"] = relay  # What a checker may yet replace is not shown.
        chosen = iter(selections)
        selections = [Selection(turn, [], 1.0, line=stock) if stock else next(chosen) for turn, _, stock in batch]
        asking_words = [selection for selection in selections if selection.line == "unknown"]  # A remark has its line.
        written: Sequence[Any] = writer.write(asking_words, **options) if writer and asking_words else []
        said = iter([checked(statements, checker) for statements in written] if checker else written)
        return [
            (selection, next(said, None) if selection.line == "unknown" else [] if reply else None)
            for selection in selections
        ]

    def postprocess(
        self, answers: list[tuple[Selection, Reply]], num_candidates: int = 0, return_passages: bool = False
    ) -> list[Reply]:
        for selection, reply in answers:
            if num_candidates:
                reply["candidates"] = best_candidates(selection, num_candidates)
            if return_passages:
                reply["passages"] = [as_document(passage, passage[0].title) for passage in selection.ranking]
        return [reply for _, reply in answers]

    def support(self, pairs: Pairs) -> list[float]:
        """Checks statements as replies are checked: by the model's checker, or without one by word overlap.

        A high chance is no proof: a checker often misses a condition that a statement leaves out.

        Args:
            pairs: Each is some evidence, and a statement.

        Returns:
            For each, the chance that the evidence supports the statement. The line is 0.5.

        Example:
            >>> [chance] = chat.support([("A pass costs £7.50.", "A pass is free.")])
        """
        return (self.checker or overlap_support)(pairs)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Writes a whole checkpoint, which needs no base model."""
        if self._lone_ranker:
            return self._lone_ranker.save_pretrained(save_directory)
        self.model.processor = self.processor
        self.processor.last_saved_in = Path(save_directory).resolve()  # So that no other processor is left there.
        self.model.save_pretrained(save_directory, **kwargs)


def _stock_reply(dialogue: Dialogue) -> str | None:
    said = dialogue["messages"][-2:-1]
    return courtesy(said[0]["content"] or "") if said and said[0]["role"] == "user" else None


def _as_given(asked: _Asked) -> Selection:
    cited = [sentence for sentence in [asked.choice.sentence] if sentence and sentence != NO_KNOWLEDGE]
    return Selection(asked.turn, cited, 1.0, dict.fromkeys(cited, 1.0))


def _all_of(turn: Turn) -> Selection:
    return Selection(turn, sorted(turn.pool, key=lambda sentence: sentence.text.endswith(":")))  # No lead-in is best.


def _put_text(streamer: Any, tokenizer: Any, text: str) -> None:
    for token in tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True):
        streamer.put(torch.tensor([token]))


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
