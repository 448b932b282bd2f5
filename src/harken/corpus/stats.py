"""The statistics of a corpus, and warnings about utterances that are usable but suspect."""

import functools
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
import xxhash

from harken.corpus.clips import Clip
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.text.scripts import split_words

_PERCENTILES = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}
_FULL_SCALE, _CLIPPED_SHARE, _SILENT_PEAK = 0.999, 0.001, 0.001  # the last is -60 dB
_RARE_COUNT, _RARE_SHARE = 5, 0.001
_RANDOM_EXAMPLES, _RARE_SCRIPT_SHARE = 8, 0.25
# HTML tags and entities, but not `<unk>` or `<noise>`, which corpora use as words.
_MARKUP = re.compile(r"</\w+>|<(p|br|b|i|u|div|span|font|a)\b[^<>]*>|&(\w{2,6}|#\d+);", re.I)


class Measures(NamedTuple):
    duration: float
    rate: int
    digest: int
    warning: tuple[str, str] | None


def measure(clip: Clip) -> Measures:
    samples, warning = np.ascontiguousarray(clip.samples), None
    if not clip.feature_size:
        scale = 32768 if samples.dtype.kind == "i" else 1
        high, low = float(samples.max()) / scale, float(samples.min()) / scale
        if high - low < 2 * _SILENT_PEAK:
            warning = "silent", "it never reaches -60 dB. Check the recording."
        elif max(high, -low) > _FULL_SCALE:
            share = np.mean((samples > _FULL_SCALE * scale) | (samples < -_FULL_SCALE * scale))
            detail = f"{share:.1%} of its samples are at full scale. Record it more quietly."
            warning = ("clipped", detail) if share > _CLIPPED_SHARE else None
    return Measures(clip.duration, clip.rate, xxhash.xxh3_64_intdigest(samples.data), warning)


def _script_of(text: str) -> str:
    """The script of most of the text's letters, such as Latin."""
    scripts = Counter(filter(None, map(_script_of_letter, text)))
    return scripts.most_common(1)[0][0] if scripts else ""


@functools.cache
def _script_of_letter(character: str) -> str:
    name = unicodedata.name(character, "?").split()[0].title() if character.isalpha() else ""
    return "Chinese or Japanese" if name in ("Cjk", "Hiragana", "Katakana") else name


class CorpusStats:
    """Accumulates the usable utterances. `speaking_rates` are in characters a second."""

    def __init__(self) -> None:
        self.read = 0
        self.problems: list[Problem] = []
        self._audio_warnings, self._text_warnings = list[Problem](), list[Problem]()
        self._ids_by_script = defaultdict[str, list[str]](list)
        self.durations, self.speaking_rates = array("d"), array("d")
        self._speakers, self._sample_rates = set[str | None](), Counter[int]()
        self._words = Counter[str]()
        self._first_with_character, self._first_with_digest = dict[str, str](), dict[int, str]()
        self._examples: dict[str, tuple[float, Utterance]] = {}  # the top score for each label

    def add(self, utterance: Utterance, measures: Measures) -> None:
        id, text, duration = utterance.id, utterance.text, measures.duration
        self.durations.append(duration)
        rate = len(text) / duration
        self.speaking_rates.append(rate)
        self._speakers.add(utterance.speaker)
        self._sample_rates[measures.rate] += 1
        self._words.update(split_words(text))
        self._ids_by_script[_script_of(text)].append(id)
        if markup := _MARKUP.search(text):
            detail = f"it has {markup[0][:40]}, which a model would learn to write. Remove it."
            self._text_warnings.append(Problem(id, "markup in the transcript", detail))
        for character in set(text).difference(self._first_with_character):
            self._first_with_character[character] = id
        scores = {
            "the longest": duration,
            "the shortest": -duration,
            "the fastest": rate,
            "the slowest": -rate,
            f"at random {measures.digest % _RANDOM_EXAMPLES}": measures.digest,
        }
        warning = measures.warning
        first_id = self._first_with_digest.setdefault(measures.digest, id)
        if not warning and first_id != id:
            warning = "duplicate audio", f"it has the samples of {first_id!r}."
        if warning:
            self._audio_warnings.append(Problem(id, *warning))
            scores[warning[0]] = 0
        for label, score in scores.items():
            if label not in self._examples or score > self._examples[label][0]:
                self._examples[label] = score, utterance

    @property
    def warnings(self) -> list[Problem]:
        groups = {script: ids for script, ids in self._ids_by_script.items() if script}
        usual = max(groups, key=lambda script: len(groups[script]), default="")
        warnings = self._audio_warnings + self._text_warnings
        for script, ids in groups.items():
            if len(ids) < _RARE_SCRIPT_SHARE * len(groups[usual]):
                detail = f"it is in {script} letters, and most are in {usual}. Check its language."
                warnings += [Problem(id, "another script", detail) for id in ids]
        return warnings

    def examples(self) -> dict[Utterance, str]:
        """Some utterances to listen to, each with a label that says why. Random ones come last."""
        examples: dict[Utterance, str] = {}
        for label in sorted(self._examples, key=lambda label: (label.startswith("at"), label)):
            examples.setdefault(self._examples[label][1], label.rstrip(" 0123456789"))
        return examples

    def summary(self) -> dict[str, Any]:
        seconds = np.percentile(self.durations or [0], list(_PERCENTILES.values())).tolist()
        characters = Counter[str]()
        for word, count in self._words.items():
            for character in word:
                characters[character] += count
        rare = min(_RARE_COUNT, _RARE_SHARE * characters.total())
        return {
            "read": self.read,
            "utterances": len(self.durations),
            "hours": sum(self.durations) / 3600,
            "speakers": len(self._speakers - {None}),
            "durations": dict(zip(_PERCENTILES, seconds, strict=True)),
            "sample_rates": dict(self._sample_rates.most_common()),
            "words": self._words.total(),
            "distinct_words": len(self._words),
            "characters": "".join(sorted(characters)),
            "rare_characters": [
                {
                    "character": character,
                    "name": f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip(),
                    "count": count,
                    "id": self._first_with_character[character],
                }
                for character, count in reversed(characters.most_common())
                if count <= rare
            ],
            "problems": [each._asdict() for each in self.problems],
            "warnings": [each._asdict() for each in self.warnings],
        }
