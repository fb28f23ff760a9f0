import hashlib
import io
import json
import shutil
import tarfile
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import datasets
import huggingface_hub
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgd.corpora import load_dialogues, prepare, wow
from kgd.corpora.sources import Download
from kgd.evaluation import evaluate
from kgd.training.diffks import train_diffks


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    in_scratch = partial(huggingface_hub.cached_assets_path, assets_dir=tmp_path / "cache")
    monkeypatch.setattr("kgd.corpora.sources.cached_assets_path", in_scratch)


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path.parent


def converted(corpus, source, output, **options):
    notes = prepare(corpus, source=source, output=output, **options)["notes"]
    return {path.stem: list(map(json.loads, path.read_text().splitlines())) for path in output.glob("*.jsonl")}, notes


def replies(dialogue):
    return [message for message in dialogue["messages"] if message["role"] == "assistant"]


def pool(holder):
    return [sentence for document in holder["documents"] for sentence in document["sentences"]]


def wow_dialogue(length, wizard_first=True, **at_turn_2):
    turns = [
        {
            "speaker": "0_Wizard" if index % 2 != wizard_first else "1_Apprentice",
            "text": f"Turn {index}.",
            "retrieved_passages": [{f"Page {index}": [f"From {index}.", "Common."]}, {"Tea": [f"Tea of {index}."]}],
        }
        for index in range(length)
    ]
    if at_turn_2:
        turns[2].update(at_turn_2)
    return {"chosen_topic": "Tea", "chosen_topic_passage": ["Tea is hot."], "dialog": turns}


@pytest.fixture
def wow_folder(tmp_path):
    return write(tmp_path / "source" / "train.json", [wow_dialogue(6), wow_dialogue(5, wizard_first=False)])


@given(length=st.integers(1, 9), wizard_first=st.booleans())
def test_a_wow_turns_own_passages_never_reach_its_pool(tmp_path, length, wizard_first):
    source = write(tmp_path / "source" / "train.json", [wow_dialogue(length, wizard_first)])
    (dialogue,) = converted("wow", source, tmp_path / "out", keep_dropped_turns=True)[0]["train"]
    assert len(replies(dialogue)) == (length + wizard_first) // 2
    for index, message in enumerate(dialogue["messages"]):
        if message["role"] == "assistant":
            earlier = [text for back in (1, 2) if back <= index for text in (f"From {index - back}.", "Common.")]
            assert pool(message) == ["Tea is hot.", *earlier]


def test_wow_drops_the_last_turn_of_wizard_first_dialogues_and_names_absent_splits(wow_folder, tmp_path):
    splits, notes = converted("wow", wow_folder, tmp_path / "out")
    assert [len(replies(dialogue)) for dialogue in splits["train"]] == [2, 2]
    assert [note.split()[1] for note in notes] == ["validation", "validation_unseen", "test", "test_unseen"]


@pytest.mark.parametrize(
    ("sentence", "passage", "title"),
    [
        ({}, {}, None),
        ({"no_passages_used": "no_passages_used"}, {"no_passages_used": "no_passages_used"}, None),
        ({"self_Page_1_1": "Common."}, {"self_0_Page_0": "Page 0"}, "Page 0"),
        ({"self_Page_0_1": "Common."}, {"chosen_topic_0_Tea": "Tea"}, "Page 0"),
        ({"self_Other_1": "Common."}, {}, "Page 1"),
        ({"self_Other_page_1": "Outside."}, {}, "Other page"),
    ],
)
def test_wow_gold_titles(tmp_path, sentence, passage, title):
    source = write(
        tmp_path / "source" / "train.json", [wow_dialogue(6, checked_sentence=sentence, checked_passage=passage)]
    )
    (dialogue,) = converted("wow", source, tmp_path / "out")[0]["train"]
    assert dialogue["messages"][2]["knowledge"] == [
        {"title": title, "sentence": text} for text in sentence.values() if title
    ]


