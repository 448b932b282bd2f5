"""Sharing a corpus out into train, dev and test sets that have no speaker in common."""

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
    """Of the parts that get any."""
    if len(split) != 3 or not all(0 <= each < math.inf for each in split) or not split[0]:
        raise ConfigError(f"split is {split}. Give the shares of train, dev and test: 90,5,5.")
    return {part: each / sum(split) for part, each in zip(PARTS, split, strict=True) if each}


def _group_of(utterance: Utterance) -> str:
    """Without a speaker, at least the segments of one recording stay together."""
    if utterance.speaker:
        return f"speaker {utterance.speaker}"
    is_segment = utterance.start is not None and isinstance(utterance.source, Path)
    return f"file {Path(str(utterance.source)).name}" if is_segment else f"id {utterance.id}"


def assign(
    items: Iterable[Utterance | Problem], shares: dict[str, float], where: object
) -> Callable[[Utterance | Problem], str]:
    """Gives a function from an item to its part. Shares count utterances."""
    sizes, guessed = Counter[str](), set[str]()
    for each in (each for each in items if isinstance(each, Utterance)):
        sizes[_group_of(each)] += 1
        if each.is_model_labelled:
            guessed.add(_group_of(each))
    if len(sizes) < len(shares):
        raise DataError(
            f"{where} has {len(sizes)} speakers or recordings, too few for {len(shares)} sets. "
            "Ask for fewer, or leave the speakers out of the corpus."
        )
    if not all(group.startswith("speaker") for group in sizes):
        log.warning(
            "%s does not name every speaker, so one may be in several sets", redacted(where)
        )
    total, held = sizes.total(), dict[str, str]()
    free = sorted(sizes, key=lambda group: xxhash.xxh3_64_intdigest(ascii(group).encode()))
    # A test on a model's own words would flatter it.
    if keeps_apart := bool(guessed) and len(sizes) - len(guessed) >= len(shares) - 1:
        free = [group for group in free if group not in guessed]
    elif guessed:
        log.warning(
            "%s has too few transcripts of your own, so model-labelled ones are held out too",
            redacted(where),
        )
    for later, part in reversed([*enumerate(shares)][1:]):
        room, taken = shares[part] * total, list[str]()
        for group in free:
            if sizes[group] < 2 * room and len(free) + keeps_apart - len(taken) > later:
                room -= sizes[group]
                taken.append(group)
        held |= dict.fromkeys(taken or [min(free, key=sizes.__getitem__)], part)
        free = [group for group in free if group not in held]
    return lambda item: (
        held.get(_group_of(item), PARTS[0]) if isinstance(item, Utterance) else PARTS[0]
    )
