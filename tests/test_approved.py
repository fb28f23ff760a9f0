import asyncio
import io
import json
import shutil
import sys

import mcp
import pytest
import requests
from conftest import ROOT
from searching import asking, write
from servers import Remote, running

import kgd
import kgd_cli
from kgd.retrieval import Collection
from kgd.serving.answering import Answerer
from kgd.serving.api import api_app
from kgd.serving.citing import Located
from kgd.serving.conversation import Conversation
from kgd.serving.correcting import append_dialogue, as_dialogue, corrected
from kgd.serving.guard import Access

DOCUMENTS = ROOT / "examples" / "documents"
TABLE = ROOT / "examples" / "approved.csv"
PRICE = "How much is a day pass?"
ADULTS = "A day pass costs £7.50 for an adult."
PRICES = f"{ADULTS} Children under 16 pay £3, and those under three swim free."
LOST = "Lost property is kept for 30 days and then given to charity."


@pytest.fixture(scope="module")
def citing(citing_folder):
    return kgd.load(citing_folder)


@pytest.fixture
def notes():
    return []


@pytest.fixture
def lido(notes):
    return Collection.from_paths(DOCUMENTS, note=notes.append)


@pytest.fixture
def table(tmp_path):
    return lambda *rows, header="question,answer": write(tmp_path, {"a.csv": "\n".join([header, *rows])}) / "a.csv"


@pytest.fixture
def served(citing):
    """An approved reply's content, or `None` for any other."""

    def ask(collection, *said, **options):
        reply = collection.answer(citing, asking(*said), **options)
        return reply["content"] if reply.get("approved") else None

    return ask


def always(pairs):
    return [1.0] * len(pairs)


def test_an_approved_reply_has_exactly_its_sentences_and_asks_no_model(citing_folder, lido):
    remote, pieces = Remote(), []
    chat = kgd.load(citing_folder, selector=remote, writer=remote, lines={"unknown": "Ask at the desk."})
    assert lido.approve(TABLE, matcher=None) == {}
    questions = ["how much is a  DAY pass", "What do I need to bring to a lesson?", "Is there a sauna?"]
    replies = [lido.answer(chat, asking(one), on_text=pieces.append, min_confidence=1) for one in questions]
    contents = [PRICES, "Every swimmer needs to bring: a towel; goggles; a swimming cap", "Ask at the desk."]
    assert [reply["content"] for reply in replies] == contents
    assert ("".join(pieces), remote.asked) == ("".join(contents), [])
    assert {(reply["approved"], reply["confidence"]) for reply in replies} == {(True, None)}
    for reply in replies:
        for cited in reply["citations"]:
            document = lido.documents[cited["document"]]
            assert " ".join(document["sentences"])[cited["start"] : cited["end"]] == cited["sentence"]
            assert reply["content"][cited["reply_start"] : cited["reply_end"]] == cited["sentence"]
            assert (cited["file"], cited["title"]) == (document["file"], document["title"])
    assert "approved" not in lido.answer(chat, asking("How much is a season pass?"))


def test_every_sentence_can_be_approved_and_they_keep_the_tables_order(lido, table, served):
    sentences = [sentence for document in lido.documents for sentence in document["sentences"]][::-1]
    assert lido.approve(table('All?,"{}"'.format("\n- ".join(sentences))), matcher=None) == {}
    assert served(lido, "All?").split() == " ".join(sentences).split()


@pytest.mark.parametrize(
    ("known", "asked", "is_served"),
    [
        ("How much is the Pro plan?", "what does the pro plan cost", True),
        ("How much is the Pro plan?", "how much is the plus plan", False),
        ("How much is the plan?", "How much is the Plus plan?", False),
        ("Can I cancel after 30 days?", "Can I cancel after 60 days?", False),
        ("Does version 3.2 run here?", "Does version 3.12 run here?", False),
    ],
)
def test_another_name_or_figure_is_never_left_to_the_matcher(lido, table, served, known, asked, is_served):
    lido.approve(table(f"{known},{LOST}"), matcher=always)
    assert served(lido, asked) == (LOST if is_served else None)


