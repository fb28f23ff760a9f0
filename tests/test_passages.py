"""How text, Markdown, HTML and reStructuredText are cut into passages."""

import json
import re

import pytest
from docutils.parsers.rst import directives
from hypothesis import given
from hypothesis import strategies as st
from reading import FIXTURES, passages, sentences, written

from kgd.readers.notices import warning_lines
from kgd.readers.reading import read_documents
from kgd.turns import split_documents

STEP = "Turn valve {} slowly to the left until the gauge beside it stops moving."


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "manual.rst",
            [
                ["1: Heating", "2: Holding", "3: Cooling"],
                ["rampLimit: The fastest rise allowed, in degrees an hour.", "See firing."],
                ["ventDelay: Minutes to wait before the vent opens."],
                [
                    "To reset the controller:",
                    "1. Switch the kiln off.",
                    "2. Hold MODE for five seconds.",
                    "3. Run this on the laptop:",
                    "kilnctl reset --keep-logs",
                ],
            ],
        ),
        (
            "wrapped.txt",
            [
                [
                    "The museum was founded by the town in 1962.",
                    "It moved to the old mill in 1987.",
                    "Entry is free on Sundays.",
                ]
            ],
        ),
        (
            "code.md",
            [
                [
                    "To make a backup, run:",
                    "# stop the service first\nshelf stop\nshelf dump --all",
                    "Backups are kept for 30 days.",
                ]
            ],
        ),
        ("nested.md", [["Summer camp: sun hat; sandals", "Winter camp: gloves; snow boots"]]),
        ("comments.html", [["A pass costs 7 pounds."]]),
        ("links.html", [["We accept these cards: Visa; Mastercard"]]),
    ],
)
def test_files_that_are_easy_to_misread(name, expected):
    assert passages(FIXTURES / name) == expected


def test_an_abbreviation_ends_no_sentence():
    assert {
        "The tank holds approx. 2.5 litres of oil.",
        "Dr. Vale checks it on Mon. and Thurs. each week.",
        "The max. load is 40 kg.",
        "The rent is £500 incl. VAT and water.",
        "The deposit is min. £200 per room.",
    } <= set(sentences(FIXTURES / "abbreviations.txt"))


@pytest.mark.parametrize("parts", [["tea is hot.", "it is brewed."], ["Set it to max.", "Then wait."]])
def test_a_full_stop_after_a_short_word_can_still_end_one(parts):
    assert [sentence.text for sentence in split_documents([{"title": "", "text": " ".join(parts)}])] == parts


def test_every_part_of_a_long_row_names_its_row_and_column():
    parts = passages(FIXTURES / "wide-table.md")
    for grade, manner, pay in [("Apprentice", "With help", "£19,000"), ("Potter", "Working alone", "£27,000")]:
        own = [text for (text,) in parts if manner in text]
        assert len(own) > 1
        assert all(text.startswith(f"Grade: {grade}; Duties: ") for text in own)
        assert re.findall(r"shelf (\d+)", " ".join(own)) == [str(number) for number in range(1, 14)]
        assert own[-1].endswith(f"Pay: {pay}")


