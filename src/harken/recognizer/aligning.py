"""Forced alignment of a transcript to a model's CTC scores."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from more_itertools import unique_justseen

from harken.errors import UtteranceError
from harken.recognizer.transcript import Word
from harken.search.alignment import align_between, greedy_path
from harken.text import Tokenizer, clean
from harken.text.matching import anchors
from harken.text.normalisation import normalized
from harken.text.scripts import is_unspaced, split_words
from harken.text.spoken import spoken_forms, word_key
from harken.text.tokenizer import SPACE

_WILDCARD = -1  # the label of a word that the model cannot spell; it matches any token
_WILDCARD_COST = 2.0  # per frame, and twice that where the model predicts the blank
_LONG_SECONDS = 60  # a longer recording is aligned between anchors
_ANCHOR_TOKENS, _MAX_ANCHOR_SPACING = {"characters": 12, "words": 3}, 100

# A word, whether a space precedes it, and the token ids of each way to spell it.
_SpeltWord = tuple[str, bool, list[list[int]]]


@dataclass(frozen=True)
class Alignment:
    """The times of a given transcript's words and tokens, as `Recognizer.align` finds them.

    Attributes:
        score: the log-probability per token, relative to the model's own best path. It is 0 if
            the model recognises exactly this text, and lower the less it agrees. Without a CTC
            head, it is minus the share of the letters that the model recognises differently.
        duration: the length of the recording in seconds.
        unspelt: the words that the model's tokens cannot spell. Their times are rough.
        heard: the text that the model recognises when it is not given the transcript.
    """

    words: tuple[Word, ...]
    tokens: tuple[Word, ...]
    score: float
    duration: float
    unspelt: tuple[str, ...]
    heard: str = ""

    def as_dict(self) -> dict[str, Any]:
        """Return every field but `heard` as plain data, ready for JSON."""
        summary = {"score": self.score, "duration": self.duration, "unspelt": self.unspelt}
        words = [word._asdict() for word in self.words]
        return {**summary, "words": words, "tokens": [token._asdict() for token in self.tokens]}


def align_scores(
    text: str,
    tokenizer: Tokenizer,
    pieces: Iterable[tuple[np.ndarray, np.ndarray, float]],
    frame_seconds: float,
    language: str = "en",
) -> Alignment:
    """Align `text`, given each piece's (time, tokens) CTC scores, (time,) frame times and end."""
    spelt = list(_spellings(text, tokenizer, language))
    spelt_ids = {id for _, _, spellings in spelt for ids in spellings for id in ids}
    # Some models put any number of spaces around words, so a space also counts as a blank.
    blank_ids = [0, tokenizer.ids.get(SPACE, 0)]
    # To save memory, only these tokens' columns are kept, and then one for the wildcard.
    used = np.unique([*blank_ids, *(spelt_ids - {_WILDCARD})])
    score_blocks, time_blocks = [np.empty((0, len(used) + 1), np.float32)], [np.empty(0)]
    best_path = [np.zeros(1, np.int64)]
    duration = 0.0
    for log_probs, times, end in pieces:
        best, best_non_blank = log_probs.max(1), log_probs[:, 1:].max(1)
        wildcard = np.maximum(best_non_blank, best - _WILDCARD_COST) - _WILDCARD_COST
        block = np.column_stack([log_probs[:, used], wildcard])
        block[:, 0] = log_probs[:, blank_ids].max(1)
        score_blocks.append(block - best[:, None])
        time_blocks.append(times)
        best_path.append(log_probs.argmax(1))
        duration = round(end, 4)
    scores, times = np.concatenate(score_blocks), np.concatenate(time_blocks)
    greedy_columns, greedy_frames = greedy_path(scores[:, :-1])
    greedy_ids = used[greedy_columns].tolist()
    words, labels, word_indices = _labels(spelt, greedy_ids, tokenizer)
    if not labels:
        raise UtteranceError("empty transcript", "its transcript has no words. Add them.")
    columns = np.where(np.array(labels) == _WILDCARD, len(used), np.searchsorted(used, labels))
    is_long = duration > _LONG_SECONDS
    points = _anchor_points(labels, greedy_ids, greedy_frames, tokenizer) if is_long else []
    if not (path := align_between(scores, columns.tolist(), points)):
        detail = f"its {len(labels):,} tokens do not fit its {len(scores):,} frames."
        raise UtteranceError("transcript too long", f"{detail} Check that they belong together.")
    starts = times[path.starts].round(4)
    ends = np.minimum(times[path.ends - 1] + frame_seconds, np.append(starts[1:], duration))
    ends = np.maximum(starts, ends.round(4))
    word_tokens: list[list[Word]] = [[] for _ in words]
    unspelt = []
    for index, (label, word_index) in enumerate(zip(labels, word_indices, strict=True)):
        if word_index is None:
            continue
        if label == _WILDCARD:
            name, confidence = words[word_index], 0.0
            unspelt.append(name)
        else:
            name = tokenizer.spellings[label].strip() or tokenizer.tokens[label]
            confidence = float(path.probabilities[index])
        token = Word(name, float(starts[index]), float(ends[index]), confidence)
        word_tokens[word_index].append(token)
    timed_words = tuple(
        Word(word, tokens[0].start, tokens[-1].end, min(token.confidence for token in tokens))
        for word, tokens in zip(words, word_tokens, strict=True)
    )
    timed_tokens = tuple(token for tokens in word_tokens for token in tokens)
    hypothesis = tokenizer.decode(unique_justseen(np.concatenate(best_path)))
    score = path.score / len(labels)
    return Alignment(timed_words, timed_tokens, score, duration, tuple(unspelt), hypothesis)


