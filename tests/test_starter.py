"""These download the starter's base models, into the user's own Hugging Face cache."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ONLINE, ROOT

import kgd

CONVERSE = """
import json, kgd, sys
from kgd.documents import Collection

chat, collection, messages = kgd.load(), Collection.from_paths(sys.argv[1]), []
for question in sys.argv[2:]:
    messages.append({"role": "user", "content": question})
    messages.append(collection.answer(chat, messages))
chat.save_pretrained("full")
again = collection.answer(kgd.load("full"), messages[:1])
assert again["content"] == messages[1]["content"] and abs(again["confidence"] - messages[1]["confidence"]) < 1e-4
twists = ["A pass is £9.", "Dogs are allowed.", "Children swim free if under five.", "The Hill Pool opens at 6."]
facts = ["A pass costs £7.", "Dogs are not allowed.", "Children swim free if under three.", "The Lido opens at 6."]
assert max(chat.support(list(zip(facts, twists)))) < 0.5 < chat.support([(facts[0], "The pass is £7.")])[0]
print(json.dumps(messages[1::2]))
"""


def shell(script, folder):
    path = f"{Path(sys.executable).parent}:{ONLINE['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env={**ONLINE, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.online
def test_it_answers_follows_up_declines_and_saves_as_a_full_checkpoint(new_process, tmp_path):
    questions = ["How warm is the water?", "When does it open on weekdays?", "and close?", "Who won the World Cup?"]
    replies = json.loads(new_process(CONVERSE, ROOT / "examples" / "documents", *questions, env=ONLINE))
    for reply, fact in zip(replies, ["26 degrees", "6:30", "20:00"], strict=False):
        assert fact in reply["content"]
        assert any(fact in citation["sentence"] for citation in reply["citations"])
    assert (replies[-1]["content"], replies[-1]["citations"]) == ("I don't know: the documents don't say.", [])
    assert json.loads((tmp_path / "full" / "config.json").read_text())["adapter_base"] is None
    assert all((tmp_path / "full" / part / "model.safetensors").is_file() for part in ("ranker", "second_ranker"))


def chat(documents, *said):
    typed = "\n".join(said)
    printed = shell(f"kgd chat {documents} --json <<'END'\n{typed}\nEND", ROOT)
    return [reply for reply in map(json.loads, printed.splitlines()) if "role" in reply]


@pytest.mark.online
def test_its_rankers_load_without_a_word_of_missing_weights():
    assert "MISSING" not in shell('python -c "import kgd; kgd.load()" 2>&1', ROOT)


@pytest.mark.online
def test_it_takes_talk_as_people_type_it():
    kinds = {
        "brilliant, thank you for that": "thanks",
        "What are you able to help me with?": "about",
        "I would like to talk to a human now": "person",
        "that was a useless reply": "complaint",
        "?": "unclear",
        "¿Cuánto cuesta una entrada?": "foreign",
    }
    *remarks, mistyped = chat("examples/documents", *kinds, "How mcuh does a dya pass cost?")
    assert [(reply.get("line"), reply["citations"]) for reply in remarks] == [(kind, []) for kind in kinds.values()]
    assert "£7.50" in mistyped["content"]


@pytest.mark.online
def test_tell_me_more_repeats_nothing_and_comes_to_an_end():
    replies = chat("examples/documents", "How do the lockers work?", *["Tell me more"] * 4)
    said = [citation["sentence"] for reply in replies for citation in reply["citations"]]
    assert len(set(said)) == len(said) > len(replies[0]["citations"])
    assert replies[-1]["line"] == "no_more"


@pytest.mark.online
def test_a_reply_keeps_its_exception_and_its_empty_box():
    files = "tests/documents/insurance.txt tests/documents/unticked.docx"
    insurance, deposit = chat(files, "Who gets health insurance?", "/reset", "Has the deposit been paid?")
    assert insurance["content"] == "Except for contractors and interns, all staff get health insurance."
    assert "[not ticked] The deposit has been paid." in deposit["content"]


@pytest.mark.online
def test_the_readme_opens_with_its_real_output():
    command, *output = re.search(r"```console\n\$ (.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[
        1
    ].splitlines()
    questions = "\n".join(line.removeprefix("you: ") for line in output if line.startswith("you: "))
    printed = shell(f"{command} 2>&1 <<'END'\n{questions}\nEND", ROOT)

    def conversation_and_nearest(text):
        """After the first, the nearest passages almost tie, so in 8 bits they depend on the CPU."""
        text = re.sub(r"(score|confidence) \d\.\d\d", "score", text)
        conversation, nearest = text[text.index("you: ") :].split("The nearest passages:")
        _, first, *others = re.split(r"\n +\d\. ", nearest)
        return conversation, first, len(others)

    assert conversation_and_nearest(printed) == conversation_and_nearest("\n".join(output))


@pytest.mark.online
def test_the_commands_for_training_on_your_own_logs(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "your-data.md").read_text(), re.DOTALL)
    printed = shell("\n".join(blocks), tmp_path)
    assert re.search(r"pseudo_label_accuracy +\d+", printed)
    assert "(confidence " in printed
    assert "Learned from 7 turns" in printed
    history = json.loads((tmp_path / "runs" / "mine" / "config.json").read_text())["training_history"]
    assert (history[0]["start"], history[-1]["start"]) == ("facebook/bart-base", "starter")


def test_it_is_small_and_says_what_it_needs_when_offline():
    files = [path for path in (Path(kgd.__file__).parent / "starter").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 40_000_000
    with pytest.raises(OSError, match=r"facebook/bart-base.*could not be downloaded"):
        kgd.load()