def test_the_context_names_folders_file_and_headings(tmp_path):
    root = FIXTURES / "same-name"
    for shop in ("harbour", "hilltop"):
        assert [each["context"] for each in read_documents(root / shop / "hours.md", root=root)] == [shop]
    (tmp_path / "staff_rules").mkdir()
    path = written(tmp_path / "staff_rules", "020_time-off.md", "# Leave\n## Parents\nIt is 12 weeks.")
    [document] = read_documents(path, root=tmp_path)
    assert (document["title"], document["context"]) == ("Parents", "staff rules, time off, Leave")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.md", "Use the <br> tag for a break.", ["Use the <br> tag for a break."]),
        ("a.md", "Mark it with <del> and go on. It stays.", ["Mark it with <del> and go on.", "It stays."]),
        ("a.md", "<del>\n\nThe fee is £5.", ["<del>", "The fee is £5."]),
        ("a.md", "<br>\nThe fee is **£5** at <your branch>.", ["The fee is £5 at <your branch>."]),
        ("a.md", "It is <del>£4</del> <s>£5</s> ~~£6~~ £7.", ["It is £7."]),
        ("a.md", "| Day | Hours |\n|-|-|\n| Monday | 9 <br> to 5 |", ["Day: Monday; Hours: 9 to 5"]),
        (
            "a.md",
            "- [ ] Pets are allowed.\n- [x] So are bikes.",
            ["[not ticked] Pets are allowed.", "[ticked] So are bikes."],
        ),
        ("a.rst", "#.\u00a0Stir\n#. Pour", ["1. Stir", "2. Pour"]),
        ("a.csv", "Item,Weight,Fee\n,(kg),\nBag,20,5", ["Item: Bag; Weight (kg): 20; Fee: 5"]),
        ("a.md", "4. Stir\n5. Pour", ["4. Stir", "5. Pour"]),
        ("a.md", "- [Fees](#fees)\n- [Hours](#hours)\n\nIt is free.", ["It is free."]),
        ("a.html", "<ol type=i start=3><li>Stir<li value=9>Pour</ol>", ["iii. Stir", "ix. Pour"]),
        (
            "a.html",
            '<p>It is <span style="text-decoration: line-through">£4</span><strike>£5</strike> £7.',
            ["It is £7."],
        ),
        ("a.html", "<pre>a  =  1<br>  b = 2</pre>", ["a  =  1\n  b = 2"]),
        ("a.html", "<p>It is <span>£</span><span>5</span>, or 101<sub>2</sub>.", ["It is £5, or 101_2."]),
        ("a.html", "<section id=comments><p>Comments start with a hash.</section>", ["Comments start with a hash."]),
        ("a.html", "<main><aside>Never open it hot.</aside></main>", ["Never open it hot."]),
        (
            "a.html",
            "<dl><dt>-q</dt><dt>--quiet</dt><dd>Prints nothing but errors at all.</dl>",
            ["-q, --quiet: Prints nothing but errors at all."],
        ),
        ("a.txt", "Run this:\n\n    make  all\n    make test", ["Run this:", "make  all\nmake test"]),
        ("a.txt", "--quiet\n    Prints nothing but the errors.", ["--quiet: Prints nothing but the errors."]),
        ("a.txt", "- Summer\n  - hat\n  - sandals\n- Winter\n  - gloves", ["Summer: hat; sandals", "Winter: gloves"]),
        ("a.rst", ".. code-block:: sh\n   :linenos:\n\n   a  b\n     c", ["a  b\n  c"]),
        (
            "a.rst",
            ".. note:: Call :py:func:`~a.b.stop` on |x|.\n\n.. |x| replace:: Monday",
            ["Note: Call stop on Monday."],
        ),
        ("a.rst", ".. versionadded:: 1.2\n   It can resume.", ["Added in version 1.2: It can resume."]),
        ("a.rst", ".. toctree::\n\n   intro\n\n.. only:: html\n\n   It is free [1]_.", ["It is free ."]),
        (
            "a.rst",
            "-n NAME, --name=NAME  Sets the name of the kiln.",
            ["-n NAME, --name=NAME: Sets the name of the kiln."],
        ),
        (
            "a.rst",
            ".. list-table::\n   :header-rows: 1\n\n   * - Code\n     - Meaning\n   * - 3\n     - Locked",
            ["Code: 3; Meaning: Locked"],
        ),
        ("a.rst", "+---+---+\n| Fee | 5 |\n+---+", ["| Fee | 5 |"]),
    ],
)
def test_shapes_of_markup(tmp_path, name, text, expected):
    assert sentences(written(tmp_path, name, text)) == expected


def test_rst_reads_no_other_file_and_registers_nothing(tmp_path):
    other = written(tmp_path, "other.txt", "Unseen, words")
    text = f"Hello.\n\n.. include:: {other}\n\n.. csv-table::\n   :file: {other}\n\n"
    text += ".. raw:: html\n\n   Raw\n\n.. option:: -x\n"
    notes = []
    assert sentences(written(tmp_path, "a.rst", text), note=notes.append) == ["Hello.", "-x"]
    assert notes == [f"it is read without the files that it includes: {other}"]
    assert "option" not in directives._directives


def test_long_steps_keep_their_order_numbers_and_lead_in(tmp_path):
    steps = [f"{number}. {STEP.format(number)}" for number in range(1, 31)]
    found = passages(written(tmp_path, "a.md", "To drain it:\n\n" + "\n".join(steps)))
    assert {passage[0] for passage in found} == {"To drain it:"}
    assert [step for passage in found for step in passage[1:]] == steps
    assert all(30 <= len(" ".join(passage).split()) <= 120 for passage in found)


