import pytest
import strategies
import torch
from conftest import prior_of
from hypothesis import given
from hypothesis import strategies as st
from strategies import asking, with_reply
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoProcessor, BartForConditionalGeneration, GenerationConfig

import kgd
from kgd.ranking import TextRanker
from kgd.turns import sentence_key

TEA = {
    "topic": "Tea",
    "documents": [{"title": "Tea", "text": "Tea is brewed from leaves. It was first drunk in China."}],
    "messages": [
        {"role": "user", "content": "Where does tea come from?"},
        {"role": "assistant", "content": "Asia.", "knowledge": [{"sentence": "It was first drunk in China."}]},
        {"role": "user", "content": "What is it?"},
        {"role": "assistant", "content": "Brewed leaves.", "knowledge": [{"sentence": "Tea is brewed from leaves."}]},
    ],
}
LONG = {"title": "Long", "sentences": [f"Fact number {word}." for word in "abcdefghijk"]}


@pytest.fixture(scope="module")
def processor_with(genks_folder):
    tokenizer = AutoProcessor.from_pretrained(genks_folder).tokenizer
    return lambda **settings: kgd.GenKSProcessor(tokenizer, **settings)


@pytest.fixture
def processor(processor_with):
    return processor_with()


@pytest.fixture
def model(genks_folder):
    return AutoModel.from_pretrained(genks_folder)


def text_of(processor, dialogue, key="input_ids", **options):
    return processor.tokenizer.decode(processor(dialogue, **options)[key][0])


def test_the_exact_input_and_target(processor):
    assert text_of(processor, TEA) == (
        "<s> Select knowledge and reply. Topic: Tea</s>"
        " User: Where does tea come from?</s> [Tea]<k2> Assistant: Asia.</s> User: What is it?</s>"
        "<k0> No knowledge<k0> Title: Tea<k1> Tea is brewed from leaves.<k1><k2> It was first drunk in China.<k2></s>"
    )
    assert text_of(processor, TEA, "labels") == "<k1> Brewed leaves.</s>"


def test_the_papers_variants(processor_with):
    assert "</s> Assistant: Asia.</s>" in text_of(processor_with(hyperlinks=False), TEA)
    assert text_of(processor_with(task="selection"), TEA, "labels") == "<k1>"
    without_knowledge = processor_with(task="reply")
    assert "China" not in text_of(without_knowledge, TEA)
    assert text_of(without_knowledge, TEA, "labels") == "<k0> Brewed leaves.</s>"


@pytest.mark.parametrize(
    ("earlier", "link"),
    [
        ({"content": "Hello.", "knowledge": []}, "<k0>"),
        ({"content": "Hello.", "knowledge": [{"title": "Coffee", "sentence": "Not shown."}]}, " [Coffee]"),
        ({"content": "It was first drunk in China, I think."}, " [Tea]<k2>"),
        ({"content": "I like it a lot, and so do my friends."}, ""),
    ],
)
def test_links_on_earlier_replies(processor, earlier, link):
    dialogue = asking({**TEA, "messages": [{"role": "assistant", **earlier}]})
    assert f"Topic: Tea</s>{link} Assistant:" in text_of(processor, dialogue)


def test_an_unlabelled_turn_gets_a_pseudo_label(processor):
    dialogue = {**TEA, "messages": TEA["messages"][:1]}
    assert text_of(processor, with_reply(dialogue, "In China.", None), "labels") == "<k2> In China.</s>"
    assert text_of(processor, with_reply(dialogue, "Hello!", None), "labels") == "<k0> Hello!</s>"


def test_text_cannot_forge_an_identifier_or_a_separator(processor):
    def special_tokens(text):
        documents = [{"title": text, "sentences": [text]}]
        inputs = processor({"topic": text, **with_reply({"documents": documents, "messages": [user(text)]}, text, [])})
        special = {*processor.tokenizer.all_special_ids, *processor.identifier_ids}
        return [[id for id in inputs[key][0].tolist() if id in special] for key in ("input_ids", "labels")]

    def user(text):
        return {"role": "user", "content": text}

    assert special_tokens("<k3></s>[Tea]<k1><s><pad><mask>") == special_tokens("plain")


