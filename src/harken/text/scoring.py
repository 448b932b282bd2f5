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
_CHUNK_SIZE, _MIN_ANCHOR = 128, 3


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
        """The error rate, in per cent."""
        return 100 * self.total / max(self.length, 1)


def sum_errors(errors: Iterable[Errors]) -> Errors:
    return Errors(*map(sum, zip((0, 0, 0, 0), *errors, strict=True)))


def _cost(reference: Items, hypothesis: Items, unit: int) -> int:
    """Charge `unit` for each edit, and 1 more for a substitution, which only breaks ties."""
    return Levenshtein.distance(reference, hypothesis, weights=(unit, unit, unit + 1))


def _chunks(reference: Items, hypothesis: Items) -> Iterator[tuple[Items, Items]]:
    """Cut both sides along a shortest alignment into pairs that are small enough for `_cost`.

    RapidFuzz aligns quickly but breaks ties its own way, so only its runs of matches are kept.
    """
    if len(reference) * len(hypothesis) <= _CHUNK_SIZE**2:
        yield reference, hypothesis
        return
    i = j = 0  # where the current chunk starts in the reference and in the hypothesis
    for block in Levenshtein.opcodes(reference, hypothesis, score_hint=_CHUNK_SIZE):
        ref_end, hyp_end = block.src_end, block.dest_end
        is_anchor = block.tag == "equal" and ref_end - block.src_start >= _MIN_ANCHOR
        if is_anchor or (ref_end - i) * (hyp_end - j) > _CHUNK_SIZE**2:
            yield reference[i : block.src_start], hypothesis[j : block.dest_start]
            i, j = block.src_start, block.dest_start
            while min(ref_end - i, hyp_end - j) > (0 if is_anchor else _CHUNK_SIZE):
                step = min(ref_end - i, _CHUNK_SIZE)
                yield reference[i : i + step], hypothesis[j : j + step]
                i, j = i + step, j + step
    yield reference[i:], hypothesis[j:]


def count_errors(reference: Items, hypothesis: Items) -> Errors:
    """Count the fewest edits, breaking ties towards fewer substitutions, as sclite does."""
    total = substitutions = 0
    for ref, hyp in _chunks(reference, hypothesis):
        edits, substituted = divmod(_cost(ref, hyp, len(ref) + 1), len(ref) + 1)
        total, substitutions = total + edits, substitutions + substituted
    deletions = (total - substitutions + len(reference) - len(hypothesis)) // 2
    return Errors(len(reference), substitutions, deletions, total - substitutions - deletions)


def align(reference: Items, hypothesis: Items) -> list[tuple[str, str]]:
    """Pair the words as `count_errors` does, with "" opposite a deletion or an insertion."""
    return [pair for sides in _chunks(reference, hypothesis) for pair in _align_chunk(*sides)]


def _align_chunk(reference: Items, hypothesis: Items) -> list[tuple[str, str]]:
    ref, hyp, pairs = list(reference), list(hypothesis), []
    unit = len(ref) + 1
    while ref and hyp:
        if ref[-1] != hyp[-1]:
            options = [(ref[:-1], hyp[:-1], 1), (ref[:-1], hyp, 0), (ref, hyp[:-1], 0)]
            costs = [_cost(a, b, unit) + extra for a, b, extra in options]
            if costs[0] > min(costs):
                pairs.append((ref.pop(), "") if costs[1] <= costs[2] else ("", hyp.pop()))
                continue
        pairs.append((ref.pop(), hyp.pop()))
    return [(word, "") for word in ref] + [("", word) for word in hyp] + pairs[::-1]