def test_a_label_joins_what_it_introduces_and_each_row_stands_alone(tmp_path):
    long = " ".join(map(STEP.format, range(6)))
    text = f"{long}\n\n**Draining**\n\n{long}\n\nFor members:\n\n|Day|Fee|\n|-|-|\n|Monday|5|\n|Friday|6|"
    first, second, *rows = passages(written(tmp_path, "a.md", text))
    assert second == ["Draining", *first]
    assert rows == [["For members:", "Day: Monday; Fee: 5"], ["For members:", "Day: Friday; Fee: 6"]]


def test_a_long_listing_keeps_each_option_with_its_description(tmp_path):
    options = [f"--valve-{number}  N\n      {STEP.format(number)}\n      Default:  none" for number in range(30)]
    found = sentences(written(tmp_path, "a.md", "```\n" + "\n".join(options) + "\n```"))
    assert len(found) > 3
    assert "\n".join(found) == "\n".join(options)
    assert all(part.startswith("--valve") for part in found)


def test_a_json_record_keeps_its_own_fields(tmp_path):
    own = {"id": 7, "url": "https://example.org/7", "metadata": {"team": "pool"}}
    records = [{"text": "It is free.", **own}, {"sentences": list(map(STEP.format, range(20))), **own}]
    documents = read_documents(written(tmp_path, "a.json", json.dumps(records)))
    assert [{name: document[name] for name in own} for document in documents] == [own, own]
    assert len(documents[1]["passage_starts"]) == 4


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html", "a.csv"])
@pytest.mark.parametrize(
    "text",
    [
        "A day pass costs £7.50.",
        "The dose is 50 µg at 20 °C.",
        pytest.param("£7.50", marks=pytest.mark.xfail(strict=True, reason="with no word to go by, it is read as Thai")),
    ],
)
def test_signs_in_windows_1252(tmp_path, name, text):
    assert sentences(written(tmp_path, name, text.encode("cp1252"))) == [text]


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.rst", "a.html", "a.csv", "a.jsonl"])
def test_the_encoding_is_named_unless_it_is_unicode(tmp_path, name):
    text = "Basen w Łodzi jest zamknięty w święta."
    content = json.dumps({"text": text}, ensure_ascii=False) if name == "a.jsonl" else text
    notes = []
    for encoding in ("utf-8", "utf-16", "utf-16-be", "cp1250"):
        assert sentences(written(tmp_path, name, content.encode(encoding)), note=notes.append) == [text]
    assert notes == ["it is not Unicode, and was read as cp1250"]
    assert "--encoding" in list(warning_lines({name: notes}))[-1]


def test_a_named_encoding_is_only_for_what_is_not_unicode(tmp_path):
    path = written(tmp_path, "a.txt", "Café pass: £7.50".encode("cp850"))
    notes = []
    assert sentences(path, encoding="cp850", note=notes.append) == ["Café pass: £7.50"]
    assert notes == ["it is not Unicode, and was read as cp850"]
    assert sentences(written(tmp_path, "b.txt", "Café pass: £7.50"), encoding="cp850") == ["Café pass: £7.50"]
    with pytest.raises(ValueError, match="cyrilic is no encoding"):
        sentences(path, encoding="cyrilic")
    with pytest.raises(ValueError, match="not a whole text file in ascii"):
        sentences(path, encoding="ascii")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Baseinas uždarytas per šventes, o įėjimas kainuoja penkis eurus.", "cp1257"),
        ("游泳池在國定假日不開放，每位會員可以帶一位客人。", "big5"),  # noqa: RUF001
        ("สระว่ายน้ำปิดในวันหยุดราชการ", "cp874"),
    ],
)
def test_other_code_pages(tmp_path, text, encoding):
    assert sentences(written(tmp_path, "a.txt", text.encode(encoding))) == [text]


def test_a_page_that_declares_a_code_page(tmp_path):
    page = '<meta charset="windows-1251"><p>It is {}5.'
    assert sentences(written(tmp_path, "a.html", page.format("$")), note=pytest.fail) == ["It is $5."]
    assert sentences(written(tmp_path, "a.html", page.format("€").encode("cp1251")), encoding="cp850") == ["It is €5."]


@pytest.mark.parametrize("name", ["a.txt", "a.md"])
def test_what_was_pasted_from_a_terminal(tmp_path, name):
    path = written(tmp_path, name, "It is hot.\n\n" * 40 + "\x1b[32mIt is\0 wet.\x1b[0m")
    assert sentences(path, note=pytest.fail)[-1] == "It is wet."


def test_a_full_stop_inside_a_word_ends_no_sentence(tmp_path):
    path = written(tmp_path, "a.md", "We refuse non-U.S. passports. Call filepath.Match on it.")
    assert sentences(path) == ["We refuse non-U.S. passports.", "Call filepath.Match on it."]


