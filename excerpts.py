"""From each sentence's chance of holding the answer to an excerpt: one place, which can be read by itself."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise

from .configuration_kgd import Calibration
from .turns import COLONS, NO_KNOWLEDGE, Sentence, sentence_key

_MOST_WORDS = 140
"""An excerpt gains no further group that would make it longer."""
_MOST_GROUPS, _REACH = 10, 100
"""How many groups on either side it can gain, and how many sentences are looked through for them."""
_LONGEST_PROCEDURE = 400
"""A longer numbered list is a run of clauses or of topics, and is cited a passage at a time."""
_STEP = re.compile(r"\(?(\d{1,3})[.)] ")
_MOST_RIVALS = 2
_CLOSE_RIVAL = 0.25
"""A rival place has at least this share of the excerpt's chance."""

Group = list[Sentence]
"""Consecutive sentences that are cited whole or not at all."""


def size(sentences: Iterable[Sentence]) -> int:
    return sum(len(sentence.text.split()) for sentence in sentences)


def opening_word(text: str) -> str:
    """With any comma after it. Two words before a comma count as one, as in "For example,"."""
    return "".join(re.findall(r"^[^\W\d]+(?: [^\W\d]+,|,?)", text.lower()))


def leads_in(sentence: Sentence) -> bool:
    return sentence.text.endswith(COLONS)


def stretches(pool: Sequence[Sentence]) -> list[list[Sentence]]:
    """Sentences that stand together in one section. A search can hand on several passages of one."""
    found: list[list[Sentence]] = []
    for before, sentence in pairwise([NO_KNOWLEDGE, *sorted(pool, key=lambda sentence: sentence.place)]):
        if found and sentence.is_near(before):
            found[-1].append(sentence)
        else:
            found.append([sentence])
    return found


def _stretch_of(sentence: Sentence, pool: Sequence[Sentence]) -> list[Sentence]:
    return next(stretch for stretch in stretches(pool) if sentence in stretch)


def sentence_groups(stretch: Sequence[Sentence]) -> list[Group]:
    """A row, a sentence of prose, or one with the items and code that it leads into. A procedure is one group."""
    groups: list[Group] = []
    for before, sentence in pairwise([NO_KNOWLEDGE, *stretch]):
        is_listed = sentence.kind in ("item", "code") and before.kind != "row" and sentence.document == before.document
        if groups and (is_listed or leads_in(before) or (before.kind == "code" and sentence.text[0].islower())):
            groups[-1].append(sentence)
        else:
            groups.append([sentence])
    return [group for parts in _by_list(groups) for group in _joined_if_short(parts)]


def _steps(sentences: Iterable[Sentence]) -> list[int]:
    return [int(step[1]) for sentence in sentences if sentence.kind == "item" and (step := _STEP.match(sentence.text))]


def _by_list(groups: Sequence[Group]) -> list[list[Group]]:
    """Gathers the parts of each list. Between two steps there can be a note, and anywhere the end of a passage."""
    lists: list[list[Group]] = []
    last_steps: dict[int, int] = {}
    for group in groups:
        steps, before = _steps(group), lists[-1][-1] if lists else [NO_KNOWLEDGE]
        start = next((last_steps[step - 1] for step in steps[:2] if step - 1 in last_steps), len(lists))
        if steps[:1] == [1] and start < len(lists) and not _is_repeat(group[0], lists[start][-1]):
            start = len(lists)
        goes_on = group[0].kind == "item" or _is_repeat(group[0], before)
        if start == len(lists) and before[-1].kind == "item" and goes_on and steps[:1] != [1]:
            start -= 1
        lists[start:] = [[*(part for parts in lists[start:] for part in parts), group]]
        last_steps = {steps[-1]: start} if steps else last_steps
    return lists


def _joined_if_short(parts: Sequence[Group]) -> Sequence[Group]:
    whole = [sentence for part in parts for sentence in part]
    return [whole] if size(whole) <= (_LONGEST_PROCEDURE if _steps(whole) else _MOST_WORDS) else parts


def _is_repeat(sentence: Sentence, earlier: Iterable[Sentence]) -> bool:
    """A passage that goes on with a list opens with that list's lead-in again."""
    return not sentence.start and any(sentence_key(other.text) == sentence_key(sentence.text) for other in earlier)


def without_repeats(sentences: Sequence[Sentence]) -> list[Sentence]:
    return [sentence for place, sentence in enumerate(sentences) if not _is_repeat(sentence, sentences[:place])]


def excerpt(pool: Sequence[Sentence], chances: Mapping[Sentence, float], calibration: Calibration) -> list[Sentence]:
    """The likeliest sentence's group, and the groups on either side whose chance pays for their words."""
    stretch = _stretch_of(likeliest := max(chances, key=chances.__getitem__), pool)
    place = stretch.index(likeliest)
    groups = sentence_groups(stretch[max(0, place - _REACH) : place + _REACH])
    best = next(row for row, group in enumerate(groups) if likeliest in group)
    sizes = list(map(size, groups))
    worth = [sum(chances.get(each, 0) for each in group) - calibration.word_cost * size(group) for group in groups]
    is_sure = min(1, sum(chances.get(sentence, 0) for sentence in groups[best])) > calibration.sure
    near = [best] if is_sure else range(max(0, best - _MOST_GROUPS), min(len(groups), best + _MOST_GROUPS))
    firsts = {_readable_start(groups, row, calibration.leaning_words) for row in near if row <= best}
    spans = [slice(first, last + 1) for first in sorted(firsts) for last in near if last >= best]
    least = slice(max(firsts), best + 1)
    short: list[slice] = [least, *(span for span in spans if sum(sizes[span]) <= _MOST_WORDS)]
    span = short[max(range(len(short)), key=lambda row: sum(worth[short[row]]))]
    return [sentence for group in groups[span] for sentence in group]


def _readable_start(groups: Sequence[Group], row: int, leaning_words: Collection[str]) -> int:
    """A sentence that opens with a word such as "However" brings the one before it."""
    start = row
    while start and groups[start][0].kind == "prose" and opening_word(groups[start][0].text) in leaning_words:
        if size(sentence for group in groups[start - 1 : row + 1] for sentence in group) > _MOST_WORDS:
            break
        start -= 1
    return start


def rivals(pool: Sequence[Sentence], cited: Sequence[Sentence], chances: Mapping[Sentence, float]) -> list[Sentence]:
    """The best sentence of each other place that comes close."""
    said, least = {sentence_key(each.text) for each in cited}, _CLOSE_RIVAL * sum(chances.get(s, 0) for s in cited)
    found = []
    for stretch in stretches(pool):
        best = max(stretch, key=lambda sentence: chances.get(sentence, 0))
        chance = sum(chances.get(sentence, 0) for sentence in stretch)
        if chance > least and cited[0] not in stretch and sentence_key(best.text) not in said:
            found.append((chance, best))
    distinct = {sentence_key(best.text): best for _, best in sorted(found, key=lambda rival: -rival[0])}
    return list(distinct.values())[:_MOST_RIVALS]


def going_on(pool: Sequence[Sentence], last: Sentence, said: Collection[str], words: int) -> list[Sentence]:
    """About so many `words` from the section of the `last` sentence cited: the next that have not been `said`."""
    stretch = _stretch_of(last, pool)
    groups = sentence_groups(stretch[stretch.index(last) + 1 :][:_REACH])
    more: list[Sentence] = []
    for group in groups:
        if size(more) < words and any(sentence_key(sentence.text) not in said for sentence in group):
            more += [sentence for sentence in group if sentence_key(sentence.text) not in said]
    return without_repeats(more)
