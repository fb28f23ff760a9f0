"""What differs on Windows, brought about on any system."""

import io
import sys
from types import SimpleNamespace

import pytest

import kgd_cli


def as_on_windows(monkeypatch, name, content=b""):
    monkeypatch.setattr(sys, name, stream := io.TextIOWrapper(io.BufferedRandom(io.BytesIO(content)), "cp1252"))
    return stream


def written(stream):
    stream.flush()
    return stream.buffer.raw.getvalue().decode()


def test_piped_replies_keep_every_letter(citing_folder, tmp_path, monkeypatch):
    (tmp_path / "city.txt").write_text("Łódź lies in Poland.", encoding="utf-8")
    as_on_windows(monkeypatch, "stdin", "Where is Łódź?\n".encode())
    output = as_on_windows(monkeypatch, "stdout")
    assert kgd_cli.main(["chat", str(tmp_path / "city.txt"), "--model", str(citing_folder)]) == 0
    assert '"Łódź lies in Poland."' in written(output)


def test_piped_results_and_errors_keep_every_letter(write_jsonl, sample, tmp_path, monkeypatch):
    output, errors = as_on_windows(monkeypatch, "stdout"), as_on_windows(monkeypatch, "stderr")
    assert kgd_cli.main(["prepare", str(write_jsonl(sample)), "--output", str(tmp_path / "Łódź")]) == 0
    assert kgd_cli.main(["prepare", "Łódź.jsonl"]) == 1
    assert "Łódź" in written(output)
    assert "Łódź.jsonl: no such file" in written(errors)


@pytest.mark.parametrize(
    ("system", "given", "expected"),
    [
        ("nt", r"--glove C:\data\new\glove.txt --bf16", ["--glove", r"C:\data\new\glove.txt", "--bf16"]),
        ("nt", r'--ranker "C:\My Models\ranker\" --bf16', ["--ranker", "C:\\My Models\\ranker\\", "--bf16"]),
        ("nt", r"--ranker \\server\#1\ --bf16", ["--ranker", "\\\\server\\#1\\", "--bf16"]),
        ("posix", r"--ranker runs\ranker", ["--ranker", r"runs\ranker"]),
        ("posix", r"--ranker my\ ranker --run_name 'a b'", ["--ranker", "my ranker", "--run_name", "a b"]),
    ],
)
def test_training_flags_keep_their_paths(command, monkeypatch, system, given, expected):
    monkeypatch.setattr("kgd_cli.commands.os", SimpleNamespace(name=system))
    monkeypatch.setattr("kgd.release.papers.release", lambda flags, **_: flags)
    assert command("release", "org", f"--genks-flags={given}", "--json")["genks"] == expected
