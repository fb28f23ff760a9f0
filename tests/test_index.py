"""What only a lasting index does."""

import os
import random
import resource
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
from searching import TinyEmbedder, asking, cites_first, quoted, sentences_of, traces, write

from kgd.files import SAMPLE
from kgd.retrieval import Collection, TransformerEmbedder, index_format, index_lock, index_writing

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


@pytest.mark.parametrize("size", [256, 250])
def test_a_large_index_searches_approximately_and_still_filters_and_updates(tmp_path, docs, monkeypatch, size):
    monkeypatch.setattr(index_writing, "_QUICKLY_COPIED", 0)
    monkeypatch.setattr(index_writing, "_APPROXIMATE_FROM", 500)
    monkeypatch.setattr("kgd.retrieval.index_reading._PROBED_PARTITIONS", 4)
    index = opened(tmp_path / "index", embedder=TinyEmbedder(size=size))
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
    monkeypatch.setattr(index_writing.TableWriter, "tidy", lambda _: None)
    monkeypatch.setattr(index_writing, "_QUICKLY_COPIED", 0)
    index.update(write(docs, {"tea.txt": "Tea is green."}))
    assert sentences_of(index.search(asking("Is tea hot?"))) == ["Tea is green.", "Leave your car outside."]
    assert len(index) == len(index.documents) == len(index.files) == 2


def test_old_versions_do_not_pile_up(tmp_path, docs, monkeypatch):
    monkeypatch.setattr(index_writing, "_OLD_VERSIONS_LAST", timedelta(0))
    monkeypatch.setattr(index_writing, "_QUICKLY_COPIED", 0)
    (index := opened(tmp_path / "index")).update(docs)
    first = set(tmp_path.glob("index/*/data/*"))
    index.update(write(docs, {"tea.txt": "Tea is green.", "parking.txt": "Walk."}))
    assert first
    assert first.isdisjoint(tmp_path.glob("index/*/data/*"))


@pytest.mark.parametrize("how", ["remove", "exclude", "delete", "replace", "edit"])
def test_text_that_is_taken_out_leaves_the_disk_at_once(tmp_path, how):
    docs = write(many(tmp_path / "docs", 200), {"secret.txt": "The password is xylograph."})
    (index := opened(location := tmp_path / "index")).update(docs)
    assert traces(location, "xylograph")
    {
        "remove": lambda: index.remove(docs / "secret.txt"),
        "exclude": lambda: index.update([], exclude="secret.*"),
        "delete": lambda: ((docs / "secret.txt").unlink(), index.update(docs)),
        "replace": lambda: index.replace({str(docs / "secret.txt"): []}),
        "edit": lambda: index.update(write(docs, {"secret.txt": "Ask at the desk."})),
    }[how]()
    assert traces(location, "xylograph") == []
    assert len(index) == 200 + (how == "edit")


def test_in_a_large_index_an_edits_old_text_goes_with_the_first_update_after_a_week(tmp_path, docs, monkeypatch):
    monkeypatch.setattr(index_writing, "_QUICKLY_COPIED", 0)
    opened(location := tmp_path / "index").update(write(docs, {"tea.txt": "Tea is xylograph."}))
    opened(location).update(write(docs, {"tea.txt": "Tea is green."}))
    assert traces(location, "xylograph")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 7 * 86_400)
    assert opened(location).update(docs).unchanged == 2
    assert traces(location, "xylograph") == []


def test_an_erasure_that_was_cut_short_is_finished_by_the_next_run(tmp_path, docs, monkeypatch):
    opened(location := tmp_path / "index").update(write(docs, {"tea.txt": "Tea is xylograph."}))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(index_writing.TableWriter, "make_indexes", interrupt)
        opened(location).remove(docs / "tea.txt")
    assert quoted(opened(location)) == ["Leave your car outside."]
    opened(location).remove(docs / "tea.txt")
    assert traces(location, "xylograph") == []


def test_a_search_whose_table_is_erased_under_it_goes_on_in_the_next(location, docs):
    class Overtaken(TinyEmbedder):
        def embed_queries(self, texts):
            opened(location).remove(docs / "tea.txt")
            return super().embed_queries(texts)

    opened(location).update(docs)
    reply = opened(location, embedder=Overtaken()).answer(cites_first, asking("Tea?"))
    assert [cited["sentence"] for cited in reply["candidates"]] == ["Leave your car outside."]


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_rebuild_that_finds_nothing_or_is_interrupted_leaves_the_old_index(location, docs, tmp_path):
    opened(location).update(docs)
    before, stopping = quoted(opened(location)), TinyEmbedder("other")
    stopping.embed_passages = interrupt
    for nothing in ({}, {"a.txt": "", "b.css": "p {}"}):
        (tmp_path / "new").mkdir(exist_ok=True)
        with pytest.raises(ValueError, match="no document to read"):
            opened(location, rebuild=True).update(write(tmp_path / "new", nothing))
    with pytest.raises(KeyboardInterrupt):
        opened(location, embedder=stopping, rebuild=True).update(docs)
    shutil.rmtree(docs)
    docs.mkdir()
    with pytest.raises(FileNotFoundError, match="nothing was changed"):
        opened(location, rebuild=True).update(docs)
    assert quoted(opened(location)) == before