def test_wows_second_layout(tmp_path):
    entries = ["no_passages_used __knowledge__ no_passages_used", "Tea __knowledge__ Hot.", "Milk __knowledge__ Cold."]
    record = {
        "topics": ["Tea"] * 3,
        "post": ["Tea", "Milk?", "Thanks."],
        "response": ["Hello.", "It is cold.", "Bye."],
        "knowledge": [entries] * 3,
        "labels": [0, 2, -1],
    }
    source = write(tmp_path / "source" / "test_unseen_collected.json", [record])
    (dialogue,) = converted("wow", source, tmp_path / "out")[0]["test_unseen"]
    assert [message["content"] for message in dialogue["messages"]] == [
        "Hello.",
        "Milk?",
        "It is cold.",
        "Thanks.",
        "Bye.",
    ]
    assert [message["knowledge"] for message in replies(dialogue)] == [[], [{"title": "Milk", "sentence": "Cold."}], []]
    assert (dialogue["topic"], pool(replies(dialogue)[1])) == ("Tea", ["Hot.", "Cold."])


def test_real_wow(shared_data, tmp_path):
    source = shared_data / "wow-original"
    counts = prepare("wow", source=source, output=tmp_path, keep_dropped_turns=True)["splits"].values()
    assert (sum(split["turns"] for split in counts), sum(split["gold_outside_pool"] for split in counts)) == (46, 0)
    assert sum(split["turns"] for split in prepare("wow", source=source, output=tmp_path)["splits"].values()) == 42
    assert len(datasets.load_dataset(str(tmp_path))["test"]) == 5


FILM = {
    "chat_id": "c1",
    "movie_name": "Rain",
    "chat": ["Plot?", "A storm, then a flood.", "Good?", "So wet!", "Similar?", "Try Snow.", "Bye.", "Bye."],
    "labels": [4, 0, 4, 2, 4, 3, 4, 4],
    "spans": ["", "storm comes. The whole town floods", "", "so wet", "", "Snow", "", ""],
    "documents": {
        "plot": "A storm comes. The whole town floods. It is so wet.",
        "review": "A fine film.",
        "comments": ["Too long", "It's so, wet and grey!"],
        "fact_table": {"box_office": float("nan"), "similar_movies": ["Snowfall", "Snow"]},
    },
}


def test_holl_e(tmp_path):
    source = tmp_path / "source"
    write(source / "main_data" / "test_data.json", [{**FILM, "spans": []}, FILM])
    write(
        source / "raw_data" / "test_data.json",
        [{**FILM, "example_id": "c1_0", "query": "Plot?", "response": "A storm, then a flood."}],
    )
    write(source / "multi_reference_test.json", {"ts_1_1": {"responses": ["It is fine."], "spans": ["fine film"]}})
    splits, notes = converted("holl-e", source, tmp_path / "out")

    (single,), (multiple,) = splits["test"], splits["test_multi_reference"]
    assert [[entry["sentence"] for entry in message["knowledge"]] for message in replies(single)] == [
        ["The whole town floods."],
        ["It's so, wet and grey!"],
        ["Snow"],
        [],
    ]
    assert len(pool(single)) == 8
    assert all(message["documents"] is None and not message["references"] for message in replies(single))
    reference = {"content": "It is fine.", "knowledge": [{"title": "Review", "sentence": "A fine film."}]}
    assert [message["references"] for message in replies(multiple)] == [[], [reference], [], []]
    assert sum("Skipped test_data.json, dialogue 1" in note for note in notes) == 1

    with pytest.raises(ValueError, match="has no 'documents'"):
        prepare("holl-e", source=write(tmp_path / "other" / "dev_data.json", [{}]), output=tmp_path / "out")
    with pytest.raises(ValueError, match="Use the main_data folder"):
        prepare("holl-e", source=source / "raw_data", output=tmp_path / "out")


def test_holl_es_real_references_attach_to_their_turns(shared_data, tmp_path):
    source = write(tmp_path / "source" / "test_data.json", [FILM] * 913)
    real = json.loads(Path(shutil.copy(shared_data / "holl-e" / "multi_reference_test.json", source)).read_text())
    dialogues = converted("holl-e", source, tmp_path / "out")[0]["test_multi_reference"]
    found = {
        f"ts_{index}_{turn}": [reference["content"] for reference in message["references"]]
        for index, dialogue in enumerate(dialogues)
        for turn, message in enumerate(replies(dialogue))
        if message["references"]
    }
    assert found == {
        key: entry["responses"] for key, entry in real.items() if int(key.split("_")[2]) < 4 and entry["responses"]
    }


