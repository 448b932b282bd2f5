"""Word and character error rates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from harken.errors import DataError
from harken.text.normalisation import Normalization, normalized, rule_for
from harken.text.replacements import Replacements
from harken.text.scripts import split_words

Items = Sequence[str]  # words, or the characters of a string
_BOOTSTRAP_DRAWS = 1000
_STRETCH, _ANCHOR = 128, 3


class Errors(NamedTuple):
    """The edits that turn a reference of `length` items into a hypothesis."""

    length: int
    substitutions: int
    deletions: int
    insertions: int

    @property
    def total(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        """Per cent."""
        return 100 * self.total / max(self.length, 1)


def add_up(errors: Iterable[Errors]) -> Errors:
    return Errors(*map(sum, zip((0, 0, 0, 0), *errors, strict=True)))


def _cost(reference: Items, hypothesis: Items, unit: int) -> int:
    """`unit` for each edit and 1 more for a substitution, which so only breaks ties."""
    return Levenshtein.distance(reference, hypothesis, weights=(unit, unit, unit + 1))


def _stretches(reference: Items, hypothesis: Items) -> Iterator[tuple[Items, Items]]:
    """Both sides, cut at points of a shortest alignment into pairs that `_cost` can afford.

    The library's alignment is quick, but breaks ties in its own way, so that is done anew between
    its runs of matches.
    """
    if len(reference) * len(hypothesis) <= _STRETCH**2:
        yield reference, hypothesis
        return
    said = heard = 0  # where the open stretch starts
    for block in Levenshtein.opcodes(reference, hypothesis, score_hint=_STRETCH):
        end, other_end = block.src_end, block.dest_end
        is_anchor = block.tag == "equal" and end - block.src_start >= _ANCHOR
        if is_anchor or (end - said) * (other_end - heard) > _STRETCH**2:
            yield reference[said : block.src_start], hypothesis[heard : block.dest_start]
            said, heard = block.src_start, block.dest_start
            while min(end - said, other_end - heard) > (0 if is_anchor else _STRETCH):
                step = min(end - said, _STRETCH)
                yield reference[said : said + step], hypothesis[heard : heard + step]
                said, heard = said + step, heard + step
    yield reference[said:], hypothesis[heard:]


def count_errors(reference: Items, hypothesis: Items) -> Errors:
    """The fewest edits; of equally few, those with the fewest substitutions, as sclite picks."""
    total = substitutions = 0
    for said, heard in _stretches(reference, hypothesis):
        edits, substituted = divmod(_cost(said, heard, len(said) + 1), len(said) + 1)
        total, substitutions = total + edits, substitutions + substituted
    deletions = (total - substitutions + len(reference) - len(hypothesis)) // 2
    return Errors(len(reference), substitutions, deletions, total - substitutions - deletions)


def align(reference: Items, hypothesis: Items) -> list[tuple[str, str]]:
    """The pairs of words that `count_errors` counts, with "" opposite a deletion or insertion."""
    return [pair for sides in _stretches(reference, hypothesis) for pair in _align_stretch(*sides)]


def _align_stretch(reference: Items, hypothesis: Items) -> list[tuple[str, str]]:
    said, heard, pairs = list(reference), list(hypothesis), []
    unit = len(said) + 1
    while said and heard:
        if said[-1] != heard[-1]:
            options = [(said[:-1], heard[:-1], 1), (said[:-1], heard, 0), (said, heard[:-1], 0)]
            costs = [_cost(a, b, unit) + extra for a, b, extra in options]
            if costs[0] > min(costs):
                pairs.append((said.pop(), "") if costs[1] <= costs[2] else ("", heard.pop()))
                continue
        pairs.append((said.pop(), heard.pop()))
    return [(word, "") for word in said] + [("", word) for word in heard] + pairs[::-1]


def _redrawn_rates(counts: Sequence[tuple[int, int]]) -> np.ndarray:
    """From each utterance's errors and length. Whole ones are redrawn: errors come in bursts."""
    kinds, frequency = np.unique(np.array(counts), axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(
        len(counts), frequency / len(counts), _BOOTSTRAP_DRAWS
    )
    errors, lengths = (draws @ kinds).T
    return 100 * errors / lengths.clip(min=1)


def _middle(rates: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(rates, [2.5, 97.5])
    return float(low), float(high)


def _interval(utterances: Sequence[Errors]) -> tuple[float, float]:
    """A 95 % interval of the rate."""
    return _middle(_redrawn_rates([(errors.total, errors.length) for errors in utterances]))


@dataclass(frozen=True)
class Score:
    """The errors of each utterance, in words and in characters (spaces left out)."""

    words: list[Errors]
    characters: list[Errors]
    normalize: Normalization = "none"
    replacements: Replacements | None = None

    def words_of(self, text: str) -> list[str]:
        """As they were compared."""
        return scored_words(text, self.normalize, self.replacements)

    @property
    def wer(self) -> float:
        return add_up(self.words).rate

    @property
    def cer(self) -> float:
        return add_up(self.characters).rate

    def summary(self) -> dict[str, Any]:
        """Rates and intervals in per cent, and the counts of words behind them."""
        words = add_up(self.words)
        return {
            "wer": self.wer,
            "wer_interval": _interval(self.words),
            "cer": self.cer,
            "cer_interval": _interval(self.characters),
            "utterances": len(self.words),
            "words": words.length,
            "substitutions": words.substitutions,
            "deletions": words.deletions,
            "insertions": words.insertions,
            "normalize": self.normalize,
            "replace": self.replacements and self.replacements.path,
        }

    def compare(self, other: "Score", speakers: Sequence[str | None] = ()) -> dict[str, Any]:
        """This WER less the other's, on the same references, by a paired bootstrap.

        One speaker's errors go together, so with each utterance's, whole `speakers` are redrawn.
        The `p_value` is two-sided: twice the share of draws on the rarer side of 0.
        """
        pairs = list(zip(self.words, other.words, strict=False))
        if len(self.words) != len(other.words) or any(a.length != b.length for a, b in pairs):
            raise DataError("The two scores are of different references. Score one test set.")
        groups: dict[object, np.ndarray] = {}
        for at, (own, their) in enumerate(pairs):
            group = (speakers and speakers[at]) or at
            groups[group] = groups.get(group, 0) + np.array([own.total - their.total, own.length])
        gaps = _redrawn_rates([(gap, length) for gap, length in groups.values()])
        rarer = min((gaps <= 0).sum(), (gaps >= 0).sum())
        return {
            "difference": self.wer - other.wer,
            "difference_interval": _middle(gaps),
            "p_value": min(1.0, 2 * (int(rarer) + 1) / (len(gaps) + 1)),
        }


def scored_words(
    text: str, normalize: Normalization, replacements: Replacements | None = None
) -> list[str]:
    """In scripts without spaces each character counts as a word, however the text is spaced."""
    words = split_words(normalized(text, normalize))
    return replacements(words, normalize) if replacements else words


def score(
    references: Iterable[str],
    hypotheses: Iterable[str],
    normalize: Normalization = "auto",
    replace: str | Path | None = None,
) -> Score:
    """Compare each reference with its hypothesis.

    By default, case and punctuation count only if both sides have them. `replace` is a file of
    phrases that count as others.
    """
    references, hypotheses, words, characters = list(references), list(hypotheses), [], []
    rule = rule_for(normalize, references, hypotheses)
    replacements = Replacements(replace) if replace else None
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        said, heard = (scored_words(each, rule, replacements) for each in (reference, hypothesis))
        words.append(count_errors(said, heard))
        characters.append(count_errors("".join(said), "".join(heard)))
    if not add_up(words).length:
        raise DataError("The references hold no words. Give lines of an id and its words.")
    return Score(words, characters, rule, replacements)


def lenient(
    references: Iterable[str], hypotheses: Iterable[str], normalize: Normalization
) -> dict[str, float]:
    """If nothing was normalised, the `normalized_wer`: that without case and punctuation."""
    if normalize != "none":
        return {}
    errors = add_up(
        count_errors(scored_words(reference, "both"), scored_words(hypothesis, "both"))
        for reference, hypothesis in zip(references, hypotheses, strict=True)
    )
    # The references may be nothing but punctuation.
    return {"normalized_wer": errors.rate} if errors.length else {}
