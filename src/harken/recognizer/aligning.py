"""Finding where a given transcript was said."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harken.errors import UtteranceError
from harken.recognizer.transcript import Word
from harken.search.alignment import align_between, greedy_path
from harken.text import Tokenizer, clean
from harken.text.matching import anchors
from harken.text.normalisation import normalized
from harken.text.scripts import is_unspaced, split_words
from harken.text.spoken import plain, readings
from harken.text.tokenizer import SPACE

_ANY = -1  # stands for a word that the model cannot spell, and takes any token
_COST_OF_ANY = 2.0  # for each of its frames, and twice that where the model hears nothing
_LONG_SECONDS, _MOST_TOKENS_BETWEEN = 60, 100
_ANCHOR_TOKENS = {"characters": 12, "words": 3}

_Spelt = tuple[str, bool, list[list[int]]]  # a word, whether a space is before it, and its labels


@dataclass(frozen=True)
class Alignment:
    """A transcript's words and tokens with their times.

    Attributes:
        score: the log-probability for a token, less that of the model's own best path. It is 0
            if the model hears exactly this, and lower the less it agrees. Without a CTC head,
            it is minus the share of the letters that the model hears differently.
        unspelt: the words that the model's tokens cannot spell. Their times are rough.
        heard: what the model hears when it is not given the transcript.
    """

    words: tuple[Word, ...]
    tokens: tuple[Word, ...]
    score: float
    duration: float
    unspelt: tuple[str, ...]
    heard: str = ""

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
    language: str = "en",
) -> Alignment:
    """From each piece's (time, tokens) CTC scores, its frames' (time,) seconds, and its end.

    Only the transcript's own columns are kept.
    """
    spelt = list(_spellings(text, tokenizer, language))
    known = {label for _, _, own in spelt for labels in own for label in labels}
    used = np.unique([0, tokenizer.ids.get(SPACE, 0), *(known - {_ANY})])
    kept, starts = [np.empty((0, len(used) + 1), np.float32)], [np.empty(0)]
    duration, likeliest = 0.0, [np.zeros(1, np.int64)]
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
        likeliest.append(log_probs.argmax(1))
    scores, times = np.concatenate(kept), np.concatenate(starts)
    heard, heard_frames = greedy_path(scores[:, :-1])
    heard_ids = used[heard].tolist()
    words, labels, owners = _labels(spelt, heard_ids, tokenizer)
    columns = np.where(np.array(labels, int) == _ANY, len(used), np.searchsorted(used, labels))
    if not labels:
        raise UtteranceError("empty transcript", "its transcript has no words. Add them.")
    points = (
        _anchor_points(labels, heard_ids, heard_frames, tokenizer)
        if duration > _LONG_SECONDS
        else []
    )
    if not (found := align_between(scores, columns.tolist(), points)):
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
        tokenizer.decode(token for token, _ in itertools.groupby(np.concatenate(likeliest))),
    )


def _spellings(text: str, tokenizer: Tokenizer, language: str) -> Iterator[_Spelt]:
    """Digits are spelt as they are said, too, since a model may give either."""
    spaced = clean(text).split()
    for before, whole, after in zip(["", *spaced], spaced, [*spaced[1:], ""], strict=False):
        for number, word in enumerate(
            [whole] if tokenizer.units == "words" else split_words(whole)
        ):
            said = [
                each
                for each in readings(word, language, before, after)
                if each != normalized(word, "both")
            ]
            ways = [each for each in map(tokenizer.spelling_of, [*said, word]) if each is not None]
            is_apart = not number and not is_unspaced(word[0])
            yield word, is_apart, [tokenizer.encode(each) for each in ways] or [[_ANY]]


def _labels(
    spelt: Iterable[_Spelt], heard: Sequence[int], tokenizer: Tokenizer
) -> tuple[list[str], list[int], list[int | None]]:
    """The words, the labels, and each label's word. A lone sign joins the word before it."""
    words: list[str] = []
    labels: list[int] = []
    owners: list[int | None] = []
    space = tokenizer.ids.get(SPACE)

    def letters(own: Sequence[int]) -> str:
        return plain(tokenizer.decode(own))

    all_heard = letters(heard)
    is_heard = functools.cache(all_heard.__contains__)
    for word, is_apart, ways in spelt:
        # "Mr" is in "mister"'s place only if that is not there, so the longest that is heard wins.
        found = [own for own in ways if len(ways) > 1 and is_heard(letters(own))]
        if not (own := max(found, key=lambda each: len(letters(each)), default=ways[0])):
            words[-1:] = [earlier + word for earlier in words[-1:]]
            continue
        if space and labels and is_apart:
            labels.append(space)
            owners.append(None)
        labels += own
        owners += [None if label == space else len(words) for label in own]
        words.append(word)
    return words, labels, owners


def _anchor_points(
    labels: Sequence[int], heard: Sequence[int], frames: np.ndarray, tokenizer: Tokenizer
) -> list[tuple[int, int]]:
    """Labels with their frames: near each end of a phrase that the model has heard, and within."""
    places = [at for at, label in enumerate(labels) if label != tokenizer.ids.get(SPACE)]
    size = _ANCHOR_TOKENS.get(tokenizer.units, 5)
    found = anchors([labels[at] for at in places], heard, size)
    has, points = set(found), [(0, 0)]
    for at, other in found:
        is_first, is_last = ((at + step, other + step) not in has for step in (-1, 1))
        for step in [1] * (is_first or at % _MOST_TOKENS_BETWEEN == 0) + [size - 1] * is_last:
            point = places[at + step], int(frames[other + step])
            if point[0] > points[-1][0] and point[1] > points[-1][1]:
                points.append(point)
    return points[1:]
