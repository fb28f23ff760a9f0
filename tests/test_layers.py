"""Imports point down the layers of docs/architecture.md, and only a model's own files know which model it is."""

import ast
import re
import sys

from conftest import ROOT

ROOT_LAYERS = """
    dialogue turns configuration checkpoint modeling_ranker ranking excerpts selecting rereading replying
    processing recurrence modeling_diffks modeling_genks processing_diffks processing_genks genks_lm pipeline auto
"""
BELOW_LOADING = "files backends calibrating readers retrieval documents llm comparisons"
ABOVE_LOADING = "corpora evaluation publishing training release serving cli"
FOLDERS = f"{BELOW_LOADING} {ABOVE_LOADING}"
LAYERS = f"{ROOT_LAYERS} {BELOW_LOADING} __init__ {ABOVE_LOADING}".split()
ROOT_MODULES = sorted(set(ROOT.glob("*.py")) - {ROOT / "setup.py"})
MODULES = ROOT_MODULES + sorted(path for folder in FOLDERS.split() for path in (ROOT / folder).rglob("*.py"))
MODELS_OWN = re.compile(r"genks|diffks|configuration")


def layer(name):
    return name.removesuffix(".py").removesuffix("_kgd")


def imported(path):
    """Dotted names, those of the package starting with `kgd`."""
    package = ["kgd", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else []
            yield node, [*above, *filter(None, (node.module or "").split("."))]


def test_imports_point_down():
    upward = [
        (path.name, target)
        for path in MODULES
        for _, parts in imported(path)
        if parts[0] == "kgd"
        and LAYERS.index(target := layer([*parts, "__init__"][1]))
        > LAYERS.index(layer(path.relative_to(ROOT).parts[0]))
    ]
    assert upward == []


def test_root_modules_need_only_what_transformers_does():
    allowed = {*sys.stdlib_module_names, "kgd", "torch", "transformers", "tokenizers", "safetensors"}
    for path in ROOT_MODULES:
        tries = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Try)]
        guarded = {line for node in tries for line in range(node.lineno, node.handlers[0].lineno)}
        assert [parts for node, parts in imported(path) if parts[0] not in allowed and node.lineno not in guarded] == []


def test_no_module_outside_a_models_own_asks_which_model_it_has():
    asks = re.compile(r"isinstance\(.*\b(GenKS|DiffKS)|model_type.*\"(genks|diffks)\"")
    assert [path.name for path in MODULES if not MODELS_OWN.search(path.name) and asks.search(path.read_text())] == []


def test_reading_and_chatting_load_neither_training_nor_evaluation_nor_their_libraries(new_process, citing_folder):
    code = """
import importlib, io, pkgutil, sys, kgd_cli, kgd.readers
for reader in pkgutil.walk_packages(kgd.readers.__path__, "kgd.readers."):
    importlib.import_module(reader.name)
sys.stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"How much?")))
assert kgd_cli.main(["chat", sys.argv[1], "--model", sys.argv[2]]) == 0
unneeded = {"datasets", "pandas", "lancedb", "kgd.corpora", "kgd.training", "kgd.evaluation"}
print(sorted(unneeded & set(sys.modules)))
"""
    assert new_process(code, ROOT / "examples" / "documents", citing_folder).endswith("[]\n")
