"""The two models' configurations."""

from typing import Any, ClassVar

from transformers import BartConfig, PreTrainedConfig

FORMAT_VERSION = 1


class DialogueConfigMixin:
    """Marks a kgd model's configuration. It goes first among the bases."""

    takes_ranker: ClassVar[bool] = False

    def __post_init__(self, **kwargs: Any) -> None:
        if (version := self.format_version) > FORMAT_VERSION:  # type: ignore[attr-defined]
            raise ValueError(
                f"This checkpoint is in kgd format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade kgd-transformers."
            )
        super().__post_init__(**kwargs)  # type: ignore[misc]

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoConfig") -> None:
        """Nothing to register: the model writes the whole `auto_map`."""


class GenKSConfig(DialogueConfigMixin, BartConfig):
    """BART's configuration, and what GenKS adds. `pointer`, `focus` and `balance_losses` are not in the paper.

    Args:
        num_identifiers: How many sentences one input can show. The vocabulary ends with `<k0>`, for no knowledge,
            and then `<k1>` to `<k{num_identifiers}>`.
        first_identifier_id: The token id of `<k0>`.
        pointer: Add to each identifier's logit a match between the decoder's state and that sentence's encoding.
        focus: Let the reply attend only to the history and the chosen sentence.
        balance_losses: Weigh the identifier like the whole reply, instead of like one of its tokens.
        ranker: The passage ranker: `"ranker"` for the checkpoint's own subfolder, or a Hub id. With `None`, passages
            are ranked by word overlap.
        checker: What checks a written reply against its sentence: `"checker"` for the subfolder, or a Hub id.
        prefers_fast: The commands run it in 8 bits on a CPU, unless told not to. Set it if that costs little.
        declining_token_ids: For a model without a checker, the tokens that open its "I don't know". A reply that
            cites a sentence, and would open with one, quotes the sentence instead.
        adapter_base: Set only in a checkpoint that holds a LoRA adapter: the BART or GenKS that the adapter changes.
            Such a config also has `adapter_scale`, LoRA's alpha over its rank.
        training_history: What each training run started from and used, oldest first, for the model card.
    """

    model_type = "genks"
    takes_ranker = True

    num_identifiers: int = 128
    first_identifier_id: int = 50265
    vocab_size: int = 50265 + 1 + 128
    pointer: bool = True
    focus: bool = True
    balance_losses: bool = True
    ranker: str | None = None
    checker: str | None = None
    prefers_fast: bool = False
    declining_token_ids: list[int] | None = None
    adapter_base: str | None = None
    training_history: list[dict[str, Any]] | None = None
    format_version: int = FORMAT_VERSION


class RecurrentConfig(DialogueConfigMixin, PreTrainedConfig):
    """The encoders and the decoder, which DiffKS shares with the systems that its paper compares it with."""

    vocab_size: int = 20_000
    embedding_size: int = 300
    encoder_size: int = 200
    decoder_size: int = 400
    dropout: float = 0.5
    sentence_encoder_size: int | None = None
    neighbours: int = 0
    selection_only: bool = False
    selection_loss_weight: float = 1.0
    max_reply_tokens: int = 50
    pad_token_id: int = 0
    unk_token_id: int = 1
    bos_token_id: int = 2
    eos_token_id: int = 3
    training_history: list[dict[str, Any]] | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        if self.neighbours < 0 or (self.neighbours and not self.sentence_encoder_size):
            raise ValueError(f"neighbours is {self.neighbours}. It cannot be negative, and needs a sentence encoder.")
        super().__post_init__(**kwargs)

    @property
    def match_scale(self) -> float:
        """Multiplies the dot products of summaries, which beside a sentence encoder's cosines are a correction."""
        return 1 / (2 * self.encoder_size) if self.sentence_encoder_size else 1.0


class DiffKSConfig(RecurrentConfig):
    """The defaults are the paper's, for Wizard of Wikipedia.

    Args:
        encoder_size: The hidden size of each direction of the three BiGRUs.
        dropout: Applied to word embeddings, and to a sentence encoder's vectors.
        sentence_encoder_size: The size of the vectors of the processor's `sentence_encoder`, which are then read
            in place of equations 1 and 2. Not in the paper.
        neighbours: With a sentence encoder, how many sentences on each side of a candidate bear on its score.
        selection_only: Have no decoder: learn from equation 19 alone, and quote the sentence.
        selection: `"fused"` (equation 7) or `"disentangled"` (equations 8-10).
        contextual_selector: Turn off for the disentangled model's ablation "w/o CtxSel".
        differential_selector: Turn off for its ablation "w/o DiffSel".
        history_turns: M, how many earlier selections a candidate is compared with.
        history_weights: Their weights in equation 4, newest first. Equal by default.
        selection_loss_weight: Lambda in equation 20.
        max_reply_tokens: `generate`'s default for `max_new_tokens`.
        training_history: What training used, for the model card.
    """

    model_type = "diffks"

    selection: str = "fused"
    contextual_selector: bool = True
    differential_selector: bool = True
    history_turns: int = 1
    history_weights: list[float] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        if self.selection not in ("fused", "disentangled"):
            raise ValueError(f"selection must be 'fused' or 'disentangled', not {self.selection!r}.")
        if not (self.contextual_selector or self.differential_selector):
            raise ValueError("At least one of contextual_selector and differential_selector must be on.")
        if self.selection == "fused" and not (self.contextual_selector and self.differential_selector):
            raise ValueError("Only selection='disentangled' has separate selectors to turn off.")
        if self.history_turns < 1:
            raise ValueError(f"history_turns must be at least 1, not {self.history_turns}.")
        weights = self.history_weights
        if weights is not None and (len(weights) != self.history_turns or min(weights) < 0 or weights[0] == 0):
            raise ValueError(
                f"history_weights must be {self.history_turns} numbers (history_turns), none negative and the first "
                f"above zero, not {weights}."
            )
        super().__post_init__(**kwargs)