def test_russian_in_its_code_page():
    path = FIXTURES / "russian-1251.txt"
    assert " ".join(sentences(path)) == path.read_text("cp1251").strip()


def test_a_first_accent_far_into_a_file(tmp_path):
    path = written(tmp_path, "a.jsonl", " " * 10_000_001 + '{"text": "It is £5."}')
    assert sentences(path, note=pytest.fail) == ["It is £5."]


@pytest.mark.parametrize(
    ("head", "text", "encoding"),
    [
        ('<meta charset="shift_jis">', "①お茶", "cp932"),
        ('<meta http-equiv="Content-Type" content="text/html; charset=iso-8859-1">', "€5", "cp1252"),
        ('<!-- <meta charset="koi8-r"> --><meta charset="iso-8859-2">', "Łódź", "iso8859-2"),
        ('<meta charset="koi8-r">', "€5", "utf-8-sig"),
        ('<meta charset="utf-16">', "€5", "utf-8"),
        ('<meta charset="no-such">', "€5", "utf-8"),
    ],
)
def test_html_is_decoded_as_a_browser_would(tmp_path, head, text, encoding):
    assert sentences(written(tmp_path, "a.html", f"{head}<p>{text}".encode(encoding))) == [text]


@pytest.mark.parametrize("suffix", ["md", "txt", "rst"])
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "", "- ", "  - ", "1. ", "    "]),
            st.sampled_from([1, 2, 4, 15, 40, 130]),
            st.sampled_from([".", ":", "", "?"]),
            st.sampled_from(["\n", "\n\n", "\n\n"]),
        ),
        min_size=1,
        max_size=12,
    )
)
def test_every_word_is_kept_in_order_in_passages_of_bounded_length(tmp_path_factory, suffix, lines):
    numbers = iter(range(10**6))
    text = "".join(
        f"{start}{' '.join(f'W{next(numbers)}x' for _ in range(length))}{end}{gap}" for start, length, end, gap in lines
    )
    found = [
        re.findall(r"W\d+x", " ".join(each))
        for each in passages(written(tmp_path_factory.getbasetemp(), f"0.{suffix}", text))
    ]
    assert list(dict.fromkeys(word for words in found for word in words)) == re.findall(r"W\d+x", text)
    assert max(map(len, found)) <= 150


RULE = "Three late returns will end your right to borrow tools."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Deposit\n\n£40\n\n## Hours\n\nWe open at nine.", ["Deposit:", "£40", "We open at nine."]),
        ("## Late fee:\n\nNone.", ["Late fee:", "None."]),
        ("## Opening time\n\n9:00", ["Opening time:", "9:00"]),
        ("## Thanks!\n\nThe team", ["The team"]),
        ("By the committee", ["By the committee"]),
        ("## Is there a fee?\n\nNo", ["No"]),
        ("## What if I lose my key? Read this first.\n\nAsk at the desk.", ["Ask at the desk."]),
        ("## Closed on 3 May\n\n=====\n\n## Hours\n\nWe open at nine.", ["Closed on 3 May", "We open at nine."]),
        ("## Contact\n\nPhone: 0100 000", ["Phone: 0100 000"]),
        ("## Closed on 3 May\n\n==========\n\n## Hours\n\nWe open at nine.", ["Closed on 3 May", "We open at nine."]),
        (f"## Loans\n\nA loan is a week.\n\n## {RULE}\n\nAsk us.", ["A loan is a week.", RULE, "Ask us."]),
    ],
)
def test_what_a_heading_says_can_be_cited(tmp_path, text, expected):
    assert sentences(written(tmp_path, "tools.md", f"# Tool library\n\n{text}")) == expected


def test_a_statement_that_is_said_again_still_heads_its_section(tmp_path):
    text = f"# Tools\n\n## Loans\n\nA loan is a week.\n\n## {RULE}\n\nAsk us."
    assert [document["title"] for document in read_documents(written(tmp_path, "tools.md", text))] == ["Loans", RULE]


def test_statements_that_head_a_list_of_faults_are_not_said_again(tmp_path):
    faults = ["The drill does not start when I press the trigger.", "The saw stops in the middle of a long cut."]
    text = "# Faults\n\n" + "".join(f"## {fault}\n\nCharge it.\n\n" for fault in faults)
    assert sentences(written(tmp_path, "faults.md", text)) == ["Charge it."] * 2