@pytest.mark.parametrize("chances", [(1, 0.98), (0.98, 1), (1, 1)])
def test_each_question_must_surely_follow_from_the_other(lido, table, served, chances):
    lido.approve(
        table(f"Lost things?,{LOST}"), matcher=lambda pairs: [chances[one == "Lost things?"] for one, _ in pairs]
    )
    assert served(lido, "Things I lost?") == (LOST if chances == (1, 1) else None)


def test_rows_that_disagree_are_not_guessed_between(lido, table, served):
    unserved = lido.approve(table(f"Lost hats?,{ADULTS}", f"lost hats,{LOST}", f"Lost caps?,{ADULTS}"), matcher=always)
    ((row, reason),) = unserved.items()
    assert (row.endswith('line 2, "Lost hats?"'), "line 3 answers it otherwise" in reason) == (True, True)
    assert (served(lido, "Lost hats?"), served(lido, "Lost hats or caps?")) == (LOST, None)


@pytest.mark.parametrize(
    "answer", ["A day pass costs £7 for an adult.", "A day pass costs £7.50", f"{ADULTS} Dogs are free.", "?"]
)
def test_what_is_not_whole_sentences_of_the_documents_is_named_and_not_served(lido, table, served, notes, answer):
    ((row, reason),) = lido.approve(table(f"{PRICE},{answer}"), matcher=None).items()
    assert reason.startswith(f'"{answer.removeprefix(ADULTS).strip()}" is not a whole sentence of the documents')
    assert reason.endswith(f'the nearest is "{ADULTS}"') == (ADULTS not in answer and "pass" in answer)
    assert served(lido, PRICE) is None
    assert notes == [f"Not served: {row}: {reason}"]


@pytest.mark.parametrize("lasting", [False, True])
def test_an_answer_lasts_only_while_its_sentences_are_in_the_documents(tmp_path, served, notes, lasting):
    pool = shutil.copytree(DOCUMENTS, tmp_path / "documents") / "pool.md"
    collection = Collection.open(tmp_path / "index", embedder=None, note=notes.append) if lasting else None
    collection = Collection(note=notes.append) if collection is None else collection
    collection.update(pool.parent)
    collection.approve(TABLE, matcher=None)
    assert served(collection, PRICE, files=iter(["pool.md"])) == PRICES
    assert (served(collection, PRICE, files=["lessons.html"]), notes) == (None, [])
    for price, expected in [("£8", None), ("£7.50", PRICES)]:
        pool.write_text((DOCUMENTS / "pool.md").read_text().replace("£7.50", price))
        collection.update(pool.parent)
        assert served(collection, PRICE) == expected
    assert [ADULTS in note for note in notes] == [True]


def test_a_named_file_pins_a_sentence_that_several_have(citing, table):
    collection = Collection([{"file": f"{site}/hours.md", "text": "We open at nine."} for site in ("east", "west")])
    rows = ["west/hours.md,When?,We open at nine", "north/hours.md,North?,We open at nine."]
    (reason,) = collection.approve(table(*rows, header="File,Question,Answer"), matcher=None).values()
    assert reason.endswith("of north/hours.md")
    assert collection.answer(citing, asking("When?"))["citations"][0]["file"] == "west/hours.md"


def test_an_edit_is_served_at_once_and_a_broken_one_changes_nothing(lido, table, served, notes):
    lido.approve(table(f"Old?,{LOST}"), matcher=None)
    table(f"Newer?,{ADULTS}", "Dogs?,Dogs are welcome.", "Exported today")
    assert (served(lido, "Old?"), served(lido, "Newer?"), len(notes)) == (None, ADULTS, 2)
    table("Fees?,Well, it depends")
    assert served(lido, "Newer?") == ADULTS
    assert "line 2: more cells than columns" in notes[-1]


def test_a_copy_with_more_documents_keeps_the_answers_but_not_the_declines(lido, served):
    lido.approve(TABLE, matcher=None)
    mine = lido.with_documents(["There is a sauna."])
    assert (served(mine, PRICE), served(mine, "Is there a sauna?")) == (PRICES, None)


