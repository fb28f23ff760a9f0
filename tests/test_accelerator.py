"""An accelerator's results in each precision, against the CPU's in fp32: `make test-gpu`."""

import copy
import json
import math

import numpy as np
import pytest
import torch
from conftest import ACCELERATOR
from safetensors.torch import load_file
from strategies import before_each_reply
from test_barts import flags  # noqa: F401
from test_skt import tiny_bert  # noqa: F401
from tiny_language_models import FAMILIES, tiny_language_model
from torch.nn.modules.module import register_module_forward_hook

import kgd
import kgd_cli
from kgd.backends.devices import choose_device
from kgd.files import SAMPLE
from kgd.retrieval.embedding import TransformerEmbedder
from kgd_cli.flags.models import TRAINERS

pytestmark = pytest.mark.skipif(not ACCELERATOR, reason="run by `make test-gpu`; with DEVICE=cpu it rehearses")

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
TOLERANCES = {"fp32": 5e-3, "bf16": 0.15, "fp16": 0.03}
"""Of a tensor's norm. cuDNN's GRUs multiply in TF32 even in fp32."""
CPU = torch.device("cpu")
DRAWS_AT_RANDOM = ("postks", "rag", "skt")
"""In training, by a Gumbel softmax or by a BERT's dropout. Each device has a generator of its own."""


@pytest.fixture(scope="module")
def device():
    return choose_device(ACCELERATOR)


@pytest.fixture(params=DTYPES)
def precision(request):
    return request.param


@pytest.fixture
def computed():
    """The kinds of device, and the dtypes, that linear layers have given since it was last cleared."""
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Linear):
            seen.add((output.device.type, output.dtype))

    with register_module_forward_hook(note):
        yield seen


def autocast(device, precision):
    return torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32")


def assert_near(ours, expected, precision):
    ours, expected = (torch.as_tensor(each).detach().cpu().float() for each in (ours, expected))
    assert torch.equal(finite := expected.isfinite(), ours.isfinite())
    assert (ours - expected)[finite].norm() <= TOLERANCES[precision] * expected[finite].norm()


@pytest.fixture(scope="module")
def language_models(tiny_bart, tmp_path_factory):
    folder = tmp_path_factory.mktemp("language-models")
    return {family: tiny_language_model(family, tiny_bart, folder) for family in FAMILIES}


@pytest.fixture(scope="module", params=["genks", "diffks", *FAMILIES])
def model_and_processor(request, tiny_bart, new_diffks, language_models):
    """Not `genks_folder`, whose weights are made so large that they magnify any rounding."""
    if request.param == "diffks":
        return new_diffks()
    torch.manual_seed(0)
    if backbone := language_models.get(request.param):
        processor = kgd.GenKSLMProcessor.from_backbone(backbone)
        model = kgd.GenKSLMModel.from_backbone(backbone, processor.identifier_ids)
    else:
        processor = kgd.GenKSProcessor.from_backbone(tiny_bart)
        model = kgd.GenKSModel.from_backbone(tiny_bart, processor.identifier_ids)
    torch.nn.init.normal_(model.pointer.weight, std=0.1)
    return model, processor


