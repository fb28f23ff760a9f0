import json

import pytest
import yaml
from matplotlib.figure import Figure
from test_corpora import wow_dialogue, write

import kgd
import kgd_cli
from kgd.files import SAMPLE


@pytest.fixture
def wow_source(tmp_path):
    dialogues = [wow_dialogue(6, checked_sentence={"chosen_Tea_0": "Tea is hot."})] * 2
    for name in ("train", "valid_random_split", "test_topic_split"):
        source = write(tmp_path / "source" / f"{name}.json", dialogues)
    return source


@pytest.fixture
def own_table(tmp_path):
    def save(**fields):
        path = tmp_path / "mine.yaml"
        path.write_text(yaml.safe_dump({"title": "Mine", "metrics": {"accuracy": "ACC"}, **fields}, sort_keys=False))
        return path

    return save


@pytest.fixture
def splits(write_jsonl, sample):
    write_jsonl(sample[:4], "data/train.jsonl")
    return write_jsonl(sample[4:], "data/test.jsonl").parent


def test_the_genks_table_trains_one_ranker_for_its_rows(command, wow_source, tiny_flags, tmp_path):
    table = ["table", "genks", "wow", "--source", wow_source, "--output", tmp_path / "out", "--limit", 3, "--json"]
    table += ["--flags", " ".join(tiny_flags["genks"]), "--ranker-flags", " ".join(tiny_flags["ranker"])]
    found = command(*table, "--rows", "genks", "no-hyperlinks")["splits"]["test_unseen"]
    assert {"accuracy", "perplexity", "f1"} <= found["metrics"].keys()
    assert [claim["verdict"] for claim in found["claims"]] == ["undecided"]
    chat = kgd.load(tmp_path / "out" / "no-hyperlinks" / "seed-1")
    assert chat.model.ranker and not chat.processor.hyperlinks


def test_a_table_resumes_and_refuses_models_of_other_flags(command, own_table, splits, tiny_flags, tmp_path):
    rows = {"small": {"label": "Small", "train": "diffks --max_steps 1 --max_reply_tokens 3"}}
    table = ["table", own_table(rows=rows), splits, "--output", tmp_path / "out"]
    table += ["--flags", " ".join(tiny_flags["diffks"])]
    first = command(*table)
    weights = [tmp_path / "out" / "small" / f"seed-{seed}" / "model.safetensors" for seed in (1, 2)]
    trained = weights[0].stat().st_mtime_ns

    report = weights[0].with_name("results") / "test-predicted.json"
    report.unlink()
    lines = report.with_suffix(".jsonl").read_text().splitlines(keepends=True)
    report.with_suffix(".jsonl").write_text("".join(lines[:3]))
    assert command(*table) == first
    assert "the mean of 2 seeds" in command(*table, "--seeds", 2)
    assert weights[0].stat().st_mtime_ns == trained
    assert weights[0].read_bytes() != weights[1].read_bytes()
    assert "other flags" in command(*table, "--flags=--dropout 0", fails=True)
    (splits / "test.jsonl").write_text((splits / "train.jsonl").read_text())
    assert "test split has changed" in command(*table, fails=True)


def test_jobs_give_the_same_models_and_table_and_report_a_failure(own_table, splits, tiny_flags, tmp_path, capfd):
    rows = {"small": {"label": "Small", "train": "diffks --max_steps 1"}, "bm25": {"label": "BM25", "model": "bm25"}}
    table = [
        "table",
        own_table(rows=rows),
        splits,
        "--seeds",
        2,
        "--no-reply",
        "--flags",
        " ".join(tiny_flags["diffks"]),
    ]

    def run(jobs, *more):
        return kgd_cli.main([*map(str, [*table, "--jobs", jobs, "--output", tmp_path / str(jobs)]), *more])

    def results(jobs):
        assert run(jobs, "--json") == 0
        found = json.loads(capfd.readouterr().out)["splits"]["test"]["rows"]
        weights = [path.read_bytes() for path in sorted(tmp_path.glob(f"{jobs}/small/*/model.safetensors"))]
        return [row["scores"] for row in found.values()], weights

    assert results(2) == results(1)
    assert run(2, "--flags=--dropout 0") == 1
    assert "other flags" in capfd.readouterr().err.splitlines()[-1]
    assert run(0) == 1