def test_a_saved_follow_up_is_served_only_after_its_own_question(citing, lido, served, tmp_path):
    conversation = Conversation(citing, lido)
    for question, right in [("Hello", None), (PRICE, "day pass costs"), ("And lost things?", "lost property")]:
        conversation.ask(question)
        conversation.correct(right)
    conversation.save(saved := tmp_path / "corrections.jsonl")
    assert lido.approve(saved, matcher=None) == {}
    assert (served(lido, "Hello"), served(lido, "Fees?", "No.", PRICE)) == (None, ADULTS)
    assert [served(lido, one, "So.", "And lost things?") for one in (PRICE, "Lessons?")] == [LOST, None]


def test_http_and_mcp_give_it_but_not_for_a_requests_own_documents(citing, lido):
    lido.approve(TABLE, matcher=None)

    async def by_mcp():
        async with mcp.Client(f"{url}/mcp") as client:
            return (await client.call_tool("answer", {"question": PRICE})).structured_content

    def by_http(**fields):
        response = requests.post(f"{url}/v1/chat/completions", json={"messages": asking(PRICE), **fields})
        return response.json()["choices"][0]["message"]

    with running(api_app(Answerer(citing), lido, Access())) as url:
        message, answer = by_http(), asyncio.run(by_mcp())
        assert (message["content"], message["approved"]) == (answer["answer"], answer["approved"]) == (PRICES, True)
        assert "approved" not in by_http(documents=[PRICES])


