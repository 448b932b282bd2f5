"""Choosing a language model's weights on a dev set."""

import itertools
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from harken.corpus.layouts import Corpus
from harken.corpus.tally import MAX_SKIPPED, Problem, Tally
from harken.errors import ConfigError
from harken.evaluation.inputs import in_decoding_order, items_of, transcribe_items
from harken.recognizer import Recognizer
from harken.recognizer.tuned_weights import TunedWeights
from harken.redaction import redacted
from harken.text.normalisation import Normalization, rule_for
from harken.text.replacements import Replacements
from harken.text.scoring import count_errors, scored_words

log = logging.getLogger(__name__)

_ALPHAS, _BETAS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 1, 1.4, 2), (-2, -1, 0, 1, 2, 3.5, 5)


def tune(
    recognizer: Recognizer,
    corpus: Corpus,
    *,
    normalize: Normalization = "auto",
    replace: str | Path | None = None,
    max_skipped: float = MAX_SKIPPED,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> tuple[float, float]:
    """Find the best language model weight `alpha` and word bonus `beta` on a dev set.

    They are returned, set in the recogniser, and stored in the model's folder for later use.
    """
    decoder, tally = recognizer.decoder, Tally()
    if not decoder.has_lm:
        raise ConfigError("--tune weighs a language model. Give one with --lm.")
    grid = [decoder.changed({"alpha": a, "beta": b}) for a, b in itertools.product(_ALPHAS, _BETAS)]
    replacements = Replacements(replace) if replace else None
    references, outputs = [], []
    items = items_of(recognizer, corpus, allow_commands)
    ordered = in_decoding_order(items, recognizer.spec.description.adapts)
    for _, result in transcribe_items(recognizer, ordered, decoders=grid):
        if isinstance(result, Problem):
            tally.problems.append(result)
            continue
        references.append(result.key.text)
        outputs.append([each.text for each in result.transcripts])
        tally.used += 1
        if on_progress:
            on_progress(tally.read)
    tally.check(corpus, max_skipped, "--max-skipped")
    errors, words = np.zeros(len(grid)), 0
    rule = rule_for(normalize, references, [texts[0] for texts in outputs])
    for reference, hypotheses in zip(references, outputs, strict=True):
        ref, *hyps = (scored_words(each, rule, replacements) for each in (reference, *hypotheses))
        errors += [count_errors(ref, each).total for each in hyps]
        words += len(ref)
    row, column = _smoothed_minimum(errors.reshape(len(_ALPHAS), len(_BETAS)))
    best, weights = row * len(_BETAS) + column, (_ALPHAS[row], _BETAS[column])
    recognizer.decoder = decoder = grid[best]
    message = "Tuned on %s (%s): --alpha %g --beta %g, with %.2f %% of the words wrong"
    wer = 100 * errors[best] / max(words, 1)
    log.info(message, redacted(corpus), tally.counts(), *weights, wer)
    if not recognizer.spec.folder:
        log.warning("The weights are not stored. Import the model first, or give them each time.")
        return weights
    try:
        TunedWeights(recognizer.spec.folder).put(decoder.options)
    except OSError as error:
        log.warning("The weights are not stored (%s). Give them each time.", error.strerror)
    return weights


def _smoothed_minimum(errors: np.ndarray) -> tuple[int, int]:
    """Return the cell with the fewest errors, counting its neighbours since a dev set is noisy."""
    padded = np.pad(errors, 1, "edge")
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    cells = np.indices(errors.shape).transpose(1, 2, 0)
    from_middle = abs(cells - np.array(errors.shape) // 2).sum(-1)
    ranking = np.lexsort((from_middle.ravel(), (4 * errors + around).ravel()))
    return divmod(int(ranking[0]), errors.shape[1])