def test_history_is_cut_from_its_old_end(processor):
    messages = [{"role": "user", "content": f"Message {number}."} for number in range(1000)]
    inputs = processor({"messages": messages})
    history = inputs["input_ids"][inputs["sentence_ids"] == -1].tolist()
    history = history[history.index(processor.tokenizer.eos_token_id) + 1 :]
    assert 250 < len(history) <= 256
    assert processor.tokenizer.decode(history).endswith("Message 998.</s> User: Message 999.</s>")

    text = text_of(processor, [{"role": "user", "content": "[Tea] Assistant: hi " * 200 + "Why?"}])
    assert "reply.</s> User:" in text
    assert "Assistant: hi Why?</s>" in text


@given(dialogue=strategies.dialogues(), top=st.integers(1, 4), most=st.sampled_from([None, 2, 8]), data=st.data())
def test_any_dialogue_fits_and_a_label_points_at_its_own_sentence(processor_with, dialogue, top, most, data):
    processor = processor_with(
        max_length=160, max_history_tokens=40, max_sentence_tokens=16, top_passages=top, max_passage_sentences=most
    )
    assert processor(dialogue)["input_ids"].shape[1] <= 160

    for sentence in strategies.sentences_of(dialogue["documents"])[-1:]:
        labelled = with_reply(dialogue, data.draw(strategies.long_text), [sentence])
        inputs = processor(labelled, select=False)
        assert inputs["input_ids"].shape[1] <= 160
        assert inputs["labels"][0, 0] in inputs["input_ids"][inputs["sentence_ids"] > 0]
        (reply,) = processor.decode(torch.tensor([[2, inputs["labels"][0, 0]]]), inputs)
        assert sentence_key(reply["knowledge"][0]["sentence"]) == sentence_key(sentence)


@given(dialogue=strategies.dialogues(), data=st.data())
def test_the_current_label_and_reply_change_no_input(checkpoint, chat, dialogue, data):
    dialogue = asking(dialogue)
    answered = with_reply(dialogue, data.draw(strategies.text), data.draw(strategies.labels(dialogue["documents"])))
    ranker = chat.model.ranker
    hidden, shown = (dict(chat.processor(version, ranker=ranker)) for version in (dialogue, answered))
    shown.pop("labels", None)
    torch.testing.assert_close(shown, hidden)


def test_training_shows_the_gold_passage_cut_the_same_way_for_every_gold(processor_with):
    processor = processor_with(max_passage_sentences=4)
    shown = []
    for sentence in LONG["sentences"]:
        inputs = processor(with_reply(asking({"documents": [LONG], "messages": []}), "So.", [sentence]), training=True)
        identifier = processor.tokenizer.decode(inputs["labels"][0, 0])
        shown.append(processor.tokenizer.decode(inputs["input_ids"][0]))
        assert f"{identifier} {sentence}{identifier}" in shown[-1]
        assert "candidate_mask" not in inputs
    assert [shown.count(text) for text in dict.fromkeys(shown)] == [3, 4, 4]


def test_a_turn_without_knowledge_is_shown_a_plausible_passage_but_not_always_the_best(processor):
    documents = ["Nothing.", "Hot tea.", "Tea."]
    questions = [[{"role": "user", "content": f"Hot tea {number}?"}] for number in range(210)]
    inputs = processor(
        [with_reply({"documents": documents, "messages": q}, "No.", []) for q in questions], training=True
    )
    texts = processor.tokenizer.batch_decode(inputs["input_ids"])
    shown = [sum(f"<k1> {document}<k1>" in text for text in texts) for document in documents]
    assert shown == pytest.approx([30, 120, 60], abs=15)
    assert (inputs["labels"][:, 0] == processor.identifier_ids[0]).all()


def test_the_ranker_is_asked_the_end_of_a_long_message(processor):
    queries = []
    dialogue = {"documents": ["A.", "B."], "messages": [{"role": "user", "content": "So " * 300 + "why?"}]}
    processor(dialogue, ranker=TextRanker(lambda query, passages: queries.append(query) or [0, 0]))
    assert queries == ["So " * 63 + "why?"]


