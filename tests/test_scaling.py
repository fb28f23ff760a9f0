"""Training gives one result, however it is split, speeded up or interrupted."""

import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from accelerate.commands.config.config_args import load_config_from_file
from conftest import ROOT
from safetensors.torch import load_file
from strategies import with_reply
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModel, TrainerState

import kgd
from kgd.corpora import load_dialogues
from kgd.files import SAMPLE
from kgd.recurrence import BiGRU
from kgd.training.encoding import cache_key

MODELS = {
    "genks": ("genks", ""),
    "genks-lora": ("genks", "--lora_rank 2 --no_balance_losses --gradient_checkpointing"),
    "ranker": ("ranker", "--calibrate"),
    "diffks": ("diffks", "--metric_for_best_model loss --gradient_checkpointing"),
}
STEADY = "--use_cpu --dropout 0 --optim sgd --learning_rate 0.05 --logging_steps 1 --num_train_epochs 2"
RUN_EACH = """
import json, sys
from kgd_cli import main
for argv in json.loads(sys.argv[1]):
    assert main(["train", *argv]) == 0
"""
SHARDED = {
    "genks": MODELS["genks"],
    "genks-lora": MODELS["genks-lora"],
    "ranker": MODELS["ranker"],
    "bf16": ("genks", "--bf16"),
}
FORCE_FSDP = """
from accelerate import DistributedType, PartialState
from accelerate.state import AcceleratorState

def as_on_gpus(state, mixed_precision=None, *args, fsdp_plugin=None, plain=AcceleratorState.__init__, **kwargs):
    plain(state, mixed_precision, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    if fsdp_plugin:
        state.distributed_type = PartialState._shared_state["distributed_type"] = DistributedType.FSDP
        state.fsdp_plugin = fsdp_plugin
        if state.mixed_precision != "no":
            fsdp_plugin.set_mixed_precision(state.mixed_precision)

AcceleratorState.__init__ = as_on_gpus
"""


def weights(folder):
    return load_file(folder / "model.safetensors")


