"""The commands' 8-bit default, and the copy of a model that they keep ready."""

import io
import json
import shutil
import sys

import numpy as np
import pytest
from conftest import RELEASED, ROOT, within_rounding
from huggingface_hub import constants

import kgd
from kgd.files import SAMPLE
from kgd.retrieval import Collection, TransformerEmbedder
from kgd.serving.prepared import load_prepared

DOCUMENTS = ROOT / "examples" / "documents"
QUESTION = "How much is a day pass?"


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return lambda: sorted((tmp_path / "assets").glob("kgd/prepared/*"))


@pytest.fixture
def ask(command, monkeypatch):
    def run(model, *flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(QUESTION.encode()))))
        return command("chat", DOCUMENTS, "--model", model, "--json", *flags)

    return run


def from_python(model, **options):
    messages = [{"role": "user", "content": QUESTION}]
    return within_rounding(
        Collection.from_paths(DOCUMENTS).answer(kgd.load(model, **options), messages, num_candidates=5)
    )


def preferring_fast(source, folder):
    config = shutil.copytree(source, folder) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"prefers_fast": True}))
    return folder


def test_a_checkpoint_chooses_the_commands_precision_and_python_keeps_full(genks_folder, tmp_path, ask, command, kept):
    folder = preferring_fast(genks_folder, tmp_path / "model")
    exact, fast = from_python(folder), from_python(folder, fast=True)
    assert ask(genks_folder) == ask(folder, "--no-fast") == exact
    assert kept() == []
    assert ask(folder) == fast
    assert ask(folder) != exact
    reports = [command("evaluate", folder, SAMPLE, "--limit", 1, "--json", *flag) for flag in ([], ["--no-fast"])]
    assert [report["fast"] for report in reports] == [True, False]


def test_an_adapter_is_kept_merged_and_answers_the_same(ask, kept, monkeypatch):
    monkeypatch.chdir(RELEASED)
    assert ask("genks-adapter", "--fast") == from_python("genks-adapter", fast=True)
    [folder] = kept()
    written = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert ask("genks-adapter", "--fast") == from_python("genks-adapter", fast=True)
    assert folder / "checkpoint" / "model.safetensors" in written
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == written


def test_changed_weights_are_never_served_from_an_old_copy_and_two_copies_are_kept(genks_folder, tmp_path, ask, kept):
    chat, replies = kgd.load(genks_folder), []
    for _ in range(3):
        chat.model.model.encoder.layers[0].fc1.weight.data *= -2
        chat.save_pretrained(tmp_path / "model")
        replies.append(ask(tmp_path / "model", "--fast"))
        assert replies[-1] == from_python(tmp_path / "model", fast=True)
    assert replies[0] != replies[1] != replies[2]
    assert len(kept()) == 2


@pytest.mark.parametrize("file", ["encoder*.onnx", "encoder*.weights", "checkpoint/model.safetensors"])
def test_a_damaged_copy_is_passed_over_and_made_again(ask, kept, monkeypatch, file):
    monkeypatch.chdir(RELEASED)
    first = ask("genks-adapter", "--fast")
    [damaged] = kept()[0].glob(file)
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:100])
    assert ask("genks-adapter", "--fast") == ask("genks-adapter", "--fast") == within_rounding(first)
    assert len(damaged.read_bytes()) == len(whole)


def test_a_cache_that_cannot_be_written_only_costs_time(genks_folder, tmp_path, ask, kept):
    (tmp_path / "assets").write_text("a file in the folder's place")
    assert ask(genks_folder, "--fast") == from_python(genks_folder, fast=True)


def test_the_embedders_graph_is_kept_and_one_that_is_damaged_is_made_again(
    genks_folder, tiny_ranker, ask, tmp_path, kept
):
    first = ask(genks_folder, "--fast", "--embedder", tiny_ranker)
    [graph] = tmp_path.glob("assets/kgd/embedders/*/*bert-*.onnx")
    whole = graph.read_bytes()
    graph.write_bytes(whole[:100])
    for _ in range(2):
        assert ask(genks_folder, "--fast", "--embedder", tiny_ranker) == within_rounding(first)
    assert graph.read_bytes() == whole


def test_vectors_in_8_bits_are_near_the_exact_ones_whatever_the_batch(tiny_ranker):
    texts = ["tea", "the tea of it " * 400, "", "a river in spring"]
    exact, fast = (TransformerEmbedder(tiny_ranker, fast=fast) for fast in (False, True))
    together = fast.embed_passages(texts)
    assert 0 < np.abs(together - exact.embed_passages(texts)).max() < 0.05
    np.testing.assert_allclose(together[-1:], fast.embed_passages(texts[-1:]), atol=1e-6)


def test_a_first_start_uses_the_copy_that_another_finished_meanwhile(ask, kept, monkeypatch):
    monkeypatch.chdir(RELEASED)
    save, other = kgd.GenKSModel.save_pretrained, []

    def save_while_another_starts(model, folder):
        save(model, folder)
        monkeypatch.setattr(kgd.GenKSModel, "save_pretrained", save)
        other.append(load_prepared("genks-adapter"))

    monkeypatch.setattr(kgd.GenKSModel, "save_pretrained", save_while_another_starts)
    assert ask("genks-adapter", "--fast") == from_python("genks-adapter", fast=True)
    assert len(other) == 1
    [folder] = kept()
    assert [path.name for path in folder.iterdir() if path.is_dir()] == ["checkpoint"]
