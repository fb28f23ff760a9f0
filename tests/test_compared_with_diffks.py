import pytest
import torch
from literal_comparisons import LiteralMemNet, LiteralPostKS, LiteralSLKS
from test_diffks import DIALOGUES, TURNS

import kgd
from kgd.comparisons.memnet import MemNetModel
from kgd.comparisons.postks import PostKSModel
from kgd.comparisons.slks import SLKSModel
from kgd.files import SAMPLE

SYSTEMS = {
    "memnet": (MemNetModel, LiteralMemNet, {}),
    "memnet+": (MemNetModel, LiteralMemNet, {"supervised": True, "selection_loss_weight": 0.3}),
    "postks": (PostKSModel, LiteralPostKS, {}),
    "postks+": (PostKSModel, LiteralPostKS, {"supervised": True}),
    "postks++": (PostKSModel, LiteralPostKS, {"supervised": True, "copy": True}),
    "slks": (SLKSModel, LiteralSLKS, {"selection_loss_weight": 0.5}),
}


@pytest.fixture
def new_system(word_tokenizer):
    def make(name, encoder=None):
        kind, _, settings = SYSTEMS[name]
        sizes = {"vocab_size": len(word_tokenizer), "embedding_size": 10, "encoder_size": 6, "decoder_size": 14}
        torch.manual_seed(0)
        model = kind(kind.config_class(**sizes, **settings, sentence_encoder_size=encoder and 32)).eval()
        return model, kind.processor_type(word_tokenizer, history_turns=16, sentence_encoder=encoder and str(encoder))

    return make


@pytest.mark.parametrize("name", SYSTEMS)
def test_priors_losses_and_gradients_match_the_literal_equations(new_system, name):
    model, processor = new_system(name)
    literal = SYSTEMS[name][1](model, processor.tokenizer.get_vocab())
    priors, losses = zip(*(turn for dialogue in DIALOGUES for turn in literal.turns(dialogue)), strict=True)
    output = model(**processor(TURNS))

    for logits, prior in zip(output.selection_logits, priors, strict=True):
        torch.testing.assert_close(logits.softmax(0)[: len(prior)], prior)
    torch.testing.assert_close(output.turn_losses, torch.stack(losses))
    names, parameters = zip(*model.named_parameters(), strict=True)
    totals = output.loss, sum(losses) / len(losses)
    fast, slow = (dict(zip(names, torch.autograd.grad(x, parameters), strict=True)) for x in totals)
    torch.testing.assert_close(fast, slow, atol=1e-5, rtol=1e-3)
    assert [name for name, gradient in fast.items() if not gradient.any()] == []


def test_in_training_the_reply_teaches_postks_posterior_through_its_draw(new_system):
    model, processor = new_system("postks")
    inputs = processor(TURNS)
    reading = model.train().read(inputs)
    _, log_probs = model.learn(reading, reading.restrict(model.select(reading)), inputs["labels"])
    [gradient] = torch.autograd.grad(log_probs.sum(), model.selector.weight)
    assert gradient.isfinite().all() and gradient.any()


@pytest.mark.parametrize("pretrained", [False, True])
@pytest.mark.parametrize("name", ["postks", "postks++", "slks"])
def test_the_reply_reaches_the_loss_and_nothing_that_is_inferred(new_system, tiny_ranker, name, pretrained):
    model, processor = new_system(name, tiny_ranker if pretrained else None)
    inputs = processor(TURNS)
    with_other_replies = {**inputs, "reply": inputs["reply"].roll(1, 0)}
    assert not torch.allclose(model(**inputs).loss, model(**with_other_replies).loss)

    without_replies = {name: value for name, value in inputs.items() if name not in ("reply", "labels")}
    first, *others = (
        model.generate(**each, max_new_tokens=4, return_dict_in_generate=True)
        for each in (inputs, with_other_replies, without_replies)
    )
    for other in others:
        assert torch.equal(first.selection_logits, other.selection_logits)
        assert torch.equal(first.sequences, other.sequences)

    asked = [{**turn, "messages": turn["messages"][:-1]} for turn in TURNS if "documents" not in turn["messages"][-1]]
    told = [turn for turn in TURNS if "documents" not in turn["messages"][-1]]
    torch.testing.assert_close(*(model(**processor(turns)).selection_logits for turns in (asked, told)))


@pytest.mark.parametrize("name", ["memnet", "postks", "slks"])
def test_a_checkpoint_carries_no_code_and_is_scored(new_system, command, tmp_path, name):
    model, model.processor = new_system(name)
    model.save_pretrained(tmp_path)
    assert not list(tmp_path.glob("*.py"))
    assert not any("auto_map" in path.read_text() for path in tmp_path.glob("*config.json"))
    chat = kgd.load(tmp_path)
    torch.testing.assert_close(chat.model(**chat.processor(TURNS)).loss, model(**model.processor(TURNS)).loss)
    report = command("evaluate", tmp_path, SAMPLE, "--limit", 4, "--json")
    assert report["turns"] == 4 and report["perplexity"] > 1
    assert "have no card" in command("publish", tmp_path, "tester/model", "--dry-run", fails=True)


def test_a_new_process_loads_one(new_system, new_process, tmp_path):
    model, model.processor = new_system("slks")
    model.save_pretrained(tmp_path / "slks")
    code = "import kgd_cli, sys; kgd_cli.main(['evaluate', 'slks', sys.argv[1], '--limit', '2'])"
    assert "accuracy" in new_process(code, SAMPLE)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("postks --copy", "copy needs supervised"),
        ("memnet --selection_only", "selection_only needs supervised"),
        ("slks --neighbours 2", "needs a sentence encoder"),
    ],
)
def test_impossible_variants_are_refused(command, tmp_path, flags, cause):
    assert cause in command("train", *flags.split(), "--output_dir", tmp_path, fails=True)