def test_cmu_dog(tmp_path):
    source = tmp_path / "source"
    about = {"movieName": "Rain", "year": "2001", "genre": "Drama", "director": "Unknown", "cast": [], "rating": ["B"]}
    about |= {"introduction": "Rain is a film. It is wet.", "critical_response": [" Dull "]}
    write(
        source / "WikiData" / "Rain.json",
        {"0": about, "1": "A storm.", "2": "A flood.", "3": "Sun.", "wikiDocumentIdx": 4},
    )
    said = [("user1", "Hi"), ("user1", ""), ("user1", "Which\nyear?"), ("user2", "In 2001")]
    talk = {"history": [{"uid": uid, "text": text, "docIdx": 0} for uid, text in said], "wikiDocumentIdx": 4}
    for name, readers in [("train/a", ["user1", "user2"]), ("train/b", ["user2"]), ("test/b", ["user2"])]:
        write(source / "Conversations" / f"{name}.json", {**talk, "whoSawDoc": readers})
    splits, _ = converted("cmu-dog", shutil.make_archive(tmp_path / "dog", "zip", source), tmp_path / "out")

    assert {split: [row["id"] for row in rows] for split, rows in splits.items()} == {
        "train": ["a-user1", "a-user2"],
        "test": ["b-user2"],
    }
    question, answer = splits["test"][0]["messages"]
    assert (question["role"], question["content"]) == ("user", "Hi Which year?")
    assert (answer["knowledge"], answer["pseudo_label"]) == ([{"title": "Rain", "sentence": "Year: 2001"}], True)
    assert len(splits["test"][0]["documents"]) == 4


def test_real_cmu_dog_has_parlais_counts_and_disjoint_splits(shared_data, tmp_path):
    splits, _ = converted("cmu-dog", shared_data / "cmu_dog.tar.gz", tmp_path / "out")
    turns = {split: sum(len(replies(row)) for row in rows) for split, rows in splits.items()}
    assert turns == {"train": 54_404, "validation": 3_899, "test": 10_161}
    places = Counter(name for rows in splits.values() for name in {row["id"].rpartition("-")[0] for row in rows})
    assert set(places.values()) == {1}


class Site(SimpleHTTPRequestHandler):
    cut_offs = 0

    def copyfile(self, source, output):
        Site.cut_offs -= 1
        output.write(source.read(20 if Site.cut_offs >= 0 else -1))


