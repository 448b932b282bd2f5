"""The rows of a report's list of utterances, and their sound."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from harken.audio import blocks
from harken.audio.samples import to_mono
from harken.corpus.clips import ClipLoader
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import UtteranceError
from harken.pages import media
from harken.text.scoring import align

Audio = int | Literal["all"]  # the number of utterances whose sound a page is to hold
Sound = tuple[str, str]  # its URL, and a note


class Row(NamedTuple):
    """`pairs` are its words as they were compared, and `score` is an alignment's."""

    utterance: Utterance
    heard: str
    pairs: list[tuple[str, str]]
    score: float | None = None

    @property
    def edits(self) -> str:
        return "".join(
            "=" if a == b else "i" if not a else "s" if b else "d" for a, b in self.pairs
        )


def pairs_of(said: Sequence[str], heard: Sequence[str]) -> list[tuple[str, str]]:
    return list(zip(said, heard, strict=True)) if said == heard else align(said, heard)


def listing(rows: Sequence[Row], folder: Path, audio: Audio) -> dict[str, Any]:
    """For `listing.html` in `folder`. The worst rows get their sound first."""
    edits = [row.edits for row in rows]
    badness = [
        own.count("=") - len(own) if row.score is None else row.score
        for row, own in zip(rows, edits, strict=True)
    ]
    worst = sorted(range(len(rows)), key=badness.__getitem__)[: None if audio == "all" else audio]
    sounds = sounds_of([row.utterance for row in rows], worst, folder)
    found = []
    for row, own, sound in zip(rows, edits, sounds, strict=True):
        texts = row.utterance.text, row.heard
        sides = (" ".join(filter(None, (pair[side] for pair in row.pairs))) for side in (0, 1))
        compared = [
            None if words == text else words for words, text in zip(sides, texts, strict=True)
        ]
        found.append(
            [row.utterance.id, row.utterance.speaker, *texts, own, compared, row.score, sound]
        )
    has_scores = any(row.score is not None for row in rows)
    return {"rows": found, "about_sound": about_sound(sounds), "has_scores": has_scores}


def sounds_of(
    utterances: Sequence[Utterance], held: Sequence[int], folder: Path
) -> list[Sound | None]:
    """The page holds those at the places `held`, and leads to the others' own files."""
    links, loader = media.Links(folder), ClipLoader()
    found: list[Sound | None] = []
    for each in utterances:
        if not isinstance(each.source, Path):
            found.append(None)
            continue
        end = each.start + each.duration if each.start is not None and each.duration else None
        note = "" if each.channel is None else "All channels are played. "
        found.append((media.link(links.relative(each.source), each.start, end), note))
    for at in sorted(held):  # so that a recording is decoded once
        found[at] = _embedded(loader, utterances[at])
    return found


def about_sound(sounds: Sequence[Sound | None]) -> str:
    held = sum(url.startswith("data:") for url, _ in filter(None, sounds))
    text = "This page holds no audio; --audio puts some in."
    if held:
        text = f"This page holds the audio of {held:,} of the utterances, so share it with care."
    if held < sum(map(bool, sounds)):
        which = "the others from your own files" if held else "your own files"
        text += f" It plays {which}, while they stay where they are."
    return text


def _embedded(loader: ClipLoader, utterance: Utterance) -> Sound | None:
    if isinstance(utterance.source, Path) and utterance.start is None:
        with contextlib.suppress(UtteranceError), blocks.opened(utterance.source) as recording:
            wanted, taken = media.MOST_SECONDS * recording.rate, []
            for block in blocks.mono(recording, utterance.heard_channel):
                taken.append(block)
                if (wanted := wanted - len(block)) < 0:
                    break
            return _sound(np.concatenate(taken), recording.rate)
    clip = loader.load(utterance)
    if isinstance(clip, Problem) or clip.feature_size:
        return None
    return _sound(to_mono(clip.samples), clip.rate)


def _sound(samples: np.ndarray, rate: int) -> Sound:
    is_cut = len(samples) > media.MOST_SECONDS * rate
    return media.sound(samples, rate), f"Only its first {media.MOST_SECONDS} s. " * is_cut
