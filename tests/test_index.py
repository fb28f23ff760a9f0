"""What only a lasting index does."""

import os
import random
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from conftest import ROOT
from s3_server import BUCKET, s3_server
from searching import TinyEmbedder, asking, cites_first, sentences_of, write

from kgd.files import SAMPLE
from kgd.retrieval import Collection, index_format, index_lock, index_writing

WORDS = sorted({word for word in SAMPLE.read_text().lower().split() if word.isalpha()})


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    with s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def on_s3(s3, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{tmp_path.name}"


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path):
    return request.getfixturevalue("on_s3") if request.param == "s3" else str(tmp_path / "my index")


@pytest.fixture
def docs(tmp_path):
    return write(tmp_path / "docs", {"tea.txt": "Tea is hot.", "parking.txt": "Leave your car outside."})


def opened(location, **options):
    return Collection.open(location, **{"embedder": TinyEmbedder(), **options})


def best(collection, question):
    return sentences_of(collection.search(asking(question), k=1))


def many(folder, count):
    generator = random.Random(0)
    parts = [f"# Part {n}\n{' '.join(generator.sample(WORDS[:300], 12 + n % 17))}.\n" for n in range(count)]
    return write(folder, {f"{n}.md": "".join(parts[n::10]) for n in range(10)})


def test_an_open_index_sees_anothers_updates_and_rebuilds(location, docs):
    reader = opened(location)
    with pytest.raises(FileNotFoundError, match=r"no index at .* kgd index PATH"):
        reader.search(asking("Tea?"))
    opened(location).update(docs)
    assert best(reader, "Automobile?") == ["Leave your car outside."]
    opened(location).update(write(docs, {"parking.txt": "Leave your car inside."}))
    assert best(reader, "Automobile?") == ["Leave your car inside."]
    for edition in ("Tea is green.", "Tea is black."):
        opened(location, rebuild=True).update(write(docs, {"tea.txt": edition}) / "tea.txt")
        assert sentences_of(reader.search(asking("Tea?"))) == [edition]


@pytest.mark.parametrize("embedder", [TinyEmbedder(), None], ids=["meaning", "words"])
def test_an_index_finds_what_a_collection_in_memory_does(tmp_path, embedder):
    index = Collection.open(tmp_path / "index", embedder=embedder)
    index.update(folder := many(tmp_path / "docs", 600))
    talks = {index: [], Collection.from_paths(folder, embedder=embedder): []}
    for seed in range(4):
        question, found = " ".join(random.Random(seed).sample(WORDS[:300], 9)), []
        for collection, messages in talks.items():
            messages += asking(question)
            found.append(collection.search(messages)[:3])
            messages.append(collection.answer(cites_first, messages))
        for ours, theirs in zip(*found, strict=True):
            assert ours["sentences"] == theirs["sentences"]
            assert ours["matches"] == pytest.approx(theirs["matches"], rel=1e-3)


def test_a_large_index_searches_approximately_and_still_filters_and_updates(tmp_path, docs, monkeypatch):
    monkeypatch.setattr(index_writing, "_APPROXIMATE_FROM", 500)
    monkeypatch.setattr("kgd.retrieval.index_reading._PROBED_PARTITIONS", 4)
    index = opened(tmp_path / "index")
    index.update([many(tmp_path / "many", 1000), docs])
    assert len(index.search(asking("Automobile?"), k=100, files="3.md")) == 100
    index.update(write(docs, {"tea.txt": "Ask a doctor."}))
    assert best(index, "Physician?") == ["Ask a doctor."]
    assert "Tea is hot." not in sentences_of(index.search(asking("Tea is hot.")))


@pytest.mark.parametrize("embedder", [TinyEmbedder(), None], ids=["meaning", "words"])
def test_a_run_that_stops_between_its_commits_shows_no_trace_of_replaced_passages(
    tmp_path, docs, monkeypatch, embedder
):
    index = opened(tmp_path / "index", embedder=embedder)
    index.update(docs)
    monkeypatch.setattr(index_writing, "_COMMIT_SECONDS", 0)
    monkeypatch.setattr(index_writing.IndexWriter, "finish", lambda _: None)
    index.update(write(docs, {"tea.txt": "Tea is green."}))
    assert sentences_of(index.search(asking("Is tea hot?"))) == ["Tea is green.", "Leave your car outside."]
    assert len(index) == len(index.documents) == len(index.files) == 2


def test_old_versions_go_but_not_one_that_a_search_may_still_be_reading(tmp_path, docs, monkeypatch):
    monkeypatch.setattr(index_writing, "_OLD_VERSIONS_LAST", timedelta(seconds=0.5))
    index, data = opened(tmp_path / "index"), tmp_path / "index" / "passages.lance" / "data"
    index.update(docs)
    first = set(data.iterdir())
    time.sleep(1.2)
    index.update(write(docs, {"tea.txt": "Tea is green.", "parking.txt": "Walk."}))
    assert first <= set(data.iterdir())
    time.sleep(1.2)
    index.update(write(docs, {"tea.txt": "Tea is black."}))
    assert first.isdisjoint(data.iterdir())