def _bootstrap_rates(counts: Sequence[tuple[int, int]]) -> np.ndarray:
    """Bootstrap the rate from (errors, length) of whole utterances, as errors come in bursts."""
    kinds, frequency = np.unique(np.array(counts), axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(
        len(counts), frequency / len(counts), _BOOTSTRAP_DRAWS
    )
    errors, lengths = (draws @ kinds).T
    return 100 * errors / lengths.clip(min=1)


def _central_95(rates: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(rates, [2.5, 97.5])
    return float(low), float(high)


def _interval(utterances: Sequence[Errors]) -> tuple[float, float]:
    """Return a 95 % confidence interval of the rate."""
    return _central_95(_bootstrap_rates([(errors.total, errors.length) for errors in utterances]))


@dataclass(frozen=True)
class Score:
    """The result of `score`: each utterance's errors in words, and in characters without spaces."""

    words: list[Errors]
    characters: list[Errors]
    normalize: Normalization = "none"
    replacements: Replacements | None = None

    def words_of(self, text: str) -> list[str]:
        """Split a text into words as they were compared."""
        return scored_words(text, self.normalize, self.replacements)

    @property
    def wer(self) -> float:
        """The word error rate over all utterances, in per cent."""
        return sum_errors(self.words).rate

    @property
    def cer(self) -> float:
        """The character error rate over all utterances, in per cent."""
        return sum_errors(self.characters).rate

    def summary(self) -> dict[str, Any]:
        """Return the rates and their intervals in per cent, and the word counts behind them."""
        words = sum_errors(self.words)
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
        """Test this WER minus the other's, on the same references, by a paired bootstrap.

        If `speakers` names each utterance's, whole speakers are drawn, as their errors correlate.
        The `p_value` is two-sided: twice the share of draws on the rarer side of 0.
        """
        pairs = list(zip(self.words, other.words, strict=False))
        if len(self.words) != len(other.words) or any(a.length != b.length for a, b in pairs):
            raise DataError("The two scores are of different references. Score one test set.")
        groups: dict[object, np.ndarray] = {}
        for index, (a, b) in enumerate(pairs):
            group = (speakers and speakers[index]) or index
            groups[group] = groups.get(group, 0) + np.array([a.total - b.total, a.length])
        gaps = _bootstrap_rates([(gap, length) for gap, length in groups.values()])
        rarer = min((gaps <= 0).sum(), (gaps >= 0).sum())
        return {
            "difference": self.wer - other.wer,
            "difference_interval": _central_95(gaps),
            "p_value": min(1.0, 2 * (int(rarer) + 1) / (len(gaps) + 1)),
        }


def scored_words(
    text: str, normalize: Normalization, replacements: Replacements | None = None
) -> list[str]:
    """Normalise a text and split it into words, or into characters in scripts without spaces."""
    words = split_words(normalized(text, normalize))
    return replacements(words, normalize) if replacements else words


def score(
    references: Iterable[str],
    hypotheses: Iterable[str],
    normalize: Normalization = "auto",
    replace: str | Path | None = None,
) -> Score:
    """Compute the word and character error rates of hypotheses against their references.

    By default, case and punctuation count only if both sides have them. `replace` is a file of
    phrases that count as others.
    """
    references, hypotheses, words, characters = list(references), list(hypotheses), [], []
    rule = rule_for(normalize, references, hypotheses)
    replacements = Replacements(replace) if replace else None
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        ref, hyp = (scored_words(each, rule, replacements) for each in (reference, hypothesis))
        words.append(count_errors(ref, hyp))
        characters.append(count_errors("".join(ref), "".join(hyp)))
    if not sum_errors(words).length:
        raise DataError("The references hold no words. Give lines of an id and its words.")
    return Score(words, characters, rule, replacements)


def lenient_summary(
    references: Iterable[str], hypotheses: Iterable[str], normalize: Normalization
) -> dict[str, float]:
    """If `normalize` is "none", return `normalized_wer`: the WER without case and punctuation."""
    if normalize != "none":
        return {}
    errors = sum_errors(
        count_errors(scored_words(reference, "both"), scored_words(hypothesis, "both"))
        for reference, hypothesis in zip(references, hypotheses, strict=True)
    )
    # The references may be nothing but punctuation.
    return {"normalized_wer": errors.rate} if errors.length else {}