def test_a_rebuild_keeps_exclusions_encodings_and_what_is_on_no_disk(tmp_path, docs):
    (docs / "sauna.txt").write_bytes("Сауна.".encode("koi8-r"))
    (index := opened(location := tmp_path / "index")).update(docs, encoding="koi8-r", exclude="tea.txt")
    index.update(write(tmp_path / "other", {"old.txt": "Xylograph."}))
    index.replace({"hours": ["Ask a doctor."]})
    notes, other = [], TinyEmbedder("other", size=40)
    (index := opened(location, embedder=other, rebuild=True, note=notes.append)).update(docs)
    assert quoted(index) == ["Ask a doctor.", "Leave your car outside.", "Сауна."]
    assert best(index, "Physician?") == ["Ask a doctor."]
    assert (notes[-1], traces(location, "Xylograph")) == ("Kept from the old index, and not read again: 'hours'.", [])


@pytest.mark.parametrize("rebuild", [False, True])
def test_a_disk_that_takes_no_more_is_not_called_damage(tmp_path, docs, rebuild):
    opened(location := tmp_path / "index").update(docs)
    before, limits = quoted(opened(location)), resource.getrlimit(resource.RLIMIT_FSIZE)
    many(docs, 600)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large.* not damaged") as raised:
            opened(location, rebuild=rebuild).update(docs)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "rebuild" not in str(raised.value).replace(str(location), "")
    assert quoted(opened(location)) == before
    opened(location, rebuild=rebuild).update(docs)
    assert len(opened(location)) == 602


def test_vectors_that_a_model_no_longer_gives_are_not_searched_and_are_made_again(tmp_path, docs, tiny_ranker):
    location, notes = tmp_path / "index", []
    (index := opened(location, embedder=TransformerEmbedder(tiny_ranker))).update(docs)
    index.replace({"hours": ["We open at nine."]})
    prompted = TransformerEmbedder(tiny_ranker, prompts={"document": "the river is long and the tea is green " * 3})
    index = opened(location, embedder=prompted, note=notes.append)
    for _ in range(2):
        [hit] = index.search(asking("Open?"), k=1)
        assert (hit["file"], "meaning" in hit["matches"], len(notes)) == ("hours", False, 1)
    assert "kgd index --index" in notes[0]
    shutil.rmtree(docs)
    index.update([])
    for hit in (hits := index.search(asking("Open?"))):
        [vector] = prompted.embed_passages([": ".join(filter(None, [hit["title"], *hit["sentences"]]))])
        assert hit["matches"]["meaning"] == pytest.approx(vector @ prompted.embed_queries(["Open?"])[0], abs=1e-4)
    assert len(hits) == 3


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


@pytest.mark.parametrize(("work", "in_a_folder", "in_a_bucket"), [("update", 20, 5), ("rebuild", 6, 3)])
def test_killed_at_random_moments_it_loses_and_doubles_nothing(location, tmp_path, work, in_a_folder, in_a_bucket):
    kills = in_a_bucket if "://" in location else in_a_folder
    command = [sys.executable, ROOT / "tests" / "killed_runs.py", work, tmp_path / "docs", location, str(kills)]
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
    with monkeypatch.context() as later_release:
        later_release.setattr(index_format, "FORMAT", 3)
        opened(location, rebuild=True).update(docs)
    with pytest.raises(ValueError, match=rf"has format 3, and .* reads formats up to 2.*{rebuild}"):
        opened(location)
    assert len(opened(location, rebuild=True).update(docs).added) == len(opened(location)) == 2


@pytest.mark.parametrize("part", ["_versions", "data", "_indices"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:40])])
def test_damage_is_named_and_a_rebuild_mends_it(tmp_path, docs, part, harm):
    opened(location := tmp_path / "index").update(docs)
    for file in [file for file in location.glob(f"*/{part}/**/*") if file.is_file()]:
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


def test_wrong_keys_or_a_wrong_bucket_are_taken_neither_for_a_missing_index_nor_for_damage(on_s3, docs):
    opened(on_s3).update(docs)
    with pytest.raises(ValueError, match=r"out of reach.*403"):
        opened(on_s3, storage_options={"aws_access_key_id": "tests", "aws_secret_access_key": "mistyped"})
    with pytest.raises(ValueError, match=r"out of reach.*NoSuchBucket"):
        opened(on_s3.replace(BUCKET, "mistyped"))


@pytest.mark.parametrize("place", ["my.index", "."])
def test_an_index_among_the_documents_does_not_read_itself(tmp_path, place):
    collection = Collection.open(tmp_path / place, embedder=None)
    collection.update(write(tmp_path, {"a.txt": "Tea is hot."}))
    changes = collection.update(tmp_path)
    assert (changes.added, changes.skipped, changes.unchanged) == ([], {}, 1)
