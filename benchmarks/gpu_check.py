"""Checks a GPU's results against the CPU's, and then times both models at the papers' sizes. It downloads nothing.

    python benchmarks/gpu_check.py

Weights and tokens are random, in the shapes of Wizard of Wikipedia's turns. An epoch's time is that of its 74,092 turns
at the measured rate, without validation. The exit status is 1 if a check fails.
"""

import argparse
import copy
import sys
from typing import Any

import torch
from measuring import median_seconds
from tabulate import tabulate
from torch import Tensor

import kgd
from kgd.modeling_genks import HISTORY

WOW_TURNS = 74_092
TURNS_A_DIALOGUE, POOL, DISTINCT_A_TURN = 4, 60, 43
REPLY_TOKENS = 24
TOLERANCE = 1e-3

Batch = dict[str, Tensor]


def words(rows: int, width: int, least: int) -> Tensor:
    """Rows of ordinary words, of `least` to `width` each, padded with DiffKS's 0."""
    return torch.randint(4, 200, (rows, width)) * (torch.arange(width) < torch.randint(least, width + 1, (rows, 1)))


def diffks_batch(turns: int) -> Batch:
    sentences = POOL + turns * DISTINCT_A_TURN
    chosen, reply = torch.randint(POOL, (turns, 1)), words(turns, 40, 4)
    return {
        "context_ids": words(turns, 100, 10),
        "knowledge_ids": words(sentences, 40, 12),
        "candidates": torch.stack([torch.randperm(sentences)[:POOL] for _ in range(turns)]),
        "previous": torch.randint(-1, sentences, (turns, 1)),
        "labels": torch.cat([chosen, reply.masked_fill(reply == 0, -100)], dim=1),
    }


def genks_batch(turns: int, first_identifier: int) -> Batch:
    """100 tokens of history, and a passage of five sentences."""
    sentence_ids = torch.cat([torch.full((100,), HISTORY), torch.arange(6).repeat_interleave(26)]).repeat(turns, 1)
    chosen, reply = first_identifier + torch.randint(6, (turns, 1)), torch.randint(4, 200, (turns, REPLY_TOKENS))
    input_ids = torch.randint_like(sentence_ids, 4, 200)
    return {"input_ids": input_ids, "sentence_ids": sentence_ids, "labels": torch.cat([chosen, reply], dim=1)}


def new_models(tiny: bool) -> tuple[kgd.DiffKSModel, kgd.GenKSModel]:
    small = {"vocab_size": 200, "embedding_size": 8, "encoder_size": 8, "decoder_size": 8} if tiny else {}
    size, layers, vocabulary = (32, 1, 200) if tiny else (1024, 12, 50_265)
    sides = {"layers": layers, "attention_heads": 16, "ffn_dim": 4 * size}
    bart = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sides.items()}
    layout = {"vocab_size": vocabulary + 129, "first_identifier_id": vocabulary, "num_identifiers": 128}
    genks = kgd.GenKSModel(kgd.GenKSConfig(d_model=size, **layout, **bart))
    assert genks.pointer is not None
    torch.nn.init.normal_(genks.pointer.weight, std=0.02)
    return kgd.DiffKSModel(kgd.DiffKSConfig(**small)), genks


def moved(batch: Batch, device: torch.device) -> Batch:
    return {name: tensor.to(device) for name, tensor in batch.items()}


def results(model: Any, batch: Batch, device: torch.device) -> Batch:
    model, batch = copy.deepcopy(model).eval().to(device), moved(batch, device)
    for module in model.modules():
        module.training = isinstance(module, torch.nn.GRU)  # cuDNN keeps what backward needs only in training.
    output = model(**batch)
    output.loss.backward()
    gradients = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
    found = {"loss": output.loss, "selection": output.selection_logits.nan_to_num(neginf=0), "gradients": gradients}
    return moved({**found, "tokens": model.generate(**batch, max_new_tokens=8)}, torch.device("cpu"))


def check(name: str, model: Any, batch: Batch, device: torch.device) -> bool:
    ours, expected = results(model, batch, device), results(model, batch, torch.device("cpu"))
    same_tokens = torch.equal(ours.pop("tokens"), expected.pop("tokens"))
    errors = {key: ((ours[key] - value).norm() / value.norm()).item() for key, value in expected.items()}
    passed = same_tokens and all(error < TOLERANCE for error in errors.values())
    details = ", ".join(f"{key} {error:.1e}" for key, error in errors.items())
    print(f"{name}: {'ok' if passed else 'FAILED'}. Relative errors: {details}. The same tokens: {same_tokens}.")
    return passed


def rates(model: Any, batch: Batch, device: torch.device, repeats: int) -> tuple[float, float]:
    """Turns a second in training, and in answering, with bf16 autocast."""
    model, batch = copy.deepcopy(model).to(device), moved(batch, device)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
    length = {"min_new_tokens": REPLY_TOKENS} if isinstance(model, kgd.GenKSModel) else {}

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        torch.get_device_module(device).synchronize()

    @torch.autocast(device.type, torch.bfloat16)
    def answer() -> None:
        model.generate(**batch, max_new_tokens=REPLY_TOKENS, **length).cpu()

    model.eval()
    answering = median_seconds(answer, repeats)
    model.train()
    return len(batch["labels"]) / median_seconds(step, repeats), len(batch["labels"]) / answering


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--tiny", action="store_true", help="rehearse with tiny models")
    arguments = parser.parse_args()
    device = arguments.device
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device. To rehearse: --device cpu --tiny")
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, "with torch", torch.__version__)
    torch.manual_seed(0)
    torch.backends.fp32_precision = "ieee"  # type: ignore[attr-defined]
    diffks, genks = new_models(arguments.tiny)
    first = genks.config.first_identifier_id
    passed = [check("DiffKS", diffks, diffks_batch(4), device), check("GenKS", genks, genks_batch(2, first), device)]
    rows = []
    for scale in (1,) if arguments.tiny else (1, 4, 8):  # The papers' batches, and larger ones.
        for name, model, batch in [
            ("DiffKS", diffks, diffks_batch(8 * TURNS_A_DIALOGUE * scale)),
            ("GenKS", genks, genks_batch(16 * scale, first)),
        ]:
            try:
                training, answering = rates(model, batch, device, arguments.repeats)
                rows.append([name, len(batch["labels"]), training, WOW_TURNS / training / 60, answering])
            except torch.OutOfMemoryError:
                print(f"{name}: {len(batch['labels'])} turns do not fit.")
    headers = ["", "turns a batch", "trained a second", "minutes an epoch", "answered a second"]
    print(tabulate(sorted(rows), headers, floatfmt=".1f"))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