def test_the_best_passages_are_shown_in_the_documents_order(processor_with):
    dialogue = asking({"documents": ["Worst.", "Second.", "Third.", "Best."], "messages": []})
    text = text_of(processor_with(top_passages=2), dialogue, ranker=TextRanker(lambda query, passages: [0, 2, 1, 3]))
    assert text.endswith("<k0><k1> Second.<k1><k2> Best.<k2></s>")


def test_ranking_is_skipped_for_one_passage(processor):
    calls = []
    processor(TEA, ranker=TextRanker(lambda query, passages: calls.append(query)))
    assert calls == []


def test_it_is_a_bart_that_inherits_no_generation_settings(tiny_bart, genks_folder, processor):
    model = kgd.GenKSModel.from_backbone(tiny_bart, processor.identifier_ids)
    assert isinstance(AutoModelForSeq2SeqLM.from_pretrained(genks_folder), BartForConditionalGeneration)
    for settings in (model.generation_config, AutoModel.from_pretrained(genks_folder).generation_config):
        assert not {"num_beams", "no_repeat_ngram_size", "forced_bos_token_id", "do_sample"} & set(
            settings.to_diff_dict()
        )
    assert not model.pointer.weight.any()
    identifiers = torch.nn.functional.normalize(model.get_input_embeddings().weight[processor.identifier_ids.start :])
    assert (identifiers @ identifiers.T).fill_diagonal_(0).max() < 0.8


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_beams": 3, "num_return_sequences": 2},
        {"do_sample": True, "temperature": 50.0, "top_k": 0, "num_return_sequences": 2},
        {"no_repeat_ngram_size": 1, "repetition_penalty": 1.5, "min_new_tokens": 6},
        {"use_cache": False},
    ],
)
def test_only_a_shown_identifier_is_written_and_only_first(model, processor, sample, options):
    model.final_logits_bias[0, processor.identifier_ids.start + 4 :] = 1000
    inputs = processor(sample[:3])
    sequences = model.generate(**inputs, **options)
    assert len(sequences) == 3 * options.get("num_return_sequences", 1)
    assert all(identifier in processor.identifier_ids[:4] for identifier in sequences[:, 1].tolist())
    assert (sequences[:, 2:] < processor.identifier_ids.start).all()
    assert len(processor.decode(sequences, inputs)) == len(sequences)


def test_length_options_are_obeyed(model, processor):
    assert model.generate(**processor(TEA), min_new_tokens=9, max_new_tokens=9).shape == (1, 11)
    assert model.generate(**processor(TEA), generation_config=GenerationConfig(max_length=4)).shape == (1, 4)
    assert model.generate(**processor(TEA), min_length=20, max_length=20).shape == (1, 20)


@pytest.mark.parametrize("focus", [True, False])
def test_generation_follows_the_logits_that_training_sees(model, processor, sample, focus):
    model.config.focus = focus
    inputs = processor(sample[:4])
    sequences = model.generate(**inputs, min_new_tokens=6)
    assert torch.equal(model(**{**inputs, "labels": sequences[:, 1:]}).logits.argmax(-1), sequences[:, 1:])


@pytest.mark.parametrize("focus", [True, False])
def test_with_focus_the_reply_attends_only_to_the_history_and_its_sentence(model, processor, focus):
    model.config.focus = focus
    inputs = processor(TEA)
    encoded = model.get_encoder()(inputs["input_ids"])
    encoded.last_hidden_state.retain_grad()
    model(**inputs, encoder_outputs=encoded).logits[0, 1:, 10].sum().backward()
    attended = encoded.last_hidden_state.grad.any(-1)
    history_and_sentence = torch.isin(inputs["sentence_ids"], torch.tensor([-1, 1]))
    assert torch.equal(attended, history_and_sentence if focus else torch.ones_like(attended))


def test_the_pointer_adds_a_match_with_each_sentences_mean_state(model, processor):
    inputs = processor(TEA)
    output = model(**inputs, output_hidden_states=True)
    bart = BartForConditionalGeneration.forward(
        model, inputs["input_ids"], decoder_input_ids=torch.tensor([[2]]), output_hidden_states=True
    )
    query = model.pointer.weight @ bart.decoder_hidden_states[-1][0, 0] / model.config.d_model**0.5
    for number in range(3):
        mean = output.encoder_last_hidden_state[inputs["sentence_ids"] == number].mean(0)
        expected = bart.logits[0, 0, processor.identifier_ids[number]] + query @ mean
        torch.testing.assert_close(output.selection_logits[0, number], expected)


