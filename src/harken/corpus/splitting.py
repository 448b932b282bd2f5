"""Splitting a corpus into train, dev and test sets that have no speaker in common."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import xxhash

from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import ConfigError, DataError
from harken.redaction import redacted

PARTS = "train", "dev", "test"

log = logging.getLogger(__name__)


def shares_of(split: Sequence[float]) -> dict[str, float]:
    """Each part's share as a fraction. A part whose share is 0 is left out."""
    if len(split) != 3 or not all(0 <= each < math.inf for each in split) or not split[0]:
        raise ConfigError(f"split is {split}. Give the shares of train, dev and test: 90,5,5.")
    return {part: each / sum(split) for part, each in zip(PARTS, split, strict=True) if each}


def _group_of(utterance: Utterance) -> str:
    """What must stay in one part: a speaker, or else the segments of one recording."""
    if utterance.speaker:
        return f"speaker {utterance.speaker}"
    is_segment = utterance.start is not None and isinstance(utterance.source, Path)
    return f"file {Path(str(utterance.source)).name}" if is_segment else f"id {utterance.id}"


def assign(
    items: Iterable[Utterance | Problem], shares: dict[str, float], where: object
) -> Callable[[Utterance | Problem], str]:
    """Return a function that gives an item's part. The shares count utterances."""
    sizes, model_labelled = Counter[str](), set[str]()
    for item in items:
        if isinstance(item, Utterance):
            sizes[_group_of(item)] += 1
            if item.is_model_labelled:
                model_labelled.add(_group_of(item))
    if len(sizes) < len(shares):
        raise DataError(
            f"{where} has {len(sizes)} speakers or recordings, too few for {len(shares)} sets. "
            "Ask for fewer, or leave the speakers out of the corpus."
        )
    if not all(group.startswith("speaker") for group in sizes):
        log.warning(
            "%s does not name every speaker, so one may be in several sets", redacted(where)
        )
    free = sorted(sizes, key=lambda group: xxhash.xxh3_64_intdigest(ascii(group).encode()))
    parts_left = len(shares)  # each of them needs at least one of the free groups
    # A test on a model's own words would flatter it, so those go to train if they can.
    if model_labelled and len(sizes) - len(model_labelled) >= len(shares) - 1:
        free = [group for group in free if group not in model_labelled]
        parts_left -= 1
    elif model_labelled:
        log.warning(
            "%s has too few transcripts of your own, so model-labelled ones are held out too",
            redacted(where),
        )
    held_out: dict[str, str] = {}
    for part in reversed(list(shares)[1:]):
        parts_left -= 1
        room, taken = shares[part] * sizes.total(), list[str]()
        for group in free:
            # A group is taken if that brings the part nearer to its share.
            if sizes[group] < 2 * room and len(free) - len(taken) > parts_left:
                room -= sizes[group]
                taken.append(group)
        held_out |= dict.fromkeys(taken or [min(free, key=sizes.__getitem__)], part)
        free = [group for group in free if group not in held_out]
    return lambda item: (
        held_out.get(_group_of(item), "train") if isinstance(item, Utterance) else "train"
    )