def logged(folder):
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    steady = [name for entry in history for name in entry if not name.endswith(("runtime", "second", "flos"))]
    return {name: [entry[name] for entry in history if name in entry] for name in steady}


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Odd numbers of turns. Many are first turns that use no knowledge or have no reply, so whole batches are."""
    sample = [json.loads(line) for line in (ROOT / "files" / "sample.jsonl").read_text().splitlines()]
    openings = [{**dialogue, "messages": dialogue["messages"][:1]} for dialogue in sample]
    silent = [with_reply(opening, None, []) for opening in openings]
    folder = tmp_path_factory.mktemp("uneven")
    for name, rows in [("train", sample[:2] + silent[:8]), ("validation", sample[2:4] + silent[8:])]:
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def on_two_processes(folder, tiny_flags, uneven, models, prelude="", **env):
    flags = f"{STEADY} --ddp_backend gloo --per_device_train_batch_size 1 --gradient_accumulation_steps 2"
    runs = [
        [script, *tiny_flags[script], *f"{flags} {more} --dataset_name {uneven} --output_dir {name}".split()]
        for name, (script, more) in models.items()
    ]
    (folder / "run.py").write_text(prelude + RUN_EACH)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d"]
    launch += ["--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1", "run.py", json.dumps(runs)]
    done = subprocess.run(launch, cwd=folder, capture_output=True, text=True, timeout=900, env=os.environ | env)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory, tiny_flags, uneven):
    return on_two_processes(tmp_path_factory.mktemp("two"), tiny_flags, uneven, MODELS)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory, tiny_flags, uneven):
    """Our FSDP config, in the variables that `accelerate launch` would set. It shards only on GPUs unless forced."""
    config = yaml.safe_load((ROOT / "examples" / "accelerate" / "fsdp.yaml").read_text())["fsdp_config"]
    env = {
        name.upper(): str(value).lower() if isinstance(value, bool) else str(value) for name, value in config.items()
    }
    folder = tmp_path_factory.mktemp("sharded")
    return on_two_processes(folder, tiny_flags, uneven, SHARDED, FORCE_FSDP, ACCELERATE_USE_FSDP="true", **env)


@pytest.mark.parametrize("name", SHARDED)
def test_a_sharded_model_trains_and_saves_as_a_whole_one_does(train, sharded, uneven, name):
    script, more = SHARDED[name]
    one = train(script, f"{STEADY} {more.removesuffix('--bf16')} --per_device_train_batch_size 4", data=uneven)
    assert list(sharded.glob(f"{name}/checkpoint-*/pytorch_model_fsdp.bin"))
    tolerance = 5e-2 if name == "bf16" else 1e-3
    for metric in ("loss", "eval_loss"):
        assert logged(sharded / name)[metric] == pytest.approx(logged(one)[metric], rel=tolerance)
    load = kgd.PassageRanker.from_pretrained if script == "ranker" else kgd.load
    theirs, ours = (load(folder).model.state_dict() for folder in (sharded / name, one))
    torch.testing.assert_close(theirs, ours, atol=tolerance / 10, rtol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_two_accumulating_processes_train_and_validate_as_one_does(train, two_processes, uneven, name):
    script, more = MODELS[name]
    more = more.removesuffix("--gradient_checkpointing")
    one = train(script, f"{STEADY} {more} --per_device_train_batch_size 4 --per_device_eval_batch_size 3", data=uneven)
    ours, theirs = logged(one), logged(two_processes / name)
    messages = [json.loads(line)["messages"] for line in (uneven / "validation.jsonl").read_text().splitlines()]
    replies = sum(message["role"] == "assistant" for dialogue in messages for message in dialogue)
    assert replies % 2
    assert theirs["eval_turns"] == [replies] * 2
    for metric in ours.keys() - {"epoch"}:
        assert theirs[metric] == pytest.approx(ours[metric], rel=1e-3), metric
    torch.testing.assert_close(weights(two_processes / name), weights(one), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("script", ["genks", "ranker", "diffks"])
def test_bf16_with_a_fused_optimiser_follows_fp32(train, script):
    flags = "--use_cpu --dropout 0 --max_steps 3 --logging_steps 1 --optim adamw_torch_fused"
    plain, half = train(script, flags, output="plain"), train(script, flags, "--bf16")
    assert logged(half)["loss"] != logged(plain)["loss"]
    assert logged(half)["loss"] == pytest.approx(logged(plain)["loss"], rel=0.05)
    assert {tensor.dtype for tensor in weights(half).values()} == {torch.float32}


class WithoutFloat64(TorchDispatchMode):
    """Refuses what Apple's GPUs refuse."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        assert getattr(result, "dtype", None) != torch.float64, operation
        return result


@pytest.mark.parametrize("script", ["genks", "ranker", "diffks"])
def test_training_and_validating_need_no_float64(train, uneven, script):
    with WithoutFloat64():
        output = train(script, "--max_steps 1 --metric_for_best_model loss", data=uneven)
    assert logged(output)["eval_loss"][0] > 0


def test_cudnns_grus_run_outside_autocast_which_would_make_them_fp16(new_diffks, sample, monkeypatch):
    model, processor = new_diffks()
    inputs, forward, autocast = processor(sample[:2], training=True), torch.nn.GRU.forward, {}

    def spy(gru, *arguments):
        autocast[gru] = torch.is_autocast_enabled("cuda")
        return forward(gru, *arguments)

    monkeypatch.setattr(torch.nn.GRU, "forward", spy)
    monkeypatch.setattr(BiGRU, "packs_on", ("cpu",))
    torch.set_autocast_enabled("cuda", True)
    try:
        model(**inputs)
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert autocast == {module: False for module in model.modules() if isinstance(module, torch.nn.GRU)}


def test_fp16_gives_a_near_loss_and_finite_gradients(chat, sample):
    inputs = chat.processor(sample[:3], training=True)
    with torch.autocast("cpu", torch.float16):
        loss = chat.model(**inputs).loss
    gradients = torch.autograd.grad(loss, list(chat.model.parameters()), allow_unused=True)
    assert loss.item() == pytest.approx(chat.model(**inputs).loss.item(), rel=0.02)
    assert all(gradient.isfinite().all() for gradient in gradients if gradient is not None)