def test_a_models_scores_loss_and_gradients(model_and_processor, sample, device, precision, computed):
    start, processor = model_and_processor

    def results(device, precision):
        model, inputs = copy.deepcopy(start).to(device), processor(sample[:4], training=True).to(device)
        for module in model.modules():
            module.training = isinstance(module, torch.nn.GRU)  # cuDNN keeps what backward needs only in training.
        with autocast(device, precision):
            output = model(**inputs)
        output.loss.backward()
        gradients = [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
        return output.selection_logits, output.reply_log_probs, output.loss, torch.cat(gradients)

    found = results(device, precision)
    assert (device.type, DTYPES[precision]) in computed
    for ours, expected in zip(found, results(CPU, "fp32"), strict=True):
        assert_near(ours, expected, precision)


@pytest.fixture(scope="module")
def training(tmp_path_factory, tiny_flags, flags, tiny_bert, tiny_ranker, language_models):  # noqa: F811
    """Trains a system once for each set of flags, and gives its folder and its log."""
    done = {}

    def run(system, *more):
        if (system, more) not in done:
            script, *own = system.format(encoder=tiny_ranker, **language_models).split()
            start = [flag for flag in flags[script][2:] if flag != "--use_cpu"] if script in flags else None
            start = start or [*tiny_flags.get(script, tiny_flags["diffks"]), "--dataset_name", str(SAMPLE)]
            start += ["--bert", str(tiny_bert)] * (script == "skt")
            steady = "--dropout 0 --optim sgd --learning_rate 1e-3 --logging_steps 1 --metric_for_best_model loss"
            steady += (
                " --per_device_train_batch_size 2 --eval_steps 99 --max_reply_tokens 8" if script != "ranker" else ""
            )
            folder = tmp_path_factory.mktemp(script)
            assert (
                kgd_cli.main(["train", script, *start, *steady.split(), *own, *more, "--output_dir", str(folder)]) == 0
            )
            done[system, more] = folder, json.loads((folder / "trainer_state.json").read_text())["log_history"]
        return done[system, more]

    return run


@pytest.mark.parametrize(
    "system",
    [
        *TRAINERS,
        "genks --lora_rank 2",
        "genks --model_name_or_path {llama} --lora_rank 2",
        "genks --model_name_or_path {t5}",
        "diffks --sentence_encoder {encoder}",
        "ranker --lora_rank 2",
        "ranker --model_name_or_path {t5} --lora_rank 2",
        "skt --selection_only --gradient_checkpointing",
    ],
)
def test_a_script_trains_validates_and_saves(training, device, precision, computed, system):
    if device == CPU and precision == "fp16":
        pytest.skip("fp16's gradient scaling needs a GPU")
    steps = ("--max_steps", "24" if precision == "fp16" else "2")  # Its first steps are skipped, to find their scale.
    mixed = ["--bf16", str(precision == "bf16"), "--fp16", str(precision == "fp16")]
    folder, log = training(system, *steps, *mixed, "--use_cpu", str(device == CPU))
    assert (device.type, DTYPES[precision]) in computed
    on_cpu, expected = training(system, *steps, "--use_cpu")
    if system.startswith(DRAWS_AT_RANDOM) and device != CPU:
        log, expected = ([entry for entry in each if "eval_loss" in entry] for each in (log, expected))
    for name in {"loss", "grad_norm", "eval_loss"} & {name for entry in expected for name in entry}:
        pairs = [(ours[name], theirs[name]) for ours, theirs in zip(log, expected, strict=True) if name in theirs]
        pairs = [pair for pair in pairs if name != "grad_norm" or math.isfinite(pair[0])]
        assert pairs, "No step had finite gradients."
        assert_near(*zip(*pairs, strict=True), precision)
    weights = [load_file(each / "model.safetensors") for each in (folder, on_cpu)]
    torch.testing.assert_close(*weights, atol=TOLERANCES[precision], rtol=0)


@pytest.fixture(scope="module")
def genks_lm_folder(training):
    return training("genks --model_name_or_path {llama}", "--max_steps", "2", "--use_cpu")[0]


@pytest.mark.parametrize("name", ["genks_folder", "citing_folder", "genks_lm_folder", "diffks_folder", "tiny_ranker"])
def test_the_pipeline_selects_and_replies(request, sample, device, precision, computed, name):
    folder, turns = request.getfixturevalue(name), [past for each in sample[:2] for past, _ in before_each_reply(each)]
    options = {"num_candidates": 99, "courtesies": False}
    found = kgd.load(folder, device=device, dtype=DTYPES[precision])(turns, **options)
    assert (device.type, DTYPES[precision]) in computed
    for ours, expected in zip(found, kgd.load(folder, device="cpu")(turns, **options), strict=True):
        scores, wanted = (
            {each["sentence"]: each["score"] for each in reply["candidates"]} for reply in (ours, expected)
        )
        assert scores == pytest.approx(wanted, abs=TOLERANCES[precision])
        assert isinstance(ours["content"], str)
        if precision == "fp32":
            assert ours["content"] == expected["content"]


def test_the_embedders_vectors(tiny_ranker, sample, device, precision, computed):
    texts = [message["content"] for message in sample[0]["messages"]]
    with autocast(device, precision):
        ours = TransformerEmbedder(tiny_ranker, device).embed_passages(texts)
    assert (device.type, DTYPES[precision]) in computed and ours.dtype == np.float32
    assert_near(ours, TransformerEmbedder(tiny_ranker).embed_passages(texts), precision)
