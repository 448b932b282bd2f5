"""The rows of a report's list of utterances, and their audio clips."""

import contextlib
import itertools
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

AudioCount = int | Literal["all"]  # the number of utterances whose audio a page embeds
AudioClip = tuple[str, str]  # a URL, and a note to show beside the player


class Row(NamedTuple):
    """An utterance's result. `pairs` are its aligned words, and `score` is a forced alignment's."""

    utterance: Utterance
    hypothesis: str
    pairs: list[tuple[str, str]]
    score: float | None = None


def _edit(ref: str, hyp: str) -> str:
    if ref and hyp:
        return "=" if ref == hyp else "s"
    return "d" if ref else "i"


def pairs_of(ref: Sequence[str], hyp: Sequence[str]) -> list[tuple[str, str]]:
    return list(zip(ref, hyp, strict=True)) if ref == hyp else align(ref, hyp)


def listing(rows: Sequence[Row], folder: Path, audio: AudioCount) -> dict[str, Any]:
    """Return the data of `listing.html` for a page in `folder`, with the worst rows' audio."""
    edits = ["".join(itertools.starmap(_edit, row.pairs)) for row in rows]
    quality = [
        row_edits.count("=") - len(row_edits) if row.score is None else row.score
        for row, row_edits in zip(rows, edits, strict=True)
    ]
    worst = sorted(range(len(rows)), key=quality.__getitem__)[: None if audio == "all" else audio]
    clips = audio_clips([row.utterance for row in rows], worst, folder)
    records = []
    for row, row_edits, clip in zip(rows, edits, clips, strict=True):
        utterance, hypothesis, pairs, score = row
        texts = utterance.text, hypothesis
        scored = (" ".join(filter(None, (pair[side] for pair in pairs))) for side in (0, 1))
        # A text as it was scored is stored only if it differs, to keep the page small.
        compared = [None if a == b else a for a, b in zip(scored, texts, strict=True)]
        records.append([utterance.id, utterance.speaker, *texts, row_edits, compared, score, clip])
    has_scores = any(row.score is not None for row in rows)
    return {"rows": records, "audio_notice": audio_notice(clips), "has_scores": has_scores}


def audio_clips(
    utterances: Sequence[Utterance], embedded: Sequence[int], folder: Path
) -> list[AudioClip | None]:
    """Embed the audio of the utterances at the indices `embedded`; link to the others' files."""
    links, loader = media.Links(folder), ClipLoader()

    def linked(utterance: Utterance) -> AudioClip | None:
        if not isinstance(utterance.source, Path):
            return None
        start, duration = utterance.start, utterance.duration
        end = start + duration if start is not None and duration else None
        note = "" if utterance.channel is None else "All channels are played. "
        return media.link(links.relative(utterance.source), start, end), note

    clips = list(map(linked, utterances))
    for index in sorted(embedded):  # in order, so that a recording is read once
        clips[index] = _embedded(loader, utterances[index])
    return clips


def audio_notice(clips: Sequence[AudioClip | None]) -> str:
    count = sum(url.startswith("data:") for url, _ in filter(None, clips))
    text = "This page holds no audio; --audio puts some in."
    if count:
        text = f"This page holds the audio of {count:,} of the utterances, so share it with care."
    if count < sum(map(bool, clips)):
        which = "the others from your own files" if count else "your own files"
        text += f" It plays {which}, while they stay where they are."
    return text


def _embedded(loader: ClipLoader, utterance: Utterance) -> AudioClip | None:
    if isinstance(utterance.source, Path) and utterance.start is None:
        with contextlib.suppress(UtteranceError), blocks.opened(utterance.source) as recording:
            room, head = media.MAX_SECONDS * recording.rate, []
            for block in blocks.mono(recording, utterance.effective_channel):
                head.append(block)
                if (room := room - len(block)) < 0:
                    break
            return _as_clip(np.concatenate(head), recording.rate)
    clip = loader.load(utterance)
    if isinstance(clip, Problem) or clip.feature_size:
        return None
    return _as_clip(to_mono(clip.samples), clip.rate)


def _as_clip(samples: np.ndarray, rate: int) -> AudioClip:
    is_cut = len(samples) > media.MAX_SECONDS * rate
    note = f"Only its first {media.MAX_SECONDS} s. " if is_cut else ""
    return media.audio_url(samples, rate), note
