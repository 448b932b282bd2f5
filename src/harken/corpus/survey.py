"""The figures of a corpus, and what in it looks wrong though it can be used."""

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
_RANDOM_SAMPLES, _RARE_SCRIPT_SHARE = 8, 0.25
# Not `<unk>` and `<noise>`, which corpora mean as words.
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
    """Of most of its letters."""
    scripts = Counter(filter(None, map(_script_of_letter, text)))
    return scripts.most_common(1)[0][0] if scripts else ""


@functools.cache
def _script_of_letter(character: str) -> str:
    name = unicodedata.name(character, "?").split()[0].title() if character.isalpha() else ""
    return "Chinese or Japanese" if name in ("Cjk", "Hiragana", "Katakana") else name


class Survey:
    """Takes the usable utterances one by one.

    Attributes:
        paces: each utterance's characters a second.
    """

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._of_sounds, self._of_texts = list[Problem](), list[Problem]()
        self._by_script = defaultdict[str, list[str]](list)
        self.durations, self.paces = array("d"), array("d")
        self._speakers, self._rates = set[str | None](), Counter[int]()
        self._words = Counter[str]()
        self._first_with_character, self._first_with_digest = dict[str, str](), dict[int, str]()
        self._notable: dict[str, tuple[float, Utterance]] = {}

    def add(self, utterance: Utterance, measures: Measures) -> None:
        id, text, duration = utterance.id, utterance.text, measures.duration
        self.durations.append(duration)
        self.paces.append(pace := len(text) / duration)
        self._speakers.add(utterance.speaker)
        self._rates[measures.rate] += 1
        self._words.update(split_words(text))
        self._by_script[_script_of(text)].append(id)
        if markup := _MARKUP.search(text):
            detail = f"it has {markup[0][:40]}, which a model would learn to write. Remove it."
            self._of_texts.append(Problem(id, "markup in the transcript", detail))
        for character in set(text).difference(self._first_with_character):
            self._first_with_character[character] = id
        ranks = {
            "the longest": duration,
            "the shortest": -duration,
            "the fastest": pace,
            "the slowest": -pace,
        }
        ranks[f"at random {measures.digest % _RANDOM_SAMPLES}"] = measures.digest
        twin = self._first_with_digest.setdefault(measures.digest, id)
        duplicate = ("duplicate audio", f"it has the samples of {twin!r}.") if twin != id else None
        if warning := measures.warning or duplicate:
            self._of_sounds.append(Problem(id, *warning))
            ranks[warning[0]] = 0
        for why, rank in ranks.items():
            if why not in self._notable or rank > self._notable[why][0]:
                self._notable[why] = rank, utterance

    @property
    def warnings(self) -> list[Problem]:
        counts = {script: len(ids) for script, ids in self._by_script.items() if script}
        usual = max(counts, key=counts.__getitem__, default="")
        strangers = [
            Problem(
                id,
                "another script",
                f"it is in {script} letters, and most are in {usual}. Check its language.",
            )
            for script, count in counts.items()
            if count < _RARE_SCRIPT_SHARE * counts[usual]
            for id in self._by_script[script]
        ]
        return self._of_sounds + self._of_texts + strangers

    def samples(self) -> dict[Utterance, str]:
        """Some to listen to, each with the reason for it."""
        order = sorted(self._notable, key=lambda why: (why.startswith("at"), why))
        found: dict[Utterance, str] = {}
        for why in order:
            found.setdefault(self._notable[why][1], why.rstrip(" 0123456789"))
        return found

    def facts(self, read: int) -> dict[str, Any]:
        seconds = np.percentile(self.durations or [0], list(_PERCENTILES.values())).tolist()
        characters = Counter[str]()
        for word, count in self._words.items():
            for character in word:
                characters[character] += count
        rare = min(_RARE_COUNT, _RARE_SHARE * characters.total())
        return {
            "read": read,
            "utterances": len(self.durations),
            "hours": sum(self.durations) / 3600,
            "speakers": len(self._speakers - {None}),
            "durations": dict(zip(_PERCENTILES, seconds, strict=True)),
            "sample_rates": dict(self._rates.most_common()),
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
