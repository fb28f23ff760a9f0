"""Builds and installs the distribution: `make test-package`. Its dependencies are borrowed from this environment."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import PurePosixPath

import pytest
from conftest import ONLINE, ROOT

pytestmark = [pytest.mark.package, pytest.mark.online]
NEEDED = {"py.typed", "training/recipes/genks-wow.yaml", "publishing/card_template.md", "starter/README.md"}
NEEDED |= {
    "serving/page/index.html",
    "serving/page/page.js",
    "serving/page/pdfjs/LICENSE",
    "release/tables/diffks.yaml",
}
NEEDED |= {
    f"starter/second_ranker/{name}" for name in ("config.json", "adapter_model.safetensors", "message_head.safetensors")
}
NEEDED |= {f"starter/{part}{name}" for part in ("", "ranker/") for name in ("config.json", "adapter_model.safetensors")}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=ONLINE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package") / "clone"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "data", "dist", "runs")
    )
    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run(*git, *step, cwd=folder)
    run(sys.executable, "-m", "build", cwd=folder)
    return folder


def test_the_archives_hold_the_package_and_nothing_else(clone):
    with (
        zipfile.ZipFile(next(clone.glob("dist/*.whl"))) as wheel,
        tarfile.open(next(clone.glob("dist/*.gz"))) as source,
    ):
        in_wheel = {name.removeprefix("kgd/") for name in wheel.namelist()}
        in_source = {name.partition("/")[2] for name in source.getnames()}
    assert "setup.py" not in in_wheel
    assert "kgd_cli/chat.py" in in_wheel
    for names in (in_wheel, in_source):
        assert names >= NEEDED
        assert not {"tests", "examples", "benchmarks"} & {part for name in names for part in PurePosixPath(name).parts}
        assert [name for name in names if name.endswith(".jsonl")] == ["files/sample.jsonl"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_answers_a_question(clone, tmp_path, source):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    what = next(clone.glob("dist/*.whl")) if source == "wheel" else f"git+file://{clone}"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", what)
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    located = run(python, "-c", "import importlib.util as u; print(u.find_spec('kgd').origin)", cwd=tmp_path)
    assert located.startswith(str(packages))

    (tmp_path / "tea.txt").write_text("Tea is brewed from leaves. It was first drunk in China.")
    printed = run(
        python.with_name("kgd"), "chat", "tea.txt", "--json", input="Where was tea first drunk?", cwd=tmp_path
    )
    assert json.loads(printed)["knowledge"][0]["sentence"] == "It was first drunk in China."