@pytest.mark.parametrize(("dialogues", "verdicts"), [(30, ["supported", "contradicted"]), (5, ["undecided"] * 2)])
def test_claims_get_the_verdict_that_the_data_gives(command, own_table, write_jsonl, tmp_path, dialogues, verdicts):
    reply = {"role": "assistant", "content": "Yes.", "knowledge": [{"sentence": "Tea is hot."}]}
    dialogue = {"documents": ["Bees fly. Tea is hot."], "messages": [{"role": "user", "content": "Tea?"}, reply]}
    for split in ("train", "test"):
        data = write_jsonl([dialogue] * dialogues, f"data/{split}.jsonl").parent
    rows = {name: {"label": f"{name} & co_", "model": name} for name in ("bm25", "first")}
    claims = [{"better": a, "than": b} for a, b in [("bm25", "first"), ("first", "bm25"), ("bm25", "bm25")]]
    result = command("table", own_table(rows=rows, claims=claims), data, "--output", tmp_path / "out", "--json")
    assert [claim["verdict"] for claim in result["splits"]["test"]["claims"]] == [*verdicts, "undecided"]
    assert json.loads((tmp_path / "out" / "table.json").read_text()) == result
    assert r"bm25 \& co\_ & 100.0 [100.0, 100.0] \\" in " ".join((tmp_path / "out" / "table.tex").read_text().split())


