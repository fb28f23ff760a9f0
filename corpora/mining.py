"""Pools for data that records only the sentence each reply used."""

import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..dialogue_kgd import Dialogue, Document, Knowledge
from ..overlap_kgd import sentence_key
from ..turns_kgd import all_turns
from .bm25 import Bm25Index
from .sources import Reader

_QUERY_MESSAGES = 3


def with_mined_pools(read: Reader, negatives: int, seed: int) -> Iterator[Dialogue]:
    """Gives each labelled turn that has no pool one of `negatives + 1` sentences from the same split's labels.

    The negatives are BM25's best for the conversation so far, which never includes the turn's reply or label. A pool
    is shuffled, and is the same size with a gold sentence or without.
    """
    bank: dict[str, Knowledge] = {}
    for dialogue in read():
        for message in dialogue["messages"]:
            for entry in message["knowledge"] or []:
                bank.setdefault(sentence_key(entry["sentence"]), entry)
    if not bank:
        raise ValueError("Pools are mined from the sentences that labels name, and no turn has one.")
    keys = list(bank)
    index = Bm25Index([f"{entry['title']} {entry['sentence']}" for entry in bank.values()])
    generator = random.Random(seed)
    for dialogue in read():
        for turn in all_turns(dialogue):
            if turn.pool or turn.message["knowledge"] is None:
                continue
            query = " ".join([turn.topic, *(message["content"] or "" for message in turn.history[-_QUERY_MESSAGES:])])
            # Ties are broken at random, or turns with an empty query would all get the split's first sentences.
            ties = np.random.default_rng(generator.getrandbits(32)).random(len(keys))
            gold = sorted(turn.gold())
            others = (keys[row] for row in np.lexsort((ties, -index.scores(query))) if keys[row] not in gold)
            pool = [bank[key] for key in [*gold, *islice(others, max(0, negatives + 1 - len(gold)))]]
            generator.shuffle(pool)
            turn.message["documents"] = _by_title(pool)
        yield dialogue


def _by_title(pool: list[Knowledge]) -> list[Document]:
    sentences = defaultdict(list)
    for entry in pool:
        sentences[entry["title"]].append(entry["sentence"])
    return [Document(title=title, sentences=texts) for title, texts in sentences.items()]