def _spellings(text: str, tokenizer: Tokenizer, language: str) -> Iterator[_SpeltWord]:
    """Spell each word in its spoken forms and as written, since a model may give any of them."""
    spaced = clean(text).split()
    for before, chunk, after in zip(["", *spaced], spaced, [*spaced[1:], ""], strict=False):
        for index, word in enumerate([chunk] if tokenizer.units == "words" else split_words(chunk)):
            bare = normalized(word, "both")
            spoken = [form for form in spoken_forms(word, language, before, after) if form != bare]
            forms = map(tokenizer.spelling_of, [*spoken, word])
            spellings = [tokenizer.encode(form) for form in forms if form is not None]
            follows_space = index == 0 and not is_unspaced(word[0])
            yield word, follows_space, spellings or [[_WILDCARD]]


def _labels(
    spelt: Iterable[_SpeltWord], greedy_ids: Sequence[int], tokenizer: Tokenizer
) -> tuple[list[str], list[int], list[int | None]]:
    """Choose spellings. Return the words, the labels, and each label's word (None for a space)."""
    words: list[str] = []
    labels: list[int] = []
    word_indices: list[int | None] = []
    space = tokenizer.ids.get(SPACE)

    def letters(ids: Sequence[int]) -> str:
        return word_key(tokenizer.decode(ids))

    is_recognized = functools.cache(letters(greedy_ids).__contains__)
    for word, follows_space, spellings in spelt:
        # A short spelling such as "mr" may occur by chance, so the longest that occurs wins.
        matches = [ids for ids in spellings if len(spellings) > 1 and is_recognized(letters(ids))]
        chosen = max(matches, key=lambda ids: len(letters(ids)), default=spellings[0])
        if chosen:
            if space and labels and follows_space:
                labels.append(space)
                word_indices.append(None)
            labels += chosen
            word_indices += [None if label == space else len(words) for label in chosen]
            words.append(word)
        elif words:  # punctuation that stands alone joins the word before it
            words[-1] += word
    return words, labels, word_indices


def _anchor_points(
    labels: Sequence[int], greedy_ids: Sequence[int], frames: np.ndarray, tokenizer: Tokenizer
) -> list[tuple[int, int]]:
    """Return (label index, frame) pairs near the ends of recognised phrases, and inside them."""
    non_spaces = [index for index, label in enumerate(labels) if label != tokenizer.ids.get(SPACE)]
    size = _ANCHOR_TOKENS.get(tokenizer.units, 5)
    matches = anchors([labels[index] for index in non_spaces], greedy_ids, size)
    matched, points = set(matches), [(0, 0)]
    for index, greedy_index in matches:
        offsets = []
        if (index - 1, greedy_index - 1) not in matched or index % _MAX_ANCHOR_SPACING == 0:
            offsets.append(1)
        if (index + 1, greedy_index + 1) not in matched:
            offsets.append(size - 1)
        for offset in offsets:
            point = non_spaces[index + offset], int(frames[greedy_index + offset])
            if point[0] > points[-1][0] and point[1] > points[-1][1]:
                points.append(point)
    return points[1:]
