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

ALPHAS, BETAS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 1, 1.4, 2), (-2, -1, 0, 1, 2, 3.5, 5)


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
    """Give the best `alpha` and `beta`. The recogniser takes them, and its folder keeps them."""
    decoder, tally = recognizer.decoder, Tally()
    if not decoder.has_lm:
        raise ConfigError("--tune weighs a language model. Give one with --lm.")
    grid = [decoder.changed({"alpha": a, "beta": b}) for a, b in itertools.product(ALPHAS, BETAS)]
    replacements, references, found = Replacements(replace) if replace else None, [], []
    items = items_of(recognizer, corpus, allow_commands)
    ordered = in_decoding_order(items, recognizer.spec.description.adapts)
    for _, result in transcribe_items(recognizer, ordered, decoders=grid):
        if isinstance(result, Problem):
            tally.problems.append(result)
            continue
        references.append(result.key.text)
        found.append([each.text for each in result.transcripts])
        tally.used += 1
        if on_progress:
            on_progress(tally.read)
    tally.check(corpus, max_skipped, "--max-skipped")
    errors, words = np.zeros(len(grid)), 0
    rule = rule_for(normalize, references, [own[0] for own in found])
    for reference, hypotheses in zip(references, found, strict=True):
        said, *heard = (scored_words(each, rule, replacements) for each in (reference, *hypotheses))
        errors += [count_errors(said, each).total for each in heard]
        words += len(said)
    row, column = steadiest(errors.reshape(len(ALPHAS), len(BETAS)))
    best, weights = row * len(BETAS) + column, (ALPHAS[row], BETAS[column])
    recognizer.decoder = decoder = grid[best]
    message = "Tuned on %s (%s): --alpha %g --beta %g, with %.2f %% of the words wrong"
    log.info(
        message, redacted(corpus), tally.counts(), *weights, 100 * errors[best] / max(words, 1)
    )
    if not recognizer.spec.folder:
        log.warning("The weights are not stored. Import the model first, or give them each time.")
        return weights
    try:
        TunedWeights(recognizer.spec.folder).put(decoder.options)
    except OSError as error:
        log.warning("The weights are not stored (%s). Give them each time.", error.strerror)
    return weights


def steadiest(errors: np.ndarray) -> tuple[int, int]:
    """The cell with the fewest errors when its four neighbours count too: a dev set is noisy."""
    padded = np.pad(errors, 1, "edge")
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    cells = np.indices(errors.shape).transpose(1, 2, 0)
    from_middle = abs(cells - np.array(errors.shape) // 2).sum(-1)
    return divmod(
        int(np.lexsort((from_middle.ravel(), (4 * errors + around).ravel()))[0]), errors.shape[1]
    )
