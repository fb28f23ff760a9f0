import json
import os
import re
import string
import subprocess
import sys
import tempfile
from pathlib import Path

ONLINE = dict(os.environ)
"""The user's own environment, for the few tests of the starter that download its base models."""
ACCELERATOR = os.environ.get("KGD_TEST_DEVICE")
"""The device that test_accelerator.py compares with the CPU. Without one, the tests see no GPU."""

# Before the libraries read them: the other tests start from empty caches and never reach a hub.
_HOME = tempfile.TemporaryDirectory(prefix="kgd-tests-")
for _name in ("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_ASSETS_CACHE", "HF_MODULES_CACHE", "HF_METRICS_CACHE"):
    os.environ.pop(_name, None)
os.environ.pop("HF_TOKEN", None)
os.environ.update(HF_HOME=_HOME.name, HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
if ACCELERATOR in (None, "cpu"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["KGD_EMBEDDER"] = "none"

import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402
from tokenizers import ByteLevelBPETokenizer  # noqa: E402
from transformers import (  # noqa: E402
    BartConfig,
    BartForConditionalGeneration,
    BertTokenizer,
    DistilBertConfig,
    DistilBertForSequenceClassification,
    RobertaTokenizer,
    T5Tokenizer,
)

import kgd  # noqa: E402
import kgd_cli  # noqa: E402
from kgd.corpora import load_dialogues  # noqa: E402
from kgd.files import SAMPLE  # noqa: E402
from kgd.retrieval import Collection  # noqa: E402
from kgd.training.barts import train_bart  # noqa: E402
from kgd.training.diffks import build_tokenizer, train_diffks  # noqa: E402
from kgd.training.genks import train_genks  # noqa: E402
from kgd.training.ranker import train_ranker  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests" / "checkpoints" / "format-1"


def within_rounding(replies):
    """For a model read from another file: how its weights are aligned in memory can change a score's last digit."""
    if isinstance(replies, dict):
        return {name: within_rounding(value) for name, value in replies.items()}
    if isinstance(replies, list):
        return list(map(within_rounding, replies))
    return pytest.approx(replies, abs=1e-5) if isinstance(replies, float) else replies


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real corpora in ../shared/data")
    return folder


@pytest.fixture
def sample():
    return [json.loads(line) for line in SAMPLE.read_text().splitlines()]


@pytest.fixture
def write_jsonl(tmp_path):
    def write(records, name="dialogues.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write


@pytest.fixture
def command(capsys):
    """Runs `kgd ...`, and returns its output: parsed with --json, and the error line if `fails`."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = kgd_cli.main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert status == int(fails), err
        if fails:
            return err.splitlines()[-1]
        return json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture(scope="module", params=["memory", "index"])
def new_collection(request, tmp_path_factory):
    def make(embedder):
        if request.param == "memory":
            return Collection(embedder=embedder)
        return Collection.open(tmp_path_factory.mktemp("index"), embedder=embedder)

    return make


@pytest.fixture
def new_process(tmp_path):
    def run(code, *arguments, env=None):
        done = subprocess.run(
            [sys.executable, "-c", code, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=env,
            stdin=subprocess.DEVNULL,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def t5_tokenizer():
    """The sample's words, and single characters. A trained unigram vocabulary would differ from run to run."""
    words = sorted({"yes", "no", *re.findall("[A-Za-z]+", SAMPLE.read_text())})
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.printable.strip(), *(f"▁{word}" for word in words)]
    return T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)


@pytest.fixture(scope="session")
def tiny_bart(tmp_path_factory):
    """Like the real one, it comes with generation settings that GenKS must not inherit."""
    folder = tmp_path_factory.mktemp("bart")
    bpe = ByteLevelBPETokenizer()
    texts = [SAMPLE.read_text(), *[" Select knowledge and reply. Topic: User: Assistant: Title: No knowledge"] * 9]
    bpe.train_from_iterator(
        texts, 1200, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"], show_progress=False
    )
    bpe.save_model(str(folder))
    tokenizer = RobertaTokenizer.from_pretrained(folder)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
    config = BartConfig(
        vocab_size=len(tokenizer),
        d_model=32,
        init_std=0.1,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
    )
    torch.manual_seed(0)
    model = BartForConditionalGeneration(config)
    model.generation_config.update(num_beams=4, no_repeat_ngram_size=3, forced_bos_token_id=0, early_stopping=True)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_ranker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranker")
    words = sorted(set("".join(c if c.isalpha() else " " for c in SAMPLE.read_text().lower()).split()))
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = BertTokenizer(
        vocab={word: index for index, word in enumerate(vocabulary)}, model_input_names=["input_ids", "attention_mask"]
    )
    config = DistilBertConfig(
        vocab_size=len(vocabulary), dim=32, hidden_dim=64, n_layers=2, n_heads=2, num_labels=1, initializer_range=0.2
    )
    torch.manual_seed(0)
    kgd.PassageRanker(DistilBertForSequenceClassification(config), tokenizer).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def genks_folder(tmp_path_factory, tiny_bart, tiny_ranker):
    """An untrained GenKS whose weights are large enough for every input to matter."""
    folder = tmp_path_factory.mktemp("genks")
    torch.manual_seed(0)
    processor = kgd.GenKSProcessor.from_backbone(tiny_bart, num_identifiers=12, max_passage_sentences=3)
    model = kgd.GenKSModel.from_backbone(tiny_bart, processor.identifier_ids)
    for name, parameter in model.named_parameters():
        if name.endswith(("proj.weight", "pointer.weight")):
            torch.nn.init.normal_(parameter, std=0.4)
    model.generation_config.max_new_tokens = 6
    model.ranker = kgd.PassageRanker.from_pretrained(tiny_ranker)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def prior_of(**terms):
    """A calibration that only adds these terms to a model's logits."""
    return kgd.Calibration(terms, {"given": [1, 1], "searched": [1, 1]}, {}, {}, most_read=None)


@pytest.fixture(scope="session")
def citing_folder(tmp_path_factory, genks_folder):
    """The same, with a prior that makes it always cite a sentence, and replies of several words."""
    chat = kgd.load(genks_folder)
    chat.ranker.calibration = prior_of(cites=100)
    chat.model.final_logits_bias[0, chat.processor.tokenizer.encode(" tea", add_special_tokens=False)] = 50
    chat.save_pretrained(folder := tmp_path_factory.mktemp("citing"))
    return folder


@pytest.fixture(scope="session")
def word_tokenizer():
    return build_tokenizer(load_dialogues(SAMPLE)["sample"], vocab_size=160)


@pytest.fixture(scope="session")
def new_diffks(word_tokenizer):
    def make(**settings):
        torch.manual_seed(0)
        sizes = {"vocab_size": len(word_tokenizer), "embedding_size": 10, "encoder_size": 6, "decoder_size": 14}
        model = kgd.DiffKSModel(kgd.DiffKSConfig(**{**sizes, **settings})).eval()
        with torch.no_grad():
            for parameter in model.selector.parameters():
                parameter *= 4
        return model, kgd.DiffKSProcessor(word_tokenizer, history_turns=model.config.history_turns)

    return make


@pytest.fixture(scope="session")
def diffks_folder(tmp_path_factory, new_diffks):
    folder = tmp_path_factory.mktemp("diffks")
    for part in new_diffks(selection="disentangled", history_turns=2):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session", params=["genks", "diffks"])
def checkpoint(request):
    return request.getfixturevalue(f"{request.param}_folder")


@pytest.fixture(scope="session")
def chat(checkpoint):
    return kgd.load(checkpoint, max_new_tokens=6)


@pytest.fixture(scope="session")
def tiny_flags(tiny_bart, tiny_ranker):
    return {
        "genks": ["--model_name_or_path", str(tiny_bart), "--max_reply_tokens", "24"],
        "bart": ["--model_name_or_path", str(tiny_bart), "--max_reply_tokens", "24"],
        "ranker": ["--model_name_or_path", str(tiny_ranker), "--genks", str(tiny_bart)],
        "diffks": ["--encoder_size", "8", "--decoder_size", "8", "--vocab_size", "200"],
    }


@pytest.fixture
def train(tiny_flags, tmp_path):
    def run(script, flags="", *more, data=SAMPLE, output="out"):
        main = {"genks": train_genks, "ranker": train_ranker, "diffks": train_diffks, "bart": train_bart}[script]
        place = ["--dataset_name", data, "--output_dir", tmp_path / output]
        return main([*tiny_flags[script], *map(str, place), *flags.split(), *map(str, more)])

    return run