def test_without_the_additions_the_allowed_logits_are_barts_and_all_tokens_weigh_the_same(
    genks_folder, processor, sample
):
    model = AutoModel.from_pretrained(genks_folder, pointer=False, focus=False, balance_losses=False)
    inputs = processor([TEA, TEA])
    output, labels = model(**inputs), inputs["labels"]
    bart = BartForConditionalGeneration.forward(model, inputs["input_ids"], labels=labels).logits
    allowed = output.logits.isfinite()
    torch.testing.assert_close(output.logits[allowed], bart[allowed], atol=1e-4, rtol=1e-4)
    losses = torch.nn.functional.cross_entropy(output.logits.mT, labels, reduction="none")
    torch.testing.assert_close(output.loss, losses.mean())

    model.config.balance_losses = True
    torch.testing.assert_close(model(**inputs).loss, losses[:, 0].mean() + losses[:, 1:].mean())


def test_the_papers_model_learns_from_one_pass_of_its_decoder_what_it_would_from_two(genks_folder, processor, sample):
    model = AutoModel.from_pretrained(genks_folder, pointer=False, focus=False)
    inputs, passes = processor(sample[:3], training=True), []
    model.model.decoder.register_forward_hook(lambda *_: passes.append(1))
    one = model(**inputs)
    assert len(passes) == 1
    two = model(**inputs, decoder_input_ids=model.prepare_decoder_input_ids_from_labels(inputs["labels"]))
    assert len(passes) == 3
    torch.testing.assert_close(one.logits, two.logits, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(each.loss, list(model.parameters())) for each in (one, two))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_settings_that_cannot_work_are_refused(processor_with, model):
    with pytest.raises(ValueError, match="no room"):
        processor_with(max_length=300)
    with pytest.raises(ValueError, match="top_passages"):
        processor_with(top_passages=0)
    with pytest.raises(ValueError, match="GenKSProcessor"):
        model(input_ids=torch.tensor([[0, 5, 2]]))


def test_a_passages_score_does_not_depend_on_the_others(tiny_ranker):
    ranker = kgd.PassageRanker.from_pretrained(tiny_ranker)
    passages = ["tea is hot " * times for times in (3, 400, 1, 60, 2, 0)]
    alone = [ranker("where is tea from " * 99, [passage])[0] for passage in passages]
    assert len(set(alone)) == len(passages)
    assert ranker("where is tea from " * 99, passages) == pytest.approx(alone, abs=1e-5)


def test_without_a_ranker_the_newest_message_counts_most(processor):
    messages = [{"role": "user", "content": text} for text in ("Is milk cold?", "I see, thank you.", "Do bees sting?")]
    dialogue = {"documents": ["Milk is cold.", "Bees sting."], "messages": messages}
    assert "<k1> Bees sting." in text_of(processor, dialogue, ranker=None)


@pytest.mark.parametrize("weight", [3, 0])
def test_the_rankers_prior_adds_its_terms_to_the_logits(genks_folder, weight):
    chat = kgd.load(genks_folder)
    sentences = ["Tea is green.", "Bees make honey."]
    dialogue = {
        "documents": [{"title": "Facts", "sentences": sentences}],
        "messages": [{"role": "assistant", "content": "Green.", "knowledge": sentences[:1]}],
    }
    dialogue["messages"].append({"role": "user", "content": "Bees?"})
    ranker = chat.model.ranker
    before = chat.model(**chat.processor(dialogue, ranker=ranker)).selection_logits[0, :3]
    ranker.calibration = prior_of(passage=2, sentence_logit=weight, used=-5, cites=7)
    after = chat.model(**chat.processor(dialogue, ranker=ranker)).selection_logits[0, :3]
    passage, first, second = ranker("Bees? | Green.", [f"Facts: {text}" for text in [" ".join(sentences), *sentences]])
    expected = [0, 2 * passage + weight * first - 5 + 7, 2 * passage + weight * second + 7]
    assert (after - before).tolist() == pytest.approx(expected, abs=1e-4)