@pytest.fixture
def served_wow(wow_folder, tmp_path, monkeypatch):
    """Points the WoW download at a server on loopback."""
    archive = Path(shutil.make_archive(tmp_path / "site" / "wow", "gztar", wow_folder))
    server = HTTPServer(("127.0.0.1", 0), partial(Site, directory=archive.parent))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url, digest = f"http://127.0.0.1:{server.server_port}/{archive.name}", hashlib.sha256(archive.read_bytes())
    monkeypatch.setattr(wow, "DOWNLOAD", Download(url, digest.hexdigest(), "wow.tgz"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(Site, "cut_offs", 0)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield archive
    server.shutdown()
    server.server_close()


def test_a_corpus_name_downloads_once_and_serves_every_command(served_wow, tmp_path):
    assert len(load_dialogues("wow")["train"]) == 2
    served_wow.unlink()
    assert prepare("wow", output=tmp_path / "out")["splits"]["train"]["turns"] == 4
    model = train_diffks(["--dataset_name", "wow", "--output_dir", str(tmp_path / "model"), "--max_steps", "1"])
    assert evaluate(model, "wow", split="train")["turns"] == 4


def test_a_wrong_checksum_is_refused_and_not_cached(served_wow, command, tmp_path):
    served_wow.write_bytes(b"something else")
    assert "wrong SHA-256" in command("prepare", "wow", fails=True)
    assert not list((tmp_path / "cache").rglob("*.tgz"))


def test_a_cut_off_download_is_tried_again_and_named(served_wow, command, tmp_path):
    Site.cut_offs = 5
    error = command("prepare", "wow", fails=True)
    assert "cut off" in error
    assert "SHA" not in error
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert command("prepare", "wow", "--json")["splits"]["train"]["dialogues"] == 2


def test_a_file_saved_in_the_downloads_place_is_checked_and_kept(served_wow, command):
    (path := wow.DOWNLOAD.fetch()).write_bytes(b"mine")
    assert "not the archive expected" in command("prepare", "wow", fails=True)
    assert path.read_bytes() == b"mine"


def test_a_cut_off_archive_is_named(served_wow, command):
    served_wow.write_bytes(served_wow.read_bytes()[:-200])
    assert "a whole and safe" in command("prepare", "wow", "--source", served_wow, fails=True)


def test_a_failed_download_says_what_to_fetch_and_where_to_put_it(served_wow, command):
    kept = served_wow.rename(served_wow.with_name("kept"))
    error = command("prepare", "wow", fails=True)
    assert wow.DOWNLOAD.url in error
    shutil.copy(kept, error.partition("save it as ")[2].partition(" or pass")[0])
    assert "Written to" in command("prepare", "wow")
    assert "--source" in command("prepare", "holl-e", fails=True)


def test_an_archive_cannot_write_outside_its_folder(command, tmp_path):
    with tarfile.open(tmp_path / "bad.tgz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    assert "safe" in command("prepare", "wow", "--source", tmp_path / "bad.tgz", fails=True)
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [('[{"dialog": []}]', "dialogue 1: has no 'chosen_topic'"), ('[{"dialog"', "not valid JSON"), ("{}", "JSON array")],
)
def test_a_broken_source_is_named_and_earlier_output_is_kept(command, wow_folder, tmp_path, content, cause):
    command("prepare", "wow", "--source", wow_folder, "--output", tmp_path / "out")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    (wow_folder / "test_topic_split.json").write_text(content)
    options = ["--source", wow_folder, "--output", tmp_path / "out", "--keep-dropped-turns"]
    assert cause in command("prepare", "wow", *options, fails=True)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_neither_place_nor_bm25_score_gives_a_mined_pools_gold_away(write_jsonl, tmp_path):
    def dialogue(number):
        """Half of the golds match the question that the next dialogue asks, and so not their own."""
        labels = [[{"title": f"T{number}", "sentence": f"Fact {number} of topic{(number + number % 2) % 20}."}], []]
        answers = [
            {"role": "assistant", "content": "So.", "knowledge": label} for label in [*labels, [f"Later {number}."]]
        ]
        return {"messages": [{"role": "user", "content": f"topic{number % 20 // 2 * 2}"}, *answers]}

    splits, _ = converted(write_jsonl(map(dialogue, range(400))), None, tmp_path / "out", mine_pools=True, negatives=7)
    places, worst_match_odds = Counter(), 0
    for number, (question, answer, without, _) in enumerate(row["messages"] for row in splits["train"]):
        gold = answer["knowledge"][0]["sentence"]
        assert len(set(pool(answer))) == len(set(pool(without))) == 8
        assert f"Later {number}." not in pool(answer) + pool(without)
        unmatched = [sentence for sentence in pool(answer) if f"{question['content']}." not in sentence]
        assert len(unmatched) <= 4
        worst_match_odds += (gold in unmatched) / max(1, len(unmatched)) / 400
        places[pool(answer).index(gold)] += 1
    assert all(30 < places[place] < 70 for place in range(8))
    assert worst_match_odds < 0.16


def test_an_unprepared_folder_does_not_hide_a_corpus_name(wow_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare("wow", source=wow_folder.rename("wow"))
    assert len(load_dialogues("wow")["train"]) == 2


def test_prepare_says_which_earlier_splits_it_kept_or_replaced(wow_folder, write_jsonl, sample, tmp_path):
    for name in ("train_logs.jsonl", "dev_seen.jsonl"):
        prepare(write_jsonl(sample, name), output=tmp_path / "out")
    assert prepare("wow", source=wow_folder, output=tmp_path / "out")["notes"][-2:] == [
        "Replaced an earlier run's train.jsonl.",
        "Kept an earlier run's validation_seen.jsonl.",
    ]


def test_datasets_saved_to_disk_are_accepted(sample, tmp_path):
    rows = datasets.Dataset.from_list(sample)
    rows.save_to_disk(tmp_path / "one")
    datasets.DatasetDict(test=rows).save_to_disk(tmp_path / "splits")
    assert evaluate("first", tmp_path / "one")["turns"] == evaluate("first", tmp_path / "splits")["turns"] == 41


def test_a_hub_dataset_is_accepted_like_a_file(monkeypatch, sample):
    hub = {"org/dialogues": datasets.DatasetDict(test=datasets.Dataset.from_list(sample))}
    monkeypatch.setattr("kgd.corpora.locating.load_dataset", hub.__getitem__)
    assert evaluate("bm25", "org/dialogues")["accuracy"] == evaluate("bm25", hub["org/dialogues"])["accuracy"] > 50
    assert prepare("org/dialogues")["splits"]["test"]["dialogues"] == len(sample)