def test_the_terminal_takes_a_table_and_lines(citing_folder, monkeypatch, capsys):
    typed = f"{PRICE}\nHello\nIs there a sauna?".encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(typed))))
    flags = ["--approved", TABLE, "--matcher", "none", "--line", "greeting=Hi! 1=1", "--line", "unknown=Ask Jo."]
    assert kgd_cli.main(list(map(str, ["chat", DOCUMENTS, "--model", citing_folder, "--json", *flags]))) == 0
    assert [json.loads(line)["content"] for line in capsys.readouterr().out.splitlines()] == [
        PRICES,
        "Hi! 1=1",
        "Ask Jo.",
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--approved", "absent.csv"], "absent.csv: no such file"),
        (["--approved", DOCUMENTS / "pool.md"], "Save a spreadsheet as CSV"),
        (["--approved", ROOT / "tests" / "documents" / "transcript.csv"], "no row names the columns"),
        (["--approved", TABLE], "The matcher of approved questions"),
        (["--matcher", "none"], "goes with --approved"),
        (["--line", "hello=Hi"], "There is no stock line 'hello'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_served(command, citing_folder, flags, cause):
    assert cause in command("mcp", DOCUMENTS, "--model", citing_folder, *flags, fails=True)


FEES = "# Sauna\nIt costs £5.\n\n# Towels\nIt costs £5. Bring them back dry.\n\n# Pool\nEntry is free."


def fees(tmp_path, text=FEES, **options):
    return Collection.from_paths(write(tmp_path / "docs", {"fees.md": text}), **options)


def save_corrections(chat, collection, path, *conversations):
    """Each is its questions, and then the document whose first sentence answers the last, as the page saves it."""
    for *questions, number in conversations:
        asked = [{"role": "user", "content": question} for question in questions]
        passage = collection.sections([number])[number][0]
        reply = corrected(chat, collection, asked, [Located(passage, passage.sentences[0])])
        append_dialogue(path, as_dialogue(collection, [*asked, reply]))
    return path


@pytest.mark.parametrize("text", [FEES, FEES.replace("\nIt", "\n## Price\nIt")], ids=["titles", "titles above"])
@pytest.mark.parametrize("source", ["table", "saved"])
def test_a_twin_does_not_pass_for_a_sentence_that_has_changed(citing, tmp_path, table, served, notes, source, text):
    collection, question = fees(tmp_path, text, note=notes.append), "How much is the sauna?"
    path = table(f"{question},It costs £5.")
    if source == "saved":
        path = save_corrections(citing, collection, tmp_path / "saved.jsonl", (question, 0))
    assert collection.approve(path, matcher=None) == {}
    assert served(collection, question) == "It costs £5."
    collection.update(write(tmp_path / "docs", {"fees.md": text.replace("£5", "£8", 1)}))
    table("Is the pool free?,Entry is free.", f"{question},It costs £5.")
    assert served(collection, question) is None
    assert ['the nearest is "It costs £8."' in note for note in notes] == [True]
    if source == "saved":
        assert len(collection.approve(path, matcher=None)) == 1


@pytest.mark.parametrize(
    ("row", "title"),
    [
        ("How much is it?,It costs £5.,", None),
        ("How much is it?,It costs £5.,towels", "Towels"),
        ("How much is a towel?,It costs £5.,", "Towels"),
        ("How much is it?,It costs £5. Bring them back dry.,", "Towels"),
    ],
)
def test_twins_are_not_guessed_between(citing, tmp_path, table, row, title):
    collection = fees(tmp_path)
    unserved = collection.approve(table(row, header="question,answer,title"), matcher=None)
    reply = collection.answer(citing, asking(row.split(",")[0]))
    assert (reply["citations"][0]["title"] if reply.get("approved") else None) == title
    assert ["is ambiguous" in reason for reason in unserved.values()] == [True] * (title is None)


@pytest.mark.parametrize("between", [["How much is it?"], [f"And on day {day}?" for day in range(8)]])
def test_a_saved_follow_up_leans_on_all_the_questions_before_it(citing, tmp_path, served, between):
    collection, rest = fees(tmp_path), [*between, "And for children?"]
    path = save_corrections(citing, collection, tmp_path / "saved.jsonl", ("Tell me about the sauna", *rest, 0))
    assert collection.approve(path, matcher=None) == {}

    def after(*openings):
        return served(collection, *[said for question in [*openings, *rest] for said in ("So.", question)][1:])

    assert after("Tell me about the sauna") == after("Hello", "tell me about the sauna.") == "It costs £5."
    assert (after("Tell me about the pool"), after()) == (None, None)


@pytest.mark.parametrize(("second", "expected"), [(0, "It costs £5."), (1, None), (2, None)])
def test_corrections_that_agree_serve_an_opening_question(citing, tmp_path, served, second, expected):
    collection, twice = fees(tmp_path), [("Dogs?", "How much?", 0), ("Cats?", "How much?", second)]
    assert collection.approve(save_corrections(citing, collection, tmp_path / "a.jsonl", *twice), matcher=None) == {}
    assert served(collection, "How much?") == expected


def test_a_correction_to_no_answer_has_the_line_that_was_set(citing_folder, lido):
    conversation = Conversation(kgd.load(citing_folder, lines={"unknown": "Ask at the desk."}), lido)
    conversation.ask("Hello")
    assert conversation.correct(None)["content"] == "Ask at the desk."


@pytest.mark.parametrize(("deposit", "fee", "expected"), [("£40", "£5", "Deposit: £40"), ("£50", "£40", None)])
def test_a_label_takes_no_value_from_another_section(tmp_path, table, served, deposit, fee, expected):
    files = {"tools.md": f"# Tools\n\n## Deposit\n\n{deposit}\n\n## Late fee\n\n{fee}"}
    collection = Collection.from_paths(write(tmp_path / "documents", files), note=len)
    set_aside = collection.approve(table("How much is the deposit?,Deposit: £40"), matcher=None)
    assert (served(collection, "How much is the deposit?"), bool(set_aside)) == (expected, not expected)


def test_of_twin_labels_the_one_with_the_answers_value_is_meant(tmp_path, table, citing):
    text = "# Hire\n\n## Saws\n\n### Deposit\n\n£40\n\n## Drills\n\n### Deposit\n\n£10"
    collection = Collection.from_paths(write(tmp_path / "documents", {"tools.md": text}))
    assert collection.approve(table(f"{(question := 'What if it is not drills?')},Deposit: £40"), matcher=None) == {}
    assert len({one["document"] for one in collection.answer(citing, asking(question))["citations"]}) == 1