def test_seeds_that_disagree_widen_the_interval(command, own_table, splits, tmp_path):
    table = ["table", own_table(rows={"row": {"label": "Row", "model": "bm25"}}), splits, "--output", tmp_path / "out"]
    one = command(*table, "--seeds", 2, "--json")["splits"]["test"]["rows"]["row"]["scores"]["accuracy"]
    alone = command("evaluate", "bm25", splits, "--json")
    assert one["value"] == pytest.approx(alone["accuracy"])
    assert one["interval"] == pytest.approx(alone["intervals"]["accuracy"])

    second = tmp_path / "out" / "row" / "seed-2" / "results" / "test-predicted.jsonl"
    command("evaluate", "stock:No.", splits, "--predictions", tmp_path / "stock.jsonl")
    (tmp_path / "stock.jsonl").replace(second)
    two = command(*table, "--seeds", 2, "--json")["splits"]["test"]["rows"]["row"]["scores"]["accuracy"]
    stock = command("evaluate", "stock:No.", splits, "--json")["accuracy"]
    assert two["value"] == pytest.approx((alone["accuracy"] + stock) / 2)
    assert two["interval"][1] - two["interval"][0] > one["interval"][1] - one["interval"][0]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "not a table"),
        ({"rows": {"a": {"label": "A", "trian": "diffks"}}}, "trian"),
        ({"rows": {"a": {"label": "A"}}}, "either train or model"),
        ({"rows": {"a": {"label": "A", "train": "gpt"}}}, "must train one of"),
        ({"rows": {"a": {"label": "A", "model": "bm25"}}, "claims": [{"better": "a", "than": "b"}]}, "lacks"),
        ({"rows": {"a": {"label": "A", "model": "bm25"}}, "metrics": {"meteor": "M"}}, "no metric meteor"),
    ],
)
def test_a_bad_table_is_refused_before_any_work(command, own_table, tmp_path, fields, cause):
    assert cause in command("table", own_table(**fields), SAMPLE, "--output", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


def test_bad_arguments_are_refused_by_name(command, splits):
    assert "diffks, genks" in command("table", "bert", splits, fails=True)
    assert "no row best" in command("table", "genks", splits, "--rows", "best", fails=True)
    assert "no dev split" in command("table", "genks", splits, "--splits", "dev", fails=True)
    assert "no train split" in command("table", "genks", SAMPLE, fails=True)
    assert "seeds must be at least 1" in command("table", "genks", splits, "--seeds", 0, fails=True)


def test_a_trial_of_the_diffks_table_runs_on_original_files(command, wow_source, tiny_flags, tmp_path):
    table = ["table", "diffks", "wow", "--source", wow_source, "--output", tmp_path / "out", "--limit", 3]
    printed = command(*table, "--flags", " ".join([*tiny_flags["diffks"], "--max_reply_tokens 4 --embedding_size 8"]))
    assert printed == (tmp_path / "out" / "table.md").read_text()
    assert "The paper's figures are on WoW unseen." in printed

    found = json.loads((tmp_path / "out" / "table.json").read_text())["splits"]["test_unseen"]
    assert len(found["rows"]) == 14
    assert all(
        {"accuracy", "corpus_bleu4", "turn_1_accuracy"} <= row["scores"].keys() for row in found["rows"].values()
    )
    assert found["rows"]["fused"]["published"]["accuracy"] == 19.7
    assert found["claims"][0]["published"] == 2.8
    configs = {(tmp_path / "out" / name / "seed-1" / "config.json").read_text() for name in found["rows"]}
    assert len(configs) == 14


def test_the_figures_draw_each_rows_accuracy_by_turn_and_time(command, own_table, splits, tmp_path, monkeypatch):
    drawn, save = {}, Figure.savefig

    def spy(figure, path):
        labels = [text.get_text() for text in figure.legends[0].texts]
        drawn[path.name] = dict(zip(labels, (line.get_xydata().tolist() for line in figure.axes[0].lines), strict=True))
        save(figure, path)

    monkeypatch.setattr(Figure, "savefig", spy)
    rows = {"a": {"label": "$BM25", "model": "bm25"}, "b": {"label": "B", "model": "first", "without": ["accuracy"]}}
    table = ["table", own_table(rows=rows, metrics={"accuracy": "ACC", "f1": "F1"}), splits, "--output", tmp_path]
    found = command(*table, "--figures", "pdf", "--json")["splits"]["test"]["rows"]
    by_turn = command("evaluate", "bm25", splits, "--json")["accuracy_by_turn"][:5]
    assert drawn["accuracy-by-turn-test.pdf"] == {
        "$BM25": [[row["turn"], pytest.approx(row["accuracy"])] for row in by_turn]
    }
    assert drawn["quality-and-time-test.pdf"] == {
        row["label"]: [[1000 * row["seconds_a_turn"], row["scores"]["f1"]["value"]]] for row in found.values()
    }
    assert all((tmp_path / name).read_bytes().startswith(b"%PDF") for name in drawn)
    assert "ms a turn" in (tmp_path / "table.md").read_text()


def test_the_study_of_genkss_claims_gives_its_rows_one_budget(command, splits, tiny_flags, tmp_path):
    table = ["table", "genks-claims", splits, "--output", tmp_path, "--limit", 1, "--rows", "no-hyperlinks", "bart-cls"]
    table += ["--flags", " ".join(tiny_flags["bart"]), "--ranker-flags", " ".join(tiny_flags["ranker"])]
    assert not command(*table, "--json")["reply"]
    configs = (json.loads((tmp_path / row / "seed-1" / "config.json").read_text()) for row in table[-6:-4])
    ours, theirs = (config["training_history"][0] for config in configs)
    assert all(ours[name] == theirs[name] for name in ("steps", "data_digest"))
    assert all(
        ours["settings"][name] == theirs["settings"][name] for name in ours["settings"].keys() & theirs["settings"]
    )
    assert (ours["settings"]["lora_rank"], ours["settings"]["hyperlinks"]) == (0, False)