def test_sdpa_is_the_default_and_agrees_with_eager_attention(genks_folder, sample):
    chat, eager = kgd.load(genks_folder), AutoModel.from_pretrained(genks_folder, attn_implementation="eager")
    inputs = chat.processor(sample[:3], training=True)
    assert chat.model.config._attn_implementation == "sdpa"
    torch.testing.assert_close(chat.model(**inputs).loss, eager(**inputs).loss, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("script", ["genks", "ranker", "diffks"])
@pytest.mark.parametrize("moment", [3, 4, 5], ids=["in a later epoch", "in the last checkpoint", "in the result"])
def test_a_run_that_dies_while_saving_resumes_to_the_same_weights(train, uneven, monkeypatch, capsys, script, moment):
    flags = "--max_steps 12 --save_steps 3 --per_device_train_batch_size 3 --metric_for_best_model loss"
    flags += " --gradient_accumulation_steps 2 --learning_rate 1e-3" + " --calibrate" * (script == "ranker")
    whole = train(script, flags, data=uneven, output="whole")
    saves = iter(range(1, 99))
    save = TrainerState.save_to_json

    def die_half_way(state, path):
        save(state, path)
        if next(saves) == moment:
            os.truncate(path, 50)
            raise KeyboardInterrupt

    monkeypatch.setattr(TrainerState, "save_to_json", die_half_way)
    with pytest.raises(KeyboardInterrupt):
        train(script, flags, data=uneven)
    resumed = train(script, flags, data=uneven)
    assert f"Resuming from {resumed / f'checkpoint-{3 * (moment - 1)}'}" in capsys.readouterr().err
    torch.testing.assert_close(weights(resumed), weights(whole), atol=0, rtol=0)
    assert logged(resumed)["eval_loss"] == logged(whole)["eval_loss"]


def test_a_killed_process_resumes_to_the_same_weights(train, tiny_flags, uneven, tmp_path, capsys):
    flags = "--lora_rank 2 --max_steps 80 --save_steps 7 --eval_strategy no --per_device_train_batch_size 3"
    argv = [*tiny_flags["genks"], *flags.split(), "--dataset_name", uneven, "--output_dir", tmp_path / "out"]
    with subprocess.Popen([sys.executable, "-um", "kgd_cli", "train", "genks", *argv], stdout=subprocess.PIPE) as run:
        next(line for line in run.stdout if b"'loss'" in line)
        run.send_signal(signal.SIGKILL)
    resumed = train("genks", flags, data=uneven)
    assert "Resuming from" in capsys.readouterr().err
    whole = train("genks", flags, data=uneven, output="whole")
    torch.testing.assert_close(weights(resumed), weights(whole), atol=0, rtol=0)


@pytest.mark.parametrize("script", ["genks", "ranker", "diffks"])
@pytest.mark.parametrize("saving", ["--max_steps 9 --save_steps 1", "--max_steps 1 --save_strategy no"])
def test_a_diverging_run_stops_with_its_cause_and_saves_nothing_broken(train, tmp_path, script, saving):
    with pytest.raises(FloatingPointError, match=r"is no longer finite. Lower --learning_rate \(inf\)"):
        train(script, f"{saving} --eval_strategy no --learning_rate inf")
    assert not list(tmp_path.glob("out/**/*.safetensors"))


def test_a_nan_loss_names_its_part_and_a_broken_start(command, genks_folder, tmp_path):
    chat = kgd.load(genks_folder)
    chat.model.pointer.weight.data[0, 0] = torch.nan
    chat.save_pretrained(tmp_path / "broken")
    flags = ["--model_name_or_path", tmp_path / "broken", "--output_dir", tmp_path / "out"]
    error = command("train", "genks", *flags, fails=True)
    assert "The selection loss is not a number at step 1: the starting model's" in error
    assert "pointer" in error


def test_resuming_from_elsewhere_or_from_nothing_leaves_a_finished_model_alone(train):
    flags = "--max_steps 2 --save_steps 1 --eval_strategy no"
    other, finished = train("diffks", flags, output="other"), train("diffks", flags)
    with pytest.raises(FileExistsError, match="already holds a model"):
        train("diffks", flags, "--resume_from_checkpoint", other / "checkpoint-1")
    with pytest.raises(FileNotFoundError, match="not a whole checkpoint"):
        train("diffks", flags, "--resume_from_checkpoint", finished / "checkpoint-11")
    assert (finished / "trainer_state.json").is_file()
    train("diffks", flags, "--max_steps", 3, "--resume_from_checkpoint", finished / "checkpoint-2")
    assert (finished / "checkpoint-3").is_dir()


def test_weights_without_a_config_are_not_overwritten(train, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "model.safetensors").write_text("mine")
    with pytest.raises(FileExistsError, match="already holds a model"):
        train("diffks", "--max_steps 1")


@pytest.mark.parametrize("script", ["genks", "ranker", "diffks"])
def test_encoded_turns_are_cached_until_a_setting_changes(train, write_jsonl, sample, capsys, script):
    data = write_jsonl([{**dialogue, "id": f"cached {script} {dialogue['id']}"} for dialogue in sample])
    setting = "--max_context_tokens 3" if script == "diffks" else "--max_passage_sentences 2"
    encoded = []
    for number, more in enumerate(["", "--learning_rate 0.1", setting]):
        train(script, f"--max_steps 1 {more}", data=data, output=str(number))
        encoded.append("Encoding training turns" in capsys.readouterr().err)
    assert encoded == [True, False, True]


def test_a_change_to_any_module_that_shapes_examples_changes_the_cache_keys(monkeypatch):
    def keys():
        dialogues = load_dialogues(SAMPLE)["sample"]
        return {dialogues._fingerprint, cache_key(unchanged)}

    unchanged, read = load_dialogues(SAMPLE)["sample"], Path.read_bytes
    before, package = keys(), Path(kgd.__file__).parent
    assert keys() == before
    for name in (
        "modeling_genks",
        "modeling_diffks",
        "turns",
        "corpora/features",
        "files/records",
        "training/ranker",
    ):
        changed = package / f"{name}.py"
        monkeypatch.setattr(Path, "read_bytes", lambda path, changed=changed: read(path) + b"#" * (path == changed))
        assert not keys() & before, name


@pytest.mark.parametrize("script", ["ranker", "diffks"])
def test_loading_batches_in_workers_changes_no_weight(train, script):
    flags = f"{STEADY} --eval_strategy no" + " --negatives 1 --max_passage_sentences 2" * (script == "ranker")
    folders = (train(script, flags, "--dataloader_num_workers", count, output=str(count)) for count in (0, 2))
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in folders), atol=0, rtol=0)


@pytest.mark.parametrize(("name", "kind"), [("gpu", "NO"), ("multi-gpu", "MULTI_GPU"), ("fsdp", "FSDP")])
def test_accelerate_reads_the_configs(name, kind):
    assert load_config_from_file(str(ROOT / "examples" / "accelerate" / f"{name}.yaml")).distributed_type == kind


def test_the_gpu_benchmark_rehearses_on_a_cpu_and_counts_stalls(tiny_flags, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    stalls, benchmark = map(importlib.import_module, ("stalls", "gpu_speed"))
    values = torch.arange(4)
    with stalls.Stalls(torch.device("cpu")) as counted:
        [(values + 1).sum().item(), values.tolist(), values[values > 1], values.view(2, 2)]
    assert (counted.operations, counted.waits.total()) == (5, 3)

    flags = [f"--{script}-flags={' '.join(tiny_flags[script])}" for script in benchmark.SCRIPTS]
    benchmark.main([str(SAMPLE), "--warm-up", "0", "--steps", "1", "--turns", "1", *flags])
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines()[3:6]}
    assert {script: row[-2] != "0" for script, row in rows.items()} == {"diffks": False, "ranker": True, "genks": False}
