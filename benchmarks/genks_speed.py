"""Times the starter's turn on a CPU, beside plain `generate` and CTranslate2, on real Wizard of Wikipedia turns.

    pip install ctranslate2
    python benchmarks/genks_speed.py WOW_FOLDER

The engines take each turn in rotation, so that a noisy machine treats them alike. CTranslate2 has no pointer or focus:
it runs the same merged weights on the same input, from the same identifier, for as many tokens as `generate` wrote.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from diffks_speed import load_turns
from measuring import peak_gigabytes, timed
from tabulate import tabulate
from tqdm.auto import tqdm
from transformers import BartConfig, BartForConditionalGeneration

import kgd

PLAIN, PEER = "plain generate", "CTranslate2 int8"
PAUSE = 0.25
"""Seconds for one engine's threads to stop spinning before the next engine starts."""

Engine = Callable[[dict[str, Any], Any], list[int]]


class FirstToken:
    """A streamer. Its first call brings the identifier, and its second the reply's first token."""

    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def put(self, _: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        self.seconds = self.times[2] - self.times[0]


def convert(chat: kgd.KnowledgeGroundedDialoguePipeline, folder: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    settings = {name: getattr(chat.model.config, name) for name in BartConfig.__annotations__}
    bart = BartForConditionalGeneration(BartConfig(**settings, normalize_before=False))
    bart.load_state_dict({name: chat.model.state_dict()[name] for name in bart.state_dict()})
    for part in (bart, chat.processor.tokenizer):
        part.save_pretrained(folder / "bart")
    TransformersConverter(str(folder / "bart")).convert(str(folder / "int8"), quantization="int8")


def peer_engine(folder: Path, tokenizer: Any) -> Engine:
    from ctranslate2 import Translator

    translator = Translator(str(folder / "int8"), compute_type="int8", intra_threads=torch.get_num_threads())

    def run(turn: dict[str, Any], streamer: FirstToken) -> list[int]:
        source, written = map(tokenizer.convert_ids_to_tokens, (turn["input_ids"][0].tolist(), turn["plain"][1:]))
        lengths = {"min_decoding_length": len(written), "max_decoding_length": len(written)}
        [result] = translator.translate_batch([source], [written[:1]], beam_size=1, callback=streamer.put, **lengths)
        streamer.end()
        return [turn["plain"][0], *tokenizer.convert_tokens_to_ids(result.hypotheses[0])]

    return run


def own_engines(chat: kgd.KnowledgeGroundedDialoguePipeline) -> dict[str, Engine]:
    def inputs(turn: dict[str, Any]) -> Any:
        return {name: value for name, value in turn.items() if name != "plain"}

    def through_pipeline(fast: bool) -> Engine:
        @torch.no_grad()
        def run(turn: dict[str, Any], streamer: FirstToken) -> list[int]:
            logits, write = chat._scorer(fast).score(inputs(turn), streamer=streamer)
            return write(torch.tensor([0]), logits.argmax(-1))[0].tolist()

        return run

    return {
        PLAIN: lambda turn, streamer: chat.model.generate(**inputs(turn), streamer=streamer)[0].tolist(),
        "default": through_pipeline(False),
        "fast": through_pipeline(True),
    }


def peak_memory(name: str, turns: list[dict[str, Any]], folder: Path) -> float:
    """Of a new process that loads one engine and answers a few turns."""
    if name == PEER:
        engine = peer_engine(folder, kgd.GenKSProcessor.from_pretrained(kgd.resolve("starter")).tokenizer)
    else:
        engine = own_engines(kgd.load(device="cpu"))[name]
    for turn in turns:
        engine(turn, FirstToken())
    return peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--turns", type=int, default=32)
    arguments = parser.parse_args()
    # A child inherits its parent's peak, so they come from a server that starts while this process is still small.
    processes = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, processes) as pool:
        pool.submit(int).result()

    chat, scratch = kgd.load(device="cpu"), tempfile.TemporaryDirectory()
    convert(chat, folder := Path(scratch.name))
    engines = own_engines(chat) | {PEER: peer_engine(folder, chat.processor.tokenizer)}
    dialogues = list(map(kgd.validate_dialogue, load_turns(arguments.folder, arguments.turns)))
    seconds: dict[str, list[float]] = defaultdict(list)
    first: dict[str, list[float]] = defaultdict(list)
    tokens: dict[str, list[list[int]]] = defaultdict(list)
    turns: list[dict[str, Any]] = []
    passages = []
    for dialogue in tqdm([dialogues[0], *dialogues]):  # The first is a warm-up.
        dialogue["messages"][-1]["content"] = None
        for name in ("fast", "default"):
            time.sleep(PAUSE)
            (_, inputs), taken = timed(chat.preprocess, [dialogue], courtesies=False, fast=name == "fast")
            seconds[f"ranking {name}"].append(taken)
        turns.append(turn := dict(inputs))
        passages.append(len(inputs.turns[0].ranking))
        for name, engine in engines.items():
            time.sleep(PAUSE)
            written, taken = timed(engine, turn, streamer := FirstToken())
            turn.setdefault("plain", written)
            seconds[name].append(taken)
            first[name].append(streamer.seconds)
            tokens[name].append(written)

    mean = {name: statistics.mean(values[1:]) for name, values in seconds.items()}
    rows = []
    for name in engines:
        with ProcessPoolExecutor(1, processes) as pool:
            peak = pool.submit(peak_memory, name, turns[1:4], folder).result()
        same = sum(ours == turn["plain"] for ours, turn in zip(tokens[name][1:], turns[1:], strict=True))
        length = statistics.mean(len(written) - 1 for written in tokens[name][1:])
        rows.append([name, mean[name], mean[PLAIN] / mean[name], statistics.mean(first[name][1:]), peak, length, same])
    read = statistics.mean(turn["input_ids"].shape[1] for turn in turns[1:])
    print(f"{len(dialogues)} turns of {read:.0f} tokens, from {statistics.mean(passages[1:]):.1f} passages each")
    headers = ["", "seconds", "times faster", "first token", "peak GB", "tokens out", "same tokens"]
    print(tabulate(rows, headers, floatfmt=".2f"))
    for name in ("default", "fast"):
        ranking = mean[f"ranking {name}"]
        print(f"ranking, {name}: {ranking:.2f} s, {ranking / (ranking + mean[name]):.0%} of a turn")


if __name__ == "__main__":
    main()