@pytest.fixture
def busy_writer(docs):
    """Starts an update that stays in its embedder until the test ends, or calls what this returns."""
    has_begun, may_end = threading.Event(), threading.Event()

    class Slow(TinyEmbedder):
        def embed_passages(self, texts):
            has_begun.set()
            assert may_end.wait(120)
            return super().embed_passages(texts)

    def start(location):
        update = pool.submit(opened(location, embedder=Slow()).update, write(docs, {"tea.txt": "Tea is green."}))
        assert has_begun.wait(60), update.result(0)
        return lambda: (may_end.set(), update.result())

    with ThreadPoolExecutor(1) as pool:
        yield start
        may_end.set()


def test_a_second_writer_is_refused_and_readers_are_not(location, docs, busy_writer):
    (second := opened(location)).update(docs)
    finish = busy_writer(location)
    for change in (second.update, second.remove, opened(location, rebuild=True).update):
        with pytest.raises(BlockingIOError, match="is writing the index at"):
            change(docs)
    assert best(second, "Tea?") == ["Tea is hot."]
    finish()
    assert second.update(docs).unchanged == 2


def test_a_writer_on_another_machine_is_refused_until_the_claim_runs_out(
    on_s3, docs, busy_writer, monkeypatch, tmp_path
):
    finish = busy_writer(on_s3)
    monkeypatch.setattr(index_lock, "cached_assets_path", lambda *_: tmp_path)
    with pytest.raises(BlockingIOError, match=r"A process on .* is writing the index at s3://"):
        opened(on_s3).update(docs)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 600)
    assert len(opened(on_s3).update(docs).added) == 2
    with pytest.raises(TimeoutError, match=r"lock .* ran out"):
        finish()
    assert len(opened(on_s3)) == 2


def test_killed_at_random_moments_it_loses_and_doubles_nothing(location, tmp_path):
    kills = 5 if "://" in location else 20
    command = [sys.executable, ROOT / "tests" / "killed_runs.py", tmp_path / "docs", location, str(kills)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= kills


def test_another_embedder_or_format_is_named_with_the_command_that_rebuilds(tmp_path, docs, monkeypatch):
    opened(location := tmp_path / "my index").update(docs)
    rebuild = r"kgd index PATH\.\.\. --index '.*my index' --rebuild"
    with pytest.raises(ValueError, match=rf"model tiny, and .* other was asked for.*{rebuild} --embedder other"):
        opened(location, embedder=TinyEmbedder("other"))
    by_words = opened(location, embedder=None)
    assert best(by_words, "Tea?") == ["Tea is hot."]
    with pytest.raises(ValueError, match=rf"no embedding model was asked for.*{rebuild} --embedder none"):
        by_words.update(docs)
    monkeypatch.setattr(index_format, "FORMAT", 2)
    with pytest.raises(ValueError, match=rf"has format 1, and .* reads format 2.*{rebuild}"):
        opened(location)
    assert len(opened(location, rebuild=True).update(docs).added) == len(opened(location)) == 2


@pytest.mark.parametrize("part", ["_versions", "data", "_indices"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:40])])
def test_damage_is_named_and_a_rebuild_mends_it(tmp_path, docs, part, harm):
    opened(location := tmp_path / "index").update(docs)
    for file in [file for file in (location / "passages.lance" / part).rglob("*") if file.is_file()]:
        harm(file)
    with pytest.raises((ValueError, OSError), match=r"damaged.*kgd index PATH.* --rebuild|no index.*kgd index PATH"):
        opened(location).search(asking("Tea?"))
    opened(location, rebuild=True).update(docs)
    assert best(opened(location), "Tea?") == ["Tea is hot."]


def test_a_place_that_cannot_hold_an_index_is_refused(docs):
    with pytest.raises(NotADirectoryError, match="is a file"):
        Collection.open(docs / "tea.txt")
    with pytest.raises(ValueError, match="a folder or s3://"):
        Collection.open("ftp://127.0.0.1/index")


def test_wrong_keys_for_s3_are_not_taken_for_a_missing_index(on_s3, docs):
    opened(on_s3).update(docs)
    with pytest.raises(ValueError, match=r"out of reach.*403"):
        opened(on_s3, storage_options={"aws_access_key_id": "tests", "aws_secret_access_key": "mistyped"})


@pytest.mark.parametrize("place", ["my.index", "."])
def test_an_index_among_the_documents_does_not_read_itself(tmp_path, place):
    collection = Collection.open(tmp_path / place, embedder=None)
    collection.update(write(tmp_path, {"a.txt": "Tea is hot."}))
    changes = collection.update(tmp_path)
    assert (changes.added, changes.skipped, changes.unchanged) == ([], {}, 1)
