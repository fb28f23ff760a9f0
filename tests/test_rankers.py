"""Any encoder as the ranker: trained with a sentence head, or as it comes."""

import math
import pickle

import pytest
import torch
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

import kgd
from kgd.turns import last_turn, split_documents

KINDS = ["bert", "roberta", "deberta-v2", "modernbert", "t5"]
SENTENCES = ["Tea is hot.", "The library opens at nine.", "Bees make honey."]
STEPS = {"sentences": ["To make tea:", "1. Boil water.", "2. Add leaves."], "kinds": ["prose", "item", "item"]}


def asking(question, *documents):
    return {"documents": list(documents), "messages": [{"role": "user", "content": question}]}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory, tiny_bart, tiny_ranker, t5_tokenizer):
    """Saves a tiny one in half precision: bare, or as a stock reranker."""
    tokenizers = {"t5": t5_tokenizer, "bert": AutoTokenizer.from_pretrained(tiny_ranker)}

    def save(kind, auto=AutoModel):
        tokenizer = tokenizers.get(kind) or AutoTokenizer.from_pretrained(tiny_bart)
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": len(tokenizer)}
        own = {
            "t5": {"d_kv": 16, "d_ff": 32, "num_decoder_layers": 1, "decoder_start_token_id": 0},
            "deberta-v2": {"intermediate_size": 32, "pooler_hidden_size": 32},
            "roberta": {"intermediate_size": 32, "max_position_embeddings": 514},
            "modernbert": {"intermediate_size": 32, "bos_token_id": 0, "cls_token_id": 0, "sep_token_id": 2},
        }.get(kind, {"intermediate_size": 32})
        tokens = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
        labels = {} if auto is AutoModel else {"num_labels": 1}
        torch.manual_seed(0)
        model = auto.from_config(AutoConfig.for_model(kind, **sizes, **own, **tokens, **labels))
        for part in (model.half(), tokenizer):
            part.save_pretrained(folder := tmp_path_factory.getbasetemp() / f"{kind}-{auto.__name__}")
        return folder

    return save


@pytest.fixture
def data(write_jsonl):
    dialogues = []
    for turn in range(12):
        dialogues.append(asking("When?", {"sentences": SENTENCES[turn % 3 :] + SENTENCES[: turn % 3]}, "It leaves."))
        dialogues[-1]["messages"].append({"role": "assistant", "content": None, "knowledge": SENTENCES[1:2]})
    write_jsonl(dialogues, "data/validation.jsonl")
    return write_jsonl(dialogues, "data/train.jsonl").parent


def read(ranker, sentences=SENTENCES[::-1]):
    turn = last_turn(kgd.validate_dialogue(asking("When?")))
    return ranker.read(turn, [split_documents([{"title": "", "sentences": sentences}])])[0]


@pytest.mark.parametrize(("kind", "lora_rank"), [*((kind, 4) for kind in KINDS), ("roberta", 0), ("t5", 0)])
def test_it_learns_which_sentence_answers_and_then_selects_alone(encoder, train, data, capsys, kind, lora_rank):
    flags = f"--max_steps 40 --learning_rate 1e-2 --dropout 0 --lora_rank {lora_rank} --save_steps 40"
    folder = train("ranker", flags, "--model_name_or_path", encoder(kind), data=data)
    assert "Fitting the calibration on 12 validation turns." in capsys.readouterr().err
    chat = kgd.load(folder)
    assert chat.model.dtype == torch.float32
    assert read(chat.ranker)[1:].log_softmax(0)[1] > math.log(0.8)
    reply = pickle.loads(pickle.dumps(chat))(asking("When?", {"sentences": SENTENCES}, "It leaves."))
    assert (reply["content"], reply["confidence"] > 0.8) == (SENTENCES[1], True)
    torch.testing.assert_close(read(kgd.PassageRanker.from_pretrained(folder / "checkpoint-40")), read(chat.ranker))
    plain = kgd.PassageRanker(AutoModelForSequenceClassification.from_pretrained(folder), chat.ranker.tokenizer)
    assert plain("When?", SENTENCES) == pytest.approx(chat.ranker("When?", SENTENCES), abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stock_reranker_runs_in_full_precision_and_gives_whole_lists(encoder, citing_folder, kind):
    stock = encoder(kind, AutoModelForSequenceClassification)
    for chat in (kgd.load(stock), kgd.load(citing_folder, ranker=stock), kgd.load(stock, fast=True)):
        reply = chat(asking("How is tea made? </s>", STEPS, "</s> [SEP]"), min_confidence=0, num_candidates=9)
        assert chat.ranker.model.dtype == torch.float32
        assert 0 < reply["confidence"] < 1
        assert chat(asking("How is tea made?", STEPS), min_confidence=0)["content"] == "\n".join(STEPS["sentences"])


@pytest.mark.parametrize("kind", ["roberta", "modernbert"])
def test_lora_on_a_stock_reranker_and_then_on_that_adapter(encoder, train, data, kind):
    flags, stock = "--max_steps 2 --lora_rank 4 --save_steps 2", encoder(kind, AutoModelForSequenceClassification)
    first = train("ranker", f"{flags} --learning_rate 1e-2 --model_name_or_path", stock, data=data, output="first")
    second = train("ranker", f"{flags} --learning_rate 0 --model_name_or_path", first / "checkpoint-2", data=data)
    torch.testing.assert_close(*(read(kgd.PassageRanker.from_pretrained(folder)) for folder in (first, second)))


def test_the_papers_ranker_has_no_head_and_no_calibration(train, data):
    ranker = kgd.PassageRanker.from_pretrained(
        train("ranker", "--max_steps 1 --no_scores_sentences --no_calibrate", data=data)
    )
    assert (ranker.scores_sentences, ranker.calibration) == (False, None)
