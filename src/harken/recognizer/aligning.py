"""Finding where a given transcript was said."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from harken.errors import UtteranceError
from harken.recognizer.transcript import Word
from harken.search.alignment import align
from harken.text import Tokenizer, clean
from harken.text.normalisation import normalized
from harken.text.scripts import is_unspaced, split_words
from harken.text.tokenizer import SPACE

_ANY = -1  # stands for a word that the model cannot spell, and takes any token
_COST_OF_ANY = 2.0  # for each of its frames, and twice that where the model hears nothing


@dataclass(frozen=True)
class Alignment:
    """A transcript's words and tokens with their times.

    Attributes:
        score: the log-probability for a token, less that of the model's own best path. It is 0
            if the model hears exactly this, and lower the less it agrees. Without a CTC head,
            it is minus the share of the letters that the model hears differently.
        unspelt: the words that the model's tokens cannot spell. Their times are rough.
    """

    words: tuple[Word, ...]
    tokens: tuple[Word, ...]
    score: float
    duration: float
    unspelt: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        lists = {
            key: [each._asdict() for each in getattr(self, key)] for key in ("words", "tokens")
        }
        return {"score": self.score, "duration": self.duration, "unspelt": self.unspelt, **lists}


def align_scores(
    text: str,
    tokenizer: Tokenizer,
    pieces: Iterable[tuple[np.ndarray, np.ndarray, float]],
    frame_seconds: float,
) -> Alignment:
    """From each piece's (time, tokens) CTC scores, its frames' (time,) seconds, and its end.

    Only the transcript's own columns are kept.
    """
    words, labels, owners = _spell(text, tokenizer)
    used = np.unique([0, *(label for label in labels if label != _ANY)])
    kept, starts = [np.empty((0, len(used) + 1), np.float32)], [np.empty(0)]
    duration = 0.0
    for log_probs, times, end in pieces:
        duration = round(end, 4)
        best = log_probs.max(1, keepdims=True)
        anything = (
            np.maximum(log_probs[:, 1:].max(1, keepdims=True), best - _COST_OF_ANY) - _COST_OF_ANY
        )
        kept.append(np.hstack([log_probs[:, used], anything]) - best)
        # Some models put spaces before, after and between words, as many as they like.
        kept[-1][:, :1] = (
            log_probs[:, [0, tokenizer.ids.get(SPACE, 0)]].max(1, keepdims=True) - best
        )
        starts.append(times)
    scores, times = np.concatenate(kept), np.concatenate(starts)
    columns = np.where(np.array(labels, int) == _ANY, len(used), np.searchsorted(used, labels))
    if not labels:
        raise UtteranceError("empty transcript", "its transcript has no words. Add them.")
    if not (found := align(scores, columns.tolist())):
        detail = f"its {len(labels):,} tokens do not fit its {len(scores):,} frames."
        raise UtteranceError("transcript too long", f"{detail} Check that they belong together.")
    firsts = times[found.starts].round(4)
    lasts = np.minimum(
        times[found.ends - 1] + frame_seconds, np.append(firsts[1:], duration)
    ).round(4)
    tokens: list[list[Word]] = [[] for _ in words]
    for at, (label, owner) in enumerate(zip(labels, owners, strict=True)):
        if owner is not None:
            name = (
                words[owner]
                if label == _ANY
                else tokenizer.spellings[label].strip() or tokenizer.tokens[label]
            )
            sure = 0.0 if label == _ANY else float(found.probabilities[at])
            tokens[owner].append(
                Word(name, float(firsts[at]), float(max(firsts[at], lasts[at])), sure)
            )
    return Alignment(
        tuple(
            Word(word, own[0].start, own[-1].end, min(each.confidence for each in own))
            for word, own in zip(words, tokens, strict=True)
        ),
        tuple(token for own in tokens for token in own),
        found.score / len(labels),
        duration,
        tuple(
            words[owner]
            for label, owner in zip(labels, owners, strict=True)
            if label == _ANY and owner is not None
        ),
    )


def _spell(text: str, tokenizer: Tokenizer) -> tuple[list[str], list[int], list[int | None]]:
    """The words, the labels, and each label's word. A lone sign joins the word before it."""
    words: list[str] = []
    labels: list[int] = []
    owners: list[int | None] = []
    space = tokenizer.ids.get(SPACE)
    for spaced in clean(text).split():
        parts = [spaced] if tokenizer.units == "words" else split_words(spaced)
        for number, word in enumerate(parts):
            if not (own := _labels_of(word, tokenizer)):
                words[-1:] = [earlier + word for earlier in words[-1:]]
                continue
            if space and labels and not number and not is_unspaced(word[0]):
                labels.append(space)
                owners.append(None)
            labels += own
            owners += [len(words)] * len(own)
            words.append(word)
    return words, labels, owners


def _labels_of(word: str, tokenizer: Tokenizer) -> list[int]:
    """As it is written, or else without punctuation and in the model's case."""
    plain = normalized(word, "punctuation")
    for spelling in (word, plain, plain.upper(), plain.lower()):
        if tokenizer.can_spell(spelling):
            return tokenizer.encode(spelling)
    return [_ANY]
